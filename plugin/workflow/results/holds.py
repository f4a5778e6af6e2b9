"""Whether a revision is held back, and its release to the destinations."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import parse_date
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Retrieval, RetrievalOrigin, Revision, Study, now
from pulmonode.plugin.workflow.outbound.routing import route
from pulmonode.plugin.workflow.results import jobs
from pulmonode.schema.reasons import Status

_BATCH = 100


def retrieval_of(session: Session, study_uid: str) -> Retrieval | None:
    return session.scalar(select(Retrieval).where(Retrieval.study_uid == study_uid))


def fetched_as_prior(session: Session, study: Study) -> bool:
    retrieval = retrieval_of(session, study.uid)
    return retrieval is not None and retrieval.origin == RetrievalOrigin.PRIOR


def adopt(session: Session, retrieval: Retrieval, origin: RetrievalOrigin, hold: bool) -> None:
    """Give a retrieval a new reason. If it was only a prior's, its result is routed as if it had just been made."""
    retrieval.origin, retrieval.hold = origin, hold
    if origin is not RetrievalOrigin.PRIOR:
        own = select(Revision).join(Study).where(Study.uid == retrieval.study_uid, Revision.latest, Revision.for_prior)
        for revision in session.scalars(own):
            revision.to_route = True


def should_hold(session: Session, study: Study, settings: Settings) -> bool:
    """Old, signed studies get no result unless someone asks. A result that went out is always followed up."""
    if any(not revision.held for revision in study.revisions):
        return False
    if (retrieval := retrieval_of(session, study.uid)) and retrieval.origin != RetrievalOrigin.POLL:
        return retrieval.hold
    day, limit = parse_date(study.study_date), settings.hold_older_than_days
    return day is not None and limit is not None and (now().date() - day).days > limit


def release(session: Session, study: Study, *, unreviewed: bool = False, **who: Any) -> bool:
    """Let a study's held result go, and say whether it went. One that awaits a review goes only as `unreviewed`."""
    if not study.revisions or not (revision := study.revisions[-1]).held or (revision.awaits_review and not unreviewed):
        return False
    audit.record(session, Action.RELEASE, study, revision=revision.number, unreviewed=revision.awaits_review, **who)
    revision.held, revision.awaits_review, revision.for_prior, revision.to_route = False, False, False, True
    return True


def retry(session: Session, study: Study, resend: bool, **who: Any) -> None:
    """Run the job again and try pending deliveries now. With `resend`, the latest result is routed anew."""
    audit.record(session, Action.RETRY, study, resend=resend, **who)
    if study.job and study.images_at:
        jobs.reopen(session, study, now())
    for delivery in study.deliveries:
        delivery.due_at = delivery.due_at and now()
    if resend and study.revisions and not study.revisions[-1].held:
        study.revisions[-1].to_route = True


def route_due(database: Database, settings: Settings) -> None:
    due = select(Revision).where(Revision.to_route).order_by(Revision.id)
    if database.has(due):
        with database.write() as session:
            for revision in session.scalars(due.limit(_BATCH)).all():
                if revision.for_prior:
                    revision.awaits_review = settings.hold_for_review and revision.status == Status.ANALYZED
                    revision.held = revision.awaits_review or should_hold(session, revision.study, settings)
                    revision.for_prior = revision.to_route = False
                if not revision.held:
                    route(revision, settings)
