"""What a user can do with a study. The pages and the API both come here, and each look is audited."""

from collections.abc import Collection

from fastapi.responses import FileResponse

from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.choices import Settlement, WorklistFilter
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.console.access import User
from pulmonode.plugin.console.state import AppState
from pulmonode.plugin.workflow.results import actions, conflicts, holds
from pulmonode.plugin.workflow.results.review import review
from pulmonode.plugin.workflow.results.stored import LoadedRevision
from pulmonode.plugin.workflow.study_detail import Detail, detail_of, find_object
from pulmonode.plugin.workflow.worklist import WorklistEntry, entries, find_study


def listing(
    site: AppState, user: User, search: str, only: WorklistFilter | None, before: int | None, limit: int
) -> list[WorklistEntry]:
    site.note_once(Action.SEARCH, search=search, only=only, before=before, **user.who)
    with site.database.read() as session:
        return entries(session, search=search, only=only, before=before, limit=limit)


def detail(site: AppState, user: User, study_id: int) -> Detail:
    with site.database.read() as session:
        found = detail_of(session, find_study(session, study_id))
    shown = [study_id]
    if found.prior:
        shown.append(found.prior.id)
    if found.conflict:
        shown += [party.study.id for party in found.conflict.parties]
    for shown_id in shown:
        site.note_once(Action.VIEW, shown_id, **user.who)
    return found


def sign(
    site: AppState, user: User, study_id: int, seen: int, accepted: Collection[int], rejected: Collection[int]
) -> int:
    def open_revision(revision_id: int) -> LoadedRevision:
        return site.scan(revision_id).opened

    return review(site.database, site.settings, open_revision, study_id, seen, accepted, rejected, user.who)


def retry(site: AppState, user: User, study_id: int, resend: bool) -> None:
    with site.database.write() as session:
        actions.retry(session, find_study(session, study_id), resend, **user.who)


def release(site: AppState, user: User, study_id: int) -> None:
    with site.database.write() as session:
        if not holds.release(session, find_study(session, study_id), **user.who):
            raise UserError("the result is not held, or waits for a review")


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
