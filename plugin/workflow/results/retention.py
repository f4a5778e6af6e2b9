"""Purge old images from the spool. Results and the audit log are never purged."""

from datetime import timedelta

from sqlalchemy import Select, delete, or_, select
from sqlalchemy.orm import Session, aliased

from pulmonode.dicom_node.series.spool import Spool
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import (
    DELIVERY_PENDING,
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
from pulmonode.plugin.workflow.results import result_files
from pulmonode.plugin.workflow.worklist import studies_under

_UNSETTLED = (Hold.FOR_REVIEW, Hold.ADOPTED, Hold.RELEASED)


def purge_due(database: Database, settings: Settings) -> None:
    """The rows under one UID share their files, so they are purged together."""
    cutoff = now() - timedelta(settings.keep_images_days)
    is_needed = or_(*(obstacle.exists() for obstacle in _obstacles()))
    with database.read() as session:
        study_uids = session.scalars(select(Study.uid).where(Study.images_at <= cutoff, ~is_needed)).all()
    for study_uid in dict.fromkeys(study_uids):
        # Under the write lock no transfer can open, so no new image is swept away with the old.
        with database.write() as session:
            in_the_way = select(Study.id).where(Study.uid == study_uid, (Study.images_at > cutoff) | is_needed)
            if not session.scalar(in_the_way):
                _purge(session, study_uid, settings)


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


def _obstacles() -> list[Select[int]]:
    """Whatever of a study is arriving, unfinished, failed, unreviewed, undelivered, uncommitted or unsettled."""
    other = aliased(Study)
    return [
        select(other.id).where(other.uid == Study.uid, other.conflict == Conflict.OPEN),
        select(SeriesRow.id).where(SeriesRow.study_id == Study.id, SeriesRow.receiving),
        select(Retrieval.id).where(Retrieval.study_uid == Study.uid, Retrieval.due_at.is_not(None)),
        select(Job.id).where(Job.study_id == Study.id, Job.state != JobState.DONE),
        select(Delivery.id).join(ResultObject).join(Revision).where(Revision.study_id == Study.id, DELIVERY_PENDING),
        select(Revision.id).where(Revision.study_id == Study.id, Revision.hold.in_(_UNSETTLED)),
        # It may be the prior of a study that is in work.
        select(Job.id)
        .join(other, other.id == Job.study_id)
        .where(other.patient_id == Study.patient_id, other.patient_id != "", Job.due_at.is_not(None)),
    ]
