"""Deliver result objects to one destination, and try again until it has them."""

import logging

from sqlalchemy import select
from sqlalchemy.orm import Session, contains_eager

from pulmonode.dicom_node.net.storage_scu import send
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import back_off
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import AuditEvent, Delivery, ResultObject, Revision, now
from pulmonode.plugin.workflow.outbound.routing import NOTE

_BATCH = 50

log = logging.getLogger(__name__)


def deliver_due(database: Database, settings: Settings, name: str) -> None:
    """When one of a study's objects is due, all that it has pending go, so that revisions arrive in order."""
    pending = (
        select(Delivery)
        .join(ResultObject)
        .join(Revision)
        .where(Delivery.destination == name, Delivery.due_at.is_not(None))
    )
    due = pending.where(Delivery.due_at <= now()).order_by(Delivery.due_at).limit(_BATCH)
    with database.read() as session:
        if not (studies := session.scalars(due.with_only_columns(Revision.study_id)).all()):
            return
        in_order = pending.where(Revision.study_id.in_(studies)).order_by(Revision.id, ResultObject.id)
        batch = session.scalars(in_order.options(contains_eager(Delivery.object))).all()
    destination = settings.destinations_by_name[name]
    errors = send([settings.data_dir / delivery.object.path for delivery in batch], settings.link(destination))
    for sent, error in zip(batch, errors, strict=True):
        with database.write() as session:
            delivery = session.get_one(Delivery, sent.id)
            delivery.attempts += 1
            delivery.due_at, delivery.delivered_at = (back_off(delivery.attempts), None) if error else (None, now())
            if not error and destination.commitment and delivery.object.kind != NOTE:
                delivery.ask_at = now()
            if not error and delivery.object.kind == "sr":
                _note_turnaround(session, delivery.object.revision)
            note_outcome(session, Action.DELIVER, delivery, error)


def _note_turnaround(session: Session, revision: Revision) -> None:
    """A result that was held has none: it waited for a person."""
    actions = select(AuditEvent.action).where(AuditEvent.study_uid == revision.study.uid)
    if (
        revision.result_s is not None
        and revision.delivery_s is None
        and Action.HOLD not in session.scalars(actions).all()
    ):
        revision.delivery_s = revision.result_s + (now() - revision.created_at).total_seconds()


def note_outcome(session: Session, action: Action, delivery: Delivery, error: str | None) -> None:
    """A failure is audited when it first happens and when its cause changes, not at every retry."""
    if error and error == delivery.error:
        return
    delivery.error = error
    item, revision = delivery.object, delivery.object.revision
    audit.record(
        session,
        action,
        revision.study,
        ok=error is None,
        address=delivery.destination,
        series_uid=item.series_uid,
        model_version=revision.model_version,
        kind=item.kind,
        sop_uid=item.sop_uid,
        revision=revision.number,
        attempt=delivery.attempts,
        why=error,
    )
    what = f"study {revision.study_id}: {action} {item.kind.upper()} to {delivery.destination}"
    log.log(logging.WARNING if error else logging.INFO, "%s: %s", what, f"{error}; will try again" if error else "done")
