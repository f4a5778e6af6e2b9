"""Read, verify and export the audit log, for the pages and the API. Each use is itself audited."""

from datetime import date
from typing import Annotated, Literal

from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from pulmonode.plugin import reports
from pulmonode.plugin.audit import Action, Verdict, checkpoints, search
from pulmonode.plugin.audit.checkpoint_files import Checkpoint
from pulmonode.plugin.audit.search import Conditions, Event, Filter
from pulmonode.plugin.config.choices import Format, ReportName
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.console.access import REPORTS, User
from pulmonode.plugin.console.parameters import MAX_ID, Blank, Text
from pulmonode.plugin.console.state import AppState
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.period import Period
from pulmonode.plugin.reports.formats import MEDIA_TYPES


class AuditQuery(BaseModel):
    """Days are in UTC, and both ends count. The other values match exactly, and apply to the trail alone."""

    first: Annotated[date | None, Blank] = None
    last: Annotated[date | None, Blank] = None
    patient: Text = ""
    accession: Text = ""
    study: Text = ""
    action: Annotated[Action | None, Blank] = None
    outcome: Annotated[Literal["success", "failure"] | None, Blank] = None
    actor: Text = ""

    @property
    def filter(self) -> Filter:
        values = self.patient, self.accession, self.study, self.action, self.outcome, self.actor
        return Filter(Period(self.first, self.last), *(value or None for value in values))


class AskedPage(AuditQuery):
    before: int | None = Field(None, ge=1, le=MAX_ID, description="The last event of the page before.")
    limit: int = Field(100, ge=1, le=1000)


class AskedFile(AuditQuery):
    format: Format = Format.JSON


def events(
    site: AppState, user: User, asked: AskedPage, conditions: Conditions | None = None
) -> tuple[list[Event], bool]:
    """A page of events, and whether there are older ones. A caller may have worked out the filter's `conditions`."""
    with site.database.read() as session:
        conditions = conditions or search.conditions_for(session, asked.filter)
        found = search.page(session, conditions, asked.limit + 1, asked.before)
    shown = found[: asked.limit]
    reports.note_view(site.database, ReportName.TRAIL, asked.filter, [event.id for event in shown], user.who)
    return shown, len(found) > asked.limit


def verified(site: AppState, user: User, given: list[Checkpoint]) -> Verdict:
    verdict = checkpoints.check(site.database, site.settings, given)
    site.note(Action.REPORT, ok=not verdict.fault, report="verification", why=verdict.fault, **user.who)
    return verdict


def signed(site: AppState, user: User) -> Checkpoint:
    try:
        checkpoint = checkpoints.make(site.database, site.settings)
    except UserError as error:
        site.note(Action.EXPORT, ok=False, report="checkpoint", why=str(error), **user.who)
        raise
    site.note(Action.EXPORT, report="checkpoint", up_to=checkpoint.event, **user.who)
    return checkpoint


def exported(site: AppState, user: User, name: ReportName, asked: AskedFile) -> StreamingResponse:
    user.check(site, REPORTS[name])
    chunks = reports.export(site.database, name, asked.filter, asked.format, user.who)
    disposition = f'attachment; filename="pulmonode-{name}-{now():%Y%m%d-%H%M%S}.{asked.format}"'
    return StreamingResponse(chunks, media_type=MEDIA_TYPES[asked.format], headers={"Content-Disposition": disposition})
