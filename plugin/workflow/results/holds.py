"""Whether a revision may leave. Every change of `Revision.hold` is made here."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import parse_date
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Hold, Pictures, Retrieval, RetrievalOrigin, Revision, Study
from pulmonode.plugin.workflow.outbound import deliveries
from pulmonode.plugin.workflow.outbound.routing import route, route_pictures
from pulmonode.schema.findings import Findings

_BATCH = 100


def retrieval_of(session: Session, study_uid: str) -> Retrieval | None:
    return session.scalar(select(Retrieval).where(Retrieval.study_uid == study_uid))


def fetched_as_prior(session: Session, study: Study) -> bool:
    retrieval = retrieval_of(session, study.uid)
    return retrieval is not None and retrieval.origin == RetrievalOrigin.PRIOR


def first_state(session: Session, study: Study, findings: Findings, settings: Settings, *, mends: bool = False) -> Hold:
    """The state in which a new revision begins. One that `mends` a wrong one which has left follows it at once."""
    if mends and study.latest and not study.latest.held:
        return Hold.RELEASED
    unasked = _is_unasked(session, study, settings)
    if unasked and fetched_as_prior(session, study):
        return Hold.FOR_PRIOR
    if settings.hold_for_review and not findings.review and not findings.refusal:
        return Hold.FOR_REVIEW
    return Hold.HELD if unasked else Hold.RELEASED


def supersede(revision: Revision) -> None:
    """A later revision has come. If this one has not been released, it never will be."""
    revision.latest = False
    revision.pictures = None
    if revision.held:
        revision.hold = Hold.HELD


def disown(study: Study) -> None:
    """The study's result bears the wrong identity. What has not left of it never will, and nobody is offered it."""
    if not study.latest or study.latest.is_withdrawal:
        return
    study.latest.disowned = True
    for revision in study.revisions:
        if revision.hold != Hold.ROUTED:
            revision.hold = Hold.HELD
    for delivery in study.deliveries:
        if delivery.object.kind != deliveries.NOTE:
            deliveries.cancel(delivery)


def adopt(session: Session, retrieval: Retrieval, origin: RetrievalOrigin, hold: bool) -> None:
    """Give a retrieval a new reason. If it was only a prior's, its result is treated as if it had just been made."""
    retrieval.origin = origin
    retrieval.hold = hold
    if origin is not RetrievalOrigin.PRIOR:
        of_study = select(Revision).join(Study).where(Study.uid == retrieval.study_uid)
        for revision in session.scalars(of_study.where(Revision.hold == Hold.FOR_PRIOR)):
            revision.hold = Hold.ADOPTED


def release(session: Session, study: Study, *, unreviewed: bool = False, **who: Any) -> bool:
    """Let a study's held result go, and say whether it went. One that awaits a review goes only as `unreviewed`."""
    revision = study.latest
    if not revision or not revision.held or revision.disowned:
        return False
    awaits_review = revision.hold == Hold.FOR_REVIEW
    if awaits_review and not unreviewed:
        return False
    audit.record(session, Action.RELEASE, study, revision=revision.number, unreviewed=awaits_review, **who)
    revision.hold = Hold.RELEASED
    return True


def route_again(revision: Revision) -> None:
    """Have a revision that went out sent to today's destinations."""
    if revision.hold == Hold.ROUTED and not revision.disowned:
        revision.hold = Hold.RELEASED


def route_due(database: Database, settings: Settings) -> None:
    """Only the service has the settings that name the destinations, so commands and workers leave this to it."""
    is_due = Revision.hold.in_([Hold.ADOPTED, Hold.RELEASED]) | (Revision.pictures == Pictures.DRAWN)
    due = select(Revision).where(is_due).order_by(Revision.id)
    if not database.has(due):
        return
    with database.write() as session:
        for revision in session.scalars(due.limit(_BATCH)).all():
            if revision.hold == Hold.ADOPTED:
                revision.hold = first_state(session, revision.study, revision.findings, settings)
            if revision.hold == Hold.RELEASED:
                route(revision, settings)
                revision.hold = Hold.ROUTED
            if revision.pictures == Pictures.DRAWN:
                revision.pictures = None
                if revision.hold == Hold.ROUTED and not revision.disowned:
                    route_pictures(revision, settings)


def _is_unasked(session: Session, study: Study, settings: Settings) -> bool:
    """Old, signed studies get no result unless someone asks. A result that went out is always followed up."""
    if any(not revision.held for revision in study.revisions):
        return False
    retrieval = retrieval_of(session, study.uid)
    if retrieval and retrieval.origin != RetrievalOrigin.POLL:
        return retrieval.hold
    day = parse_date(study.study_date)
    limit_days = settings.hold_older_than_days
    return day is not None and limit_days is not None and (now().date() - day).days > limit_days
