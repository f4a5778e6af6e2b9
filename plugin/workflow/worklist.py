"""The studies as people see them: searched, narrowed, and each summed up in a line."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, selectinload

from pulmonode.dicom_node.identity import searchable
from pulmonode.plugin.config.choices import WorklistFilter
from pulmonode.plugin.config.errors import NotFoundError
from pulmonode.plugin.db.tables import DELIVERY_OPEN, Delivery, Hold, Job, JobState, ResultObject, Revision, Study
from pulmonode.schema.reasons import Status

_LATEST = select(Revision.study_id).where(Revision.latest.is_(True))
_NARROWED: dict[WorklistFilter, Select[int]] = {
    WorklistFilter.PENDING: select(Job.study_id).where(Job.due_at > datetime.min),
    WorklistFilter.UNREVIEWED: _LATEST.where(Revision.status == Status.ANALYZED, Revision.reviewer.is_(None)),
    WorklistFilter.HELD: _LATEST.where(Revision.held),
    WorklistFilter.UNDELIVERED: select(Revision.study_id).where(
        Revision.id.in_(
            select(ResultObject.revision_id).where(ResultObject.id.in_(select(Delivery.object_id).where(DELIVERY_OPEN)))
        )
    ),
    WorklistFilter.REFUSED: _LATEST.where(Revision.status == Status.REFUSED),
    WorklistFilter.FAILED: select(Job.study_id).where(Job.state == JobState.FAILED),
}


@dataclass(frozen=True)
class WorklistEntry:
    """`state` is receiving, waiting, queued, analysing, failed, refused, skipped, unreviewed or reviewed."""

    id: int
    uid: str
    patient_id: str
    patient_name: str
    accession_number: str
    study_date: str
    sender: str
    state: str
    job: str | None
    result: str
    revision: int | None = None
    status: str | None = None
    issued_at: datetime | None = None
    delivery: str | None = None
    nodules: int | None = None
    largest_mm: float | None = None


def find_study(session: Session, which: str | int) -> Study:
    """By its number or its UID."""
    is_number = (which := str(which)).isdecimal() and len(which) < 10
    if study := session.scalar(select(Study).where(Study.id == int(which) if is_number else Study.uid == which)):
        return study
    raise NotFoundError(f"there is no study {which!r} in the list")


def entries(
    session: Session,
    *,
    search: str = "",
    only: WorklistFilter | None = None,
    accession: str | None = None,
    before: int | None = None,
    limit: int = 50,
) -> list[WorklistEntry]:
    """Newest first. Each word of a search must occur in the name, patient ID or accession number."""
    studies = select(Study).order_by(Study.id.desc()).limit(limit)
    if search.strip():
        by_uid = select(Study.id).where(Study.uid == search.strip())
        words = (
            Study.search_text.contains(word, autoescape=True) for word in searchable(search).replace(",", " ").split()
        )
        studies = studies.where(Study.id.in_(by_uid)) if session.scalar(by_uid) else studies.where(*words)
    if only:
        studies = studies.where(Study.id.in_(_NARROWED[only]))
    if accession:
        studies = studies.where(Study.accession_number == accession)
    if before:
        studies = studies.where(Study.id < before)
    deliveries = selectinload(Study.revisions).selectinload(Revision.objects).selectinload(ResultObject.deliveries)
    return list(
        map(entry_of, session.scalars(studies.options(selectinload(Study.job), selectinload(Study.series), deliveries)))
    )


def entry_of(study: Study) -> WorklistEntry:
    about = (study.id, study.uid, study.patient_id, study.patient_name, study.accession_number, study.study_date)
    head = (*about, study.series[0].sender, _state(study), study.job.state if study.job else None)
    if not study.revisions:
        return WorklistEntry(*head, ", ".join(sorted({series.reason for series in study.series if series.reason})))
    last = study.revisions[-1]
    nodules = last.findings.nodules
    return WorklistEntry(
        *head,
        result=last.findings.reason or f"{len(nodules)} candidates",
        revision=last.number,
        status=last.status,
        issued_at=last.created_at,
        delivery=_delivery(study, last),
        nodules=None if last.findings.reason else len(nodules),
        largest_mm=max((nodule.mean_diameter_mm for nodule in nodules), default=None),
    )


def _delivery(study: Study, last: Revision) -> str:
    if last.hold == Hold.FOR_REVIEW:
        return "held for review"
    if last.hold == Hold.FOR_PRIOR:
        return "held as a prior"
    if last.held:
        return "held"
    deliveries = study.deliveries
    if waiting := {f"{delivery.destination}: {delivery.fate}" for delivery in deliveries if delivery.is_open}:
        return "; ".join(sorted(waiting))
    return "pending" if last.hold == Hold.RELEASED else "delivered" if deliveries else "no destination"


def _state(study: Study) -> str:
    if any(series.receiving for series in study.series):
        return "receiving"
    if study.job and study.job.state != JobState.DONE:
        return "analysing" if study.job.state == JobState.RUNNING else study.job.state
    if not study.revisions:
        return Status.SKIPPED
    last = study.revisions[-1]
    return last.status if last.status != Status.ANALYZED else "reviewed" if last.reviewer else "unreviewed"
