"""The studies as people see them: searched, narrowed, and each summed up in a line."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import ColumnElement, CompoundSelect, Select, func, select, tuple_
from sqlalchemy.orm import Session, selectinload

from pulmonode.dicom_node.identity import OrderIdentity, searchable
from pulmonode.plugin.config.choices import WorklistFilter, WorklistOrder
from pulmonode.plugin.config.errors import NotFoundError, UserError
from pulmonode.plugin.db.tables import (
    DELIVERY_OPEN,
    Conflict,
    Delivery,
    Hold,
    Job,
    JobState,
    ResultObject,
    Revision,
    SeriesRow,
    Study,
)
from pulmonode.schema.change import IntervalChange
from pulmonode.schema.findings import Findings
from pulmonode.schema.reasons import Status

_SPELLINGS = {"'": "\u2018\u2019\u02bc`", "-": "\u2010\u2013\u2014"}
_LATEST = select(Revision.study_id).where(Revision.latest.is_(True))
_IS_RESULT = (Revision.study_id == Study.id) & Revision.latest.is_(True) & ~Revision.disowned
_HAS_REFUSED_SERIES = Study.series.any(SeriesRow.status == Status.REFUSED)
_WITHOUT_RESULT = (
    select(Study.id)
    .where(Study.id.not_in(_LATEST.where(~Revision.disowned)))
    .where(~Study.series.any(SeriesRow.receiving), ~Study.job.has(Job.state != JobState.DONE))
    .correlate(None)
)
_NARROWED: dict[WorklistFilter, Select[int] | CompoundSelect[int]] = {
    WorklistFilter.PENDING: select(Job.study_id).where(Job.due_at > datetime.min),
    WorklistFilter.UNREVIEWED: _LATEST.where(Revision.status == Status.ANALYZED, Revision.reviewer.is_(None)),
    WorklistFilter.REVIEWED: _LATEST.where(Revision.reviewer.is_not(None), ~Revision.disowned),
    WorklistFilter.HELD: _LATEST.where(Revision.held),
    WorklistFilter.UNDELIVERED: select(Revision.study_id).where(
        Revision.id.in_(
            select(ResultObject.revision_id).where(ResultObject.id.in_(select(Delivery.object_id).where(DELIVERY_OPEN)))
        )
    ),
    WorklistFilter.REFUSED: _LATEST.where(Revision.status == Status.REFUSED).union(
        _WITHOUT_RESULT.where(_HAS_REFUSED_SERIES)
    ),
    WorklistFilter.SKIPPED: _WITHOUT_RESULT.where(~_HAS_REFUSED_SERIES),
    WorklistFilter.FAILED: select(Job.study_id).where(Job.state == JobState.FAILED),
    WorklistFilter.CONFLICT: select(Study.id).where(Study.conflict == Conflict.OPEN).correlate(None),
}


@dataclass(frozen=True)
class WorklistEntry:
    """`state` is receiving, waiting, queued, analysing, failed, refused, skipped, unreviewed or reviewed.

    `conflict` is open, kept or withdrawn if other patients have come under the same study UID. `nodules` counts the
    masses too, and not those that were `rejected`. `category` is the exam's by Lung-RADS, and in doubt if a doubtful
    mark sets it.
    """

    id: int
    uid: str
    patient_id: str
    patient_name: str
    accession_number: str
    study_date: str
    sender: str
    state: str
    job: str | None
    conflict: str | None
    result: str
    revision: int | None = None
    status: str | None = None
    issued_at: datetime | None = None
    delivery: str | None = None
    nodules: int | None = None
    largest_mm: float | None = None
    masses: int = 0
    new_or_grown: int = 0
    rejected: int = 0
    category: str | None = None
    category_in_doubt: bool = False
    lungs_whole: bool | None = None
    unassessed_ml: int = 0


def find_study(session: Session, which: str | int) -> Study:
    """By its number or its UID."""
    which = str(which)
    is_number = which.isdecimal() and len(which) < 10
    found = session.scalars(select(Study).where(Study.id == int(which) if is_number else Study.uid == which)).all()
    if not found:
        raise NotFoundError(f"there is no study {which!r} in the list")
    if len(found) > 1:
        numbers = ", ".join(str(study.id) for study in found)
        raise UserError(f"several patients have this study UID: name one of the studies {numbers}")
    return found[0]


def studies_under(session: Session, study_uid: str) -> list[Study]:
    """One for each patient, oldest first."""
    return list(session.scalars(select(Study).where(Study.uid == study_uid).order_by(Study.id)))


def study_for(order: OrderIdentity, studies: Sequence[Study]) -> Study | None:
    """Of the rows under one UID, the one in which images with this identity belong."""
    fitting = [study for study in studies if order.same_patient(study.order)]
    return next((study for study in fitting if study.order == order), fitting[0] if fitting else None)


def find_known(session: Session, study_uid: str, patient_id: str) -> Study | None:
    """Our row for a study that the PACS lists. If it has several patients, the ID must tell which."""
    studies = studies_under(session, study_uid)
    if len(studies) > 1:
        studies = [study for study in studies if study.patient_id == patient_id]
    return studies[0] if len(studies) == 1 else None


def entries(
    session: Session,
    *,
    search: str = "",
    only: WorklistFilter | None = None,
    accession: str | None = None,
    order: WorklistOrder = WorklistOrder.NEWEST,
    before: int | None = None,
    limit: int = 50,
) -> list[WorklistEntry]:
    """Each word of a search must occur in the name, patient ID or accession number. `before` ended the last page."""
    studies = _in_order(session, order, before).limit(limit)
    if search.strip():
        by_uid = select(Study.id).where(Study.uid == search.strip())
        words = map(_has_word, searchable(search).replace(",", " ").split())
        studies = studies.where(Study.id.in_(by_uid)) if session.scalar(by_uid) else studies.where(*words)
    if only:
        studies = studies.where(Study.id.in_(_NARROWED[only]))
    if accession:
        studies = studies.where(Study.accession_number == accession)
    deliveries = selectinload(Study.revisions).selectinload(Revision.objects).selectinload(ResultObject.deliveries)
    return list(
        map(entry_of, session.scalars(studies.options(selectinload(Study.job), selectinload(Study.series), deliveries)))
    )


def _in_order(session: Session, order: WorklistOrder, before: int | None) -> Select[Study]:
    if order is WorklistOrder.NEWEST:
        studies = select(Study).order_by(Study.id.desc())
        return studies.where(Study.id < before) if before else studies
    urgency = func.coalesce(Revision.urgency, 0)
    studies = select(Study).outerjoin(Revision, _IS_RESULT).order_by(urgency.desc(), Study.id.desc())
    last = session.scalar(studies.with_only_columns(urgency).where(Study.id == before)) if before else None
    return studies if last is None else studies.where(tuple_(urgency, Study.id) < (last, before))


def _has_word(word: str) -> ColumnElement[bool]:
    """Keyboards and word processors differ in their apostrophes and dashes, so each stands for any of its kind."""
    text: ColumnElement[str] = Study.search_text.expression
    for plain, others in _SPELLINGS.items():
        for other in others:
            word = word.replace(other, plain)
        if plain in word:
            for other in others:
                text = func.replace(text, other, plain)
    return text.contains(word, autoescape=True)


def entry_of(study: Study) -> WorklistEntry:
    entry = WorklistEntry(
        id=study.id,
        uid=study.uid,
        patient_id=study.patient_id,
        patient_name=study.patient_name,
        accession_number=study.accession_number,
        study_date=study.study_date,
        sender=study.series[0].sender,
        state=_state(study),
        job=study.job.state if study.job else None,
        conflict=study.conflict,
        result=", ".join(sorted({series.reason for series in study.series if series.reason})),
    )
    last = study.result
    if not last:
        return entry
    entry = replace(
        entry,
        result=last.findings.reason or f"{len(last.findings.nodules)} candidates",
        revision=last.number,
        status=last.status,
        issued_at=last.created_at,
        delivery=_delivery(study, last),
    )
    return entry if last.findings.reason else _with_findings(entry, last.findings)


def _with_findings(entry: WorklistEntry, findings: Findings) -> WorklistEntry:
    nodules = findings.nodules
    setter = findings.guidance.nodule if findings.guidance and findings.guidance.category else None
    courses = [nodule.change.course for nodule in nodules if nodule.change]
    return replace(
        entry,
        nodules=len(nodules),
        largest_mm=max((nodule.mean_diameter_mm for nodule in nodules), default=None),
        masses=sum(nodule.is_mass for nodule in nodules),
        new_or_grown=sum(course in (IntervalChange.NEW, IntervalChange.GROWN) for course in courses),
        rejected=len(findings.review.rejected) if findings.review else 0,
        category=findings.guidance.category if findings.guidance else None,
        category_in_doubt=any(nodule.is_doubtful and nodule.number == setter for nodule in nodules),
        lungs_whole=findings.lungs_whole,
        unassessed_ml=sum(lung.volume_ml for lung in findings.unassessed),
    )


def _delivery(study: Study, last: Revision) -> str:
    if last.hold == Hold.FOR_REVIEW:
        return "held for review"
    if last.hold == Hold.FOR_PRIOR:
        return "held as a prior"
    if last.held:
        return "held"
    deliveries = study.deliveries
    waiting = {f"{delivery.destination}: {delivery.fate}" for delivery in deliveries if delivery.is_open}
    if waiting:
        return "; ".join(sorted(waiting))
    if last.hold == Hold.RELEASED:
        return "pending"
    return "delivered" if deliveries else "no destination"


def _state(study: Study) -> str:
    if any(series.receiving for series in study.series):
        return "receiving"
    if study.job and study.job.state != JobState.DONE:
        return "analysing" if study.job.state == JobState.RUNNING else study.job.state
    last = study.result
    if not last:
        is_refused = any(series.status == Status.REFUSED for series in study.series)
        return Status.REFUSED if is_refused else Status.SKIPPED
    if last.status != Status.ANALYZED:
        return last.status
    return "reviewed" if last.reviewer else "unreviewed"
