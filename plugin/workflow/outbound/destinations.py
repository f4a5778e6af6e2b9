"""How each destination is doing, and what an administrator can do about it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from pulmonode.dicom_node.net.association import PeerError
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.errors import NotFoundError
from pulmonode.plugin.config.settings import Destination, Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import DELIVERY_PENDING, Delivery, now


@dataclass(frozen=True)
class DestinationStatus:
    """One that is no longer in the settings, but has objects waiting, has no address."""

    name: str
    address: str | None
    tls: bool
    commitment: bool
    waiting: int
    error: str | None
    last_delivery: datetime | None


def standings(session: Session, settings: Settings) -> list[DestinationStatus]:
    pending = select(Delivery.destination, func.count(), func.max(Delivery.error)).where(DELIVERY_PENDING)
    waiting = {name: (count, error) for name, count, error in session.execute(pending.group_by(Delivery.destination))}
    found = []
    for name in settings.destinations_by_name | dict.fromkeys(waiting):
        done = select(Delivery.delivered_at).where(Delivery.destination == name, Delivery.due_at.is_(None))
        last = session.scalar(done.order_by(Delivery.id.desc()).limit(1))
        one = settings.destinations_by_name.get(name)
        address, tls, commitment = (str(one.address), one.tls, one.commitment) if one else (None, False, False)
        count, error = waiting.get(name, (0, None))
        found.append(DestinationStatus(name, address, tls, commitment, count, error, last))
    return found


def echo(database: Database, settings: Settings, name: str, who: dict[str, Any]) -> str | None:
    """Returns why the destination does not answer, if it does not."""
    why = None
    try:
        settings.link(_named(settings, name)).echo()
    except PeerError as error:
        why = str(error)
    with database.write() as session:
        audit.record(session, Action.ECHO, ok=why is None, destination=name, why=why, **who)
    return why


def retry(database: Database, settings: Settings, name: str, who: dict[str, Any]) -> int:
    """Try what waits for a destination now, and say how many objects that is."""
    _named(settings, name)
    with database.write() as session:
        waiting = update(Delivery).where(Delivery.destination == name, Delivery.due_at.is_not(None))
        count = session.connection().execute(waiting.values(due_at=now())).rowcount
        audit.record(session, Action.RETRY, destination=name, objects=count, **who)
    return count


def _named(settings: Settings, name: str) -> Destination:
    if name not in settings.destinations_by_name:
        raise NotFoundError(f"there is no destination {name!r} in the settings")
    return settings.destinations_by_name[name]
