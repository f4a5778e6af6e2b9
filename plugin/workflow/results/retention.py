"""Purge old images from the spool. Results and the audit log are never purged."""

from datetime import timedelta

from sqlalchemy import Select, select
from sqlalchemy.orm import aliased

from pulmonode.dicom_node.series.spool import Spool
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import (
    DELIVERY_PENDING,
    Delivery,
    Hold,
    Job,
    JobState,
    ResultObject,
    Retrieval,
    Revision,
    SeriesRow,
    Study,
    now,
)

_UNSETTLED = (Hold.FOR_REVIEW, Hold.ADOPTED, Hold.RELEASED)


def purge_due(database: Database, settings: Settings) -> None:
    with database.read() as session:
        study_ids = session.scalars(_purgeable(settings).with_only_columns(Study.id)).all()
    for study_id in study_ids:
        # Under the write lock no transfer can open, so no new image is swept away with the old.
        with database.write() as session:
            if study := session.scalar(_purgeable(settings).where(Study.id == study_id)):
                Spool(settings.spool_dir).purge(study.uid)
                study.images_at, study.purged = None, True
                audit.record(session, Action.PURGE, study, keep_images_days=settings.keep_images_days)


def _purgeable(settings: Settings) -> Select[Study]:
    """Old studies with nothing arriving, unfinished, failed, unreviewed, undelivered or uncommitted."""
    other = aliased(Study)
    obstacles = (
        select(SeriesRow.id).where(SeriesRow.study_id == Study.id, SeriesRow.receiving),
        select(Retrieval.id).where(Retrieval.study_uid == Study.uid, Retrieval.due_at.is_not(None)),
        select(Job.id).where(Job.study_id == Study.id, Job.state != JobState.DONE),
        select(Delivery.id).join(ResultObject).join(Revision).where(Revision.study_id == Study.id, DELIVERY_PENDING),
        select(Revision.id).where(Revision.study_id == Study.id, Revision.hold.in_(_UNSETTLED)),
        # It may be the prior of a study that is in work.
        select(Job.id)
        .join(other, other.id == Job.study_id)
        .where(other.patient_id == Study.patient_id, other.patient_id != "", Job.due_at.is_not(None)),
    )
    old = Study.images_at <= now() - timedelta(settings.keep_images_days)
    return select(Study).where(old, *(~obstacle.exists() for obstacle in obstacles))
