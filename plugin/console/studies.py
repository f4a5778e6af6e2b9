"""A study in full, and what can be done with it. The pages and the API both come here."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

from fastapi.responses import FileResponse
from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import parse_date
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.choices import WorklistFilter
from pulmonode.plugin.config.errors import NotFoundError, UserError
from pulmonode.plugin.console.access import User
from pulmonode.plugin.console.state import AppState
from pulmonode.plugin.db.tables import ResultObject, Revision, Study
from pulmonode.plugin.workflow.results import actions, holds, priors
from pulmonode.plugin.workflow.results.review import review
from pulmonode.plugin.workflow.worklist import WorklistEntry, entries, entry_of, find_study
from pulmonode.schema.change import Comparison
from pulmonode.schema.findings import Findings, Guidance
from pulmonode.schema.outputs import object_name


@dataclass(frozen=True)
class SeriesLine:
    uid: str
    scanner: str
    sender: str
    status: str | None
    reason: str | None


@dataclass(frozen=True)
class ObjectLine:
    name: str
    sop_uid: str
    deliveries: dict[str, str]


@dataclass(frozen=True)
class RevisionLine:
    number: int
    issued_at: datetime
    status: str
    reviewer: str | None
    held: bool
    objects: list[ObjectLine]


@dataclass(frozen=True)
class PriorLine:
    id: int
    analysis_id: int | None
    has_images: bool


@dataclass(frozen=True)
class Detail:
    """`findings` is the model's own result, as in findings.json. Each nodule there has the reader's `accepted`.

    `guidance` follows the review. `volumes_mm3` has each nodule's volume by day, under its tracking UID.
    """

    study: WorklistEntry
    has_images: bool
    findings: Findings | None
    analysis_id: int | None
    series: list[SeriesLine]
    revisions: list[RevisionLine]
    guidance: Guidance | None
    prior: PriorLine | None
    volumes_mm3: dict[str, dict[str, float]]


def detail(site: AppState, user: User, study_id: int) -> Detail:
    site.note_once(Action.VIEW, study_id, **user.who)
    with site.database.read() as session:
        study, findings, prior = find_study(session, study_id), None, None
        guidance = study.revisions[-1].findings.guidance if study.revisions else None
        if analysis := study.analysis:
            pairs = zip(analysis.findings.nodules, analysis.nodules, strict=True)
            judged = [replace(finding, accepted=row.accepted) for finding, row in pairs]
            findings = replace(analysis.findings, nodules=judged)
            if priors.is_linked(session, analysis):
                earlier = session.get_one(Study, analysis.prior_id)
                prior = PriorLine(
                    earlier.id, earlier.analysis.id if earlier.analysis else None, bool(earlier.images_at)
                )
                site.note_once(Action.VIEW, earlier.id, **user.who)
            elif analysis.prior_id:
                findings = replace(
                    findings,
                    comparison=Comparison("an identity was corrected, and the earlier CT is not this patient's"),
                    nodules=[replace(finding, change=None) for finding in findings.nodules],
                )
                guidance = None
        series = [SeriesLine(one.uid, one.scanner, one.sender, one.status, one.reason) for one in study.series]
        revisions = list(map(_revision_line, study.revisions))
        volumes = _volumes(session, study, findings) if findings else {}
        return Detail(
            entry_of(study),
            bool(study.images_at),
            findings,
            analysis.id if analysis else None,
            series,
            revisions,
            guidance,
            prior,
            volumes,
        )


def sign(
    site: AppState, user: User, study_id: int, seen: int, accepted: Collection[int], rejected: Collection[int]
) -> int:
    return review(
        site.database, site.settings, lambda at: site.scan(at).opened, study_id, seen, accepted, rejected, user.who
    )


def retry(site: AppState, user: User, study_id: int, resend: bool) -> None:
    with site.database.write() as session:
        actions.retry(session, find_study(session, study_id), resend, **user.who)


def release(site: AppState, user: User, study_id: int) -> None:
    with site.database.write() as session:
        if not holds.release(session, find_study(session, study_id), **user.who):
            raise UserError("the result is not held, or waits for a review")


def result_file(site: AppState, user: User, study_id: int, sop_uid: str) -> FileResponse:
    with site.database.read() as session:
        own = select(ResultObject).join(Revision).where(Revision.study_id == study_id, ResultObject.sop_uid == sop_uid)
        if not (item := session.scalar(own)):
            raise NotFoundError("the study has no such object")
    site.note(Action.EXPORT, study_id, series_uid=item.series_uid, kind=item.kind, sop_uid=sop_uid, **user.who)
    return FileResponse(
        site.settings.data_dir / item.path, media_type="application/dicom", filename=f"{item.kind}-{sop_uid}.dcm"
    )


def _volumes(session: Session, study: Study, findings: Findings) -> dict[str, dict[str, float]]:
    """The prior's is the one that was measured for the comparison, which it has even if it was below the threshold."""
    volumes: dict[str, dict[str, float]] = {nodule.tracking_uid: {} for nodule in findings.nodules}
    for other in [*priors.of_patient(session, study), study]:
        for row in other.analysis.nodules if other.analysis and (day := parse_date(other.study_date)) else []:
            if row.tracking_uid in volumes:
                volumes[row.tracking_uid][str(day)] = row.volume_mm3
    comparison = findings.comparison
    for nodule in findings.nodules:
        if comparison and comparison.days and comparison.prior_date and nodule.change and nodule.change.prior:
            volumes[nodule.tracking_uid][comparison.prior_date] = nodule.change.prior.volume_mm3
    return {uid: dict(sorted(own.items())) for uid, own in volumes.items()}


def _revision_line(revision: Revision) -> RevisionLine:
    objects = [
        ObjectLine(
            object_name(item.kind, item.instance_number),
            item.sop_uid,
            {delivery.destination: delivery.fate for delivery in item.deliveries},
        )
        for item in revision.objects
    ]
    return RevisionLine(
        revision.number, revision.created_at, revision.status, revision.reviewer, revision.held, objects
    )


def listing(
    site: AppState, user: User, search: str, only: WorklistFilter | None, before: int | None, limit: int
) -> list[WorklistEntry]:
    site.note_once(Action.SEARCH, search=search, only=only, before=before, **user.who)
    with site.database.read() as session:
        return entries(session, search=search, only=only, before=before, limit=limit)
