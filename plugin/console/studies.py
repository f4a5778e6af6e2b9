"""What a user can do with a study. The pages and the API both come here, and each look is audited."""

from dataclasses import dataclass, replace

from fastapi.responses import FileResponse

from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.choices import Settlement, WorklistFilter, WorklistOrder
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.console.access import User
from pulmonode.plugin.console.state import AppState
from pulmonode.plugin.workflow.inbound import outlook
from pulmonode.plugin.workflow.results import actions, conflicts, holds
from pulmonode.plugin.workflow.results.reading import Read, Reading
from pulmonode.plugin.workflow.study_detail import Detail, detail_of, find_object
from pulmonode.plugin.workflow.worklist import WorklistEntry, entries, find_study
from pulmonode.schema.findings import Findings
from pulmonode.schema.report_text import report_text


@dataclass(frozen=True)
class Preview:
    """`findings` lists the rejected nodules too. `asked_as` has each nodule's number in the request, by its new one.

    There, added nodules follow the others in their order.
    """

    findings: Findings
    report: str
    asked_as: dict[int, int]


def listing(
    site: AppState,
    user: User,
    search: str,
    only: WorklistFilter | None,
    before: int | None,
    limit: int,
    extra: int = 0,
    order: WorklistOrder = WorklistOrder.NEWEST,
) -> list[WorklistEntry]:
    """`extra` entries beyond the limit tell a page that there are more. They must not be shown."""
    site.note_once(Action.SEARCH, search=search, only=only, before=before, **user.who)
    with site.database.read() as session:
        found = entries(session, search=search, only=only, order=order, before=before, limit=limit + extra)
    site.note_listed(found[:limit], "worklist", user.who)
    return found


def detail(site: AppState, user: User, study_id: int) -> Detail:
    with site.database.read() as session:
        found = detail_of(session, find_study(session, study_id))
    shown = [study_id]
    if found.prior:
        shown.append(found.prior.id)
    if found.conflict:
        shown += [party.study.id for party in found.conflict.parties]
    for shown_id in shown:
        site.note_once(Action.VIEW, shown_id, what="page", **user.who)
    return found


def begin_review(site: AppState, user: User, study_id: int, seen: int | None = None) -> Reading:
    reading = site.reviews.begin(study_id, seen)
    for shown_id in filter(None, [study_id, reading.prior_id]):
        site.note_once(Action.VIEW, shown_id, what="page", **user.who)
    return reading


def preview_of(read: Read) -> Preview:
    """Its text names no reviewer until every nodule has a verdict."""
    nodules = read.findings.all_nodules
    is_whole = all(nodule.accepted is not None for nodule in nodules)
    report = report_text(read.findings if is_whole else replace(read.findings, review=None))
    return Preview(replace(read.findings, nodules=nodules), report, read.keys)


def retry(site: AppState, user: User, study_id: int, resend: bool) -> str:
    """Says what will happen."""
    with site.database.write() as session:
        study = find_study(session, study_id)
        actions.retry(session, study, resend, **user.who)
        return outlook.of_way_out(study, site.settings) if resend else "The study is queued."


def release(site: AppState, user: User, study_id: int, seen: int | None = None) -> str:
    """Says what will happen. `seen` is the revision that the user had before them."""
    with site.database.write() as session:
        study = find_study(session, study_id)
        if seen and study.latest and study.latest.number != seen:
            raise UserError(f"the result has changed from revision {seen} to {study.latest.number}: look at it again")
        if not holds.release(session, study, **user.who):
            raise UserError("the result is not held, or waits for a review")
        return outlook.of_way_out(study, site.settings)


def settle(site: AppState, user: User, study_id: int, settlement: Settlement, seen: str) -> bool:
    with site.database.write() as session:
        return conflicts.settle(session, find_study(session, study_id), settlement, seen, **user.who)


def result_file(site: AppState, user: User, study_id: int, sop_uid: str) -> FileResponse:
    with site.database.read() as session:
        item = find_object(session, study_id, sop_uid)
    site.note(Action.EXPORT, study_id, series_uid=item.series_uid, kind=item.kind, sop_uid=sop_uid, **user.who)
    return FileResponse(
        site.settings.data_dir / item.path, media_type="application/dicom", filename=f"{item.kind}-{sop_uid}.dcm"
    )
