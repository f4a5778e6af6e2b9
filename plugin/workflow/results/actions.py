"""What an administrator asks for by command, in the console or through the API."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Hold, Revision, Study
from pulmonode.plugin.workflow.outbound import deliveries
from pulmonode.plugin.workflow.results import holds, jobs
from pulmonode.plugin.workflow.worklist import find_study


def retry(session: Session, study: Study, resend: bool, **who: Any) -> None:
    """Run the job again and try pending deliveries now. With `resend`, the latest result is routed anew."""
    if resend and not study.result:
        raise UserError("nothing was sent: the study has no result")
    if resend and study.result and study.result.held:
        awaited = "a review" if study.result.hold == Hold.FOR_REVIEW else "its release"
        raise UserError(f"nothing was sent: the result is held, and waits for {awaited}")
    audit.record(session, Action.RETRY, study, resend=resend, **who)
    if study.job:
        jobs.reopen(session, study, now())
    for delivery in study.deliveries:
        deliveries.retry_now(delivery)
    if resend and study.latest:
        holds.route_again(study.latest)


def release_many(database: Database, named: Sequence[str], unreviewed: bool, **who: Any) -> int:
    """Release the named studies, or with no names all but the fetched priors. Returns how many results went."""
    held = select(Revision.study_id).where(Revision.latest, Revision.hold.in_([Hold.HELD, Hold.FOR_REVIEW]))
    with database.read() as session:
        study_ids = [find_study(session, name).id for name in named] or session.scalars(held).all()
    released = 0
    for study_id in study_ids:
        with database.write() as session:
            if holds.release(session, find_study(session, study_id), unreviewed=unreviewed, **who):
                released += 1
    return released
