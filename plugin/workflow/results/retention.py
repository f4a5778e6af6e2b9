"""Purge old images from the spool, and erase old results. The audit log is never purged."""

from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Select, delete, or_, select
from sqlalchemy.orm import Session, aliased

from pulmonode.dicom_node.series.spool import Spool
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import (
    DELIVERY_PENDING,
    AuditEvent,
    Conflict,
    Delivery,
    Hold,
    Job,
    JobState,
    ResultObject,
    Retrieval,
    Revision,
    SeriesRow,
    SetAside,
    Study,
)
from pulmonode.plugin.workflow.results import erasure, erasure_plan, result_files
from pulmonode.plugin.workflow.worklist import studies_under

_UNSETTLED = (Hold.FOR_REVIEW, Hold.ADOPTED, Hold.RELEASED)
_FETCHING = (Action.REQUEST, Action.RETRIEVE)
_EXPIRY_BATCH = 500


def purge_due(database: Database, settings: Settings) -> None:
    """The rows under one UID share their files, so they are purged together."""
    cutoff = now() - timedelta(settings.keep_images_days)
    failed_cutoff = now() - timedelta(settings.keep_failed_images_days)
    has_failed = select(Job.id).where(Job.study_id == Study.id, Job.state == JobState.FAILED).exists()
    is_needed = _is_in_use() | (has_failed & Study.images_at.is_not(None) & (Study.images_at > failed_cutoff))
    with database.read() as session:
        study_uids = session.scalars(select(Study.uid).where(Study.images_at <= cutoff, ~is_needed)).all()
    for study_uid in dict.fromkeys(study_uids):
        # Under the write lock no transfer can open, so no new image is swept away with the old.
        with database.write() as session:
            in_the_way = select(Study.id).where(Study.uid == study_uid, (Study.images_at > cutoff) | is_needed)
            if not session.scalar(in_the_way):
                _purge(session, study_uid, settings)


def expire_due(database: Database, settings: Settings) -> None:
    if settings.keep_results_days is not None:
        cutoff = now() - timedelta(settings.keep_results_days)
        _expire_studies(database, settings, cutoff)
        _expire_failed_retrievals(database, settings, cutoff)


def _expire_studies(database: Database, settings: Settings, cutoff: datetime) -> None:
    """Those that have had no image and no revision since the cutoff. The rows under one UID go together."""
    received = select(SeriesRow.id).where(SeriesRow.study_id == Study.id, SeriesRow.received_at > cutoff)
    issued = select(Revision.id).where(Revision.study_id == Study.id, Revision.created_at > cutoff)
    is_kept = _is_in_use() | received.exists() | issued.exists()
    old_series = select(SeriesRow.study_id).where(SeriesRow.received_at.is_(None) | (SeriesRow.received_at <= cutoff))
    due = select(Study.uid).where(Study.id.in_(old_series), ~is_kept).order_by(Study.id).limit(_EXPIRY_BATCH)
    with database.read() as session:
        study_uids = session.scalars(due).all()
    for study_uid in dict.fromkeys(study_uids):
        with database.write() as session:
            if not session.scalar(select(Study.id).where(Study.uid == study_uid, is_kept)):
                plan = erasure_plan.for_studies(session, studies_under(session, study_uid), settings)
                if not erasure.why_not_now(session, plan):
                    erasure.erase(session, plan, settings, keep_results_days=settings.keep_results_days)


def _expire_failed_retrievals(database: Database, settings: Settings, cutoff: datetime) -> None:
    """They name the patient of a study that never came."""
    arrived = select(Study.id).where(Study.uid == Retrieval.study_uid)
    tried = select(AuditEvent.id).where(
        AuditEvent.study_uid == Retrieval.study_uid, AuditEvent.action.in_(_FETCHING), AuditEvent.time > cutoff
    )
    due = select(Retrieval).where(Retrieval.state == JobState.FAILED, ~arrived.exists(), ~tried.exists())
    if database.has(due):
        with database.write() as session:
            plan = erasure_plan.ErasurePlan([], retrievals=list(session.scalars(due.limit(_EXPIRY_BATCH))))
            erasure.erase(session, plan, settings, keep_results_days=settings.keep_results_days)


def _purge(session: Session, study_uid: str, settings: Settings) -> None:
    Spool(settings.spool_dir).purge(study_uid)
    session.execute(delete(SetAside).where(SetAside.study_uid == study_uid))
    result_files.sweep(session, study_uid, settings)
    for study in studies_under(session, study_uid):
        for revision in study.revisions:
            revision.images = []  # Other images may come under the same names.
        if study.images_at:
            study.images_at = None
            study.purged = True
            audit.record(session, Action.PURGE, study, keep_images_days=settings.keep_images_days)


def _is_in_use() -> ColumnElement[bool]:
    return or_(*(obstacle.exists() for obstacle in _obstacles()))


def _obstacles() -> list[Select[int]]:
    """Whatever of a study is arriving, unfinished, unreviewed, undelivered, uncommitted or unsettled."""
    other = aliased(Study)
    return [
        select(other.id).where(other.uid == Study.uid, other.conflict == Conflict.OPEN),
        select(SeriesRow.id).where(SeriesRow.study_id == Study.id, SeriesRow.receiving),
        select(Retrieval.id).where(Retrieval.study_uid == Study.uid, Retrieval.due_at.is_not(None)),
        select(Job.id).where(Job.study_id == Study.id, Job.state.not_in([JobState.DONE, JobState.FAILED])),
        select(Delivery.id).join(ResultObject).join(Revision).where(Revision.study_id == Study.id, DELIVERY_PENDING),
        select(Revision.id).where(Revision.study_id == Study.id, Revision.hold.in_(_UNSETTLED)),
        # It may be the prior of a study that is in work.
        select(Job.id)
        .join(other, other.id == Job.study_id)
        .where(other.patient_id == Study.patient_id, other.patient_id != "", Job.due_at.is_not(None)),
    ]
