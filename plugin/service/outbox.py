"""Deliver result objects to one destination, and try again until it has them."""

import logging

from sqlalchemy import select
from sqlalchemy.orm import joinedload

from dicom_node.sender import send
from plugin import audit
from plugin.audit import Action
from plugin.database import Database
from plugin.service.jobs import later
from plugin.settings import Settings
from plugin.tables import Delivery, now

_BATCH = 50
_MAX_BACK_OFF_S = 30

log = logging.getLogger(__name__)


def deliver_due(database: Database, settings: Settings, destination: str) -> None:
    due = select(Delivery).where(Delivery.destination == destination, Delivery.due_at <= now())
    with database.read() as session:
        waited_longest = due.order_by(Delivery.due_at).limit(_BATCH).options(joinedload(Delivery.object))
        batch = sorted(session.scalars(waited_longest), key=lambda delivery: delivery.object_id)
    if batch:
        paths = [settings.data_dir / delivery.object.path for delivery in batch]
        errors = send(paths, settings.ae_title, settings.destinations[destination])
        for delivery, error in zip(batch, errors, strict=True):
            _record(database, delivery.id, error)


def _record(database: Database, delivery_id: int, error: str | None) -> None:
    """A failure is audited when it first happens and when its cause changes, not at every retry."""
    with database.write() as session:
        delivery = session.get_one(Delivery, delivery_id)
        news = error is None or error != delivery.error
        delivery.attempts, delivery.error = delivery.attempts + 1, error
        if error:
            delivery.due_at = later(min(2 ** min(delivery.attempts - 1, 10), _MAX_BACK_OFF_S))
        else:
            delivery.due_at, delivery.delivered_at = None, now()
        if news:
            item, revision = delivery.object, delivery.object.revision
            audit.record(
                session,
                Action.DELIVER,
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
            level = logging.WARNING if error else logging.INFO
            what = f"study {revision.study_id}: {item.kind.upper()} to {delivery.destination}"
            log.log(level, "%s: %s", what, f"{error}; will try again" if error else "delivered")
