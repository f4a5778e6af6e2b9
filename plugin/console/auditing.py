"""Read, verify and export the audit log, for the pages and the API. Each use is itself audited."""

from datetime import date
from typing import Annotated, Literal

from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from pulmonode.plugin import reports
from pulmonode.plugin.audit import Action, Verdict, checkpoints, search
from pulmonode.plugin.audit.checkpoints import Checkpoint
from pulmonode.plugin.audit.search import Event, Filter
from pulmonode.plugin.config.choices import Format, ReportName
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


def events(site: AppState, user: User, asked: AskedPage, extra: int = 0) -> list[Event]:
    with site.database.read() as session:
        found = search.page(session, asked.filter, asked.limit + extra, asked.before)
    reports.note(site.database, Action.REPORT, ReportName.TRAIL, asked.filter, user.who)
    return found


def verified(site: AppState, user: User, given: list[Checkpoint]) -> tuple[Verdict, list[Checkpoint]]:
    verdict, used = checkpoints.check(site.database, site.settings, given)
    site.note(Action.REPORT, ok=not verdict.fault, report="verification", why=verdict.fault, **user.who)
    return verdict, used


def signed(site: AppState, user: User) -> Checkpoint:
    site.note(Action.EXPORT, report="checkpoint", **user.who)
    return checkpoints.make(site.database, site.settings)


def exported(site: AppState, user: User, name: ReportName, asked: AskedFile) -> StreamingResponse:
    user.check(site, REPORTS[name])
    chunks = reports.export(site.database, name, asked.filter, asked.format, user.who)
    disposition = f'attachment; filename="pulmonode-{name}-{now():%Y%m%d-%H%M%S}.{asked.format}"'
    return StreamingResponse(chunks, media_type=MEDIA_TYPES[asked.format], headers={"Content-Disposition": disposition})
