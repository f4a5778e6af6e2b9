"""How each destination is doing, and what an administrator can do about it."""

import logging
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.audit.events import facts_of
from pulmonode.plugin.config.errors import NotFoundError
from pulmonode.plugin.config.settings import Destination, Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import DELIVERY_OPEN, AuditEvent, Delivery, DeliveryState
from pulmonode.plugin.workflow.outbound import deliveries
from pulmonode.plugin.workflow.outbound.peers import transport_to

_ECHOES_READ = 500

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DestinationStatus:
    """`waiting` includes the `refused`. One that has objects waiting, but is not in the settings, has no address.

    `error` is that of a waiting object, or else of an echo that failed after the last delivery and retry.
    """

    name: str
    address: str | None
    protocol: str | None
    tls: bool
    commitment: bool
    waiting: int
    refused: int
    error: str | None
    last_delivery: datetime | None
    last_echo: datetime | None


def standings(session: Session, settings: Settings) -> list[DestinationStatus]:
    is_refused = Delivery.state == DeliveryState.REFUSED
    outage = func.max(Delivery.error).filter(~is_refused)
    sums = select(
        Delivery.destination, func.count(), func.count().filter(is_refused), outage, func.max(Delivery.error)
    ).group_by(Delivery.destination)
    open_by_name = {
        name: (waiting, refused, outage_error or any_error)
        for name, waiting, refused, outage_error, any_error in session.execute(sums.where(DELIVERY_OPEN))
    }
    echoes = _last_echoes(session)
    statuses = []
    for name in settings.destinations_by_name | dict.fromkeys(open_by_name):
        destination = settings.destinations_by_name.get(name)
        waiting, refused, error = open_by_name.get(name, (0, 0, None))
        last_delivery = session.scalar(select(func.max(Delivery.delivered_at)).where(Delivery.destination == name))
        last_echo, echo_error = echoes.get(name, (None, None))
        if last_echo and last_delivery and last_delivery > last_echo:
            echo_error = None
        statuses.append(
            DestinationStatus(
                name=name,
                address=str(destination.address) if destination else None,
                protocol=destination.protocol if destination else None,
                tls=bool(destination and destination.is_encrypted),
                commitment=bool(destination and destination.commitment),
                waiting=waiting,
                refused=refused,
                error=error or echo_error,
                last_delivery=last_delivery,
                last_echo=last_echo,
            )
        )
    return statuses


def _last_echoes(session: Session) -> dict[str, tuple[datetime, str | None]]:
    """By destination: when, and why it failed if it did. A retry is the newer word on that."""
    echoes = select(AuditEvent.action, AuditEvent.time, AuditEvent.detail).where(
        AuditEvent.action.in_([Action.ECHO, Action.RETRY])
    )
    newest = session.execute(echoes.order_by(AuditEvent.time.desc(), AuditEvent.id.desc()).limit(_ECHOES_READ)).all()
    found: dict[str, tuple[datetime, str | None]] = {}
    for action, time, detail in reversed(newest):
        facts = facts_of(detail)
        name = facts.get("destination", "")
        if action == Action.ECHO:
            found[name] = (time, facts.get("why"))
        elif name in found and facts.get("objects"):
            found[name] = (found[name][0], None)
    return found


def warn_of_undeliverable(database: Database, settings: Settings) -> None:
    if not settings.destinations_by_name:
        log.warning("there is no destination (--send-to), so results stay in %s", settings.data_dir / "results")
    with database.read() as session:
        for status in standings(session, settings):
            if not status.address:
                log.warning("%d objects wait for %s, which is no longer a destination", status.waiting, status.name)


def echo(database: Database, settings: Settings, name: str, who: dict[str, Any]) -> str | None:
    """Returns why the destination does not answer, if it does not."""
    why = transport_to(database, settings, _named(settings, name)).echo()
    with database.write() as session:
        audit.record(session, Action.ECHO, ok=why is None, destination=name, why=why, **who)
    return why


def retry(database: Database, settings: Settings, name: str, who: dict[str, Any]) -> int:
    """Try what waits for a destination now, and say how many objects that is."""
    _named(settings, name)
    with database.write() as session:
        count = deliveries.retry_all_now(session, name)
        audit.record(session, Action.RETRY, destination=name, objects=count, **who)
    return count


def _named(settings: Settings, name: str) -> Destination:
    if name not in settings.destinations_by_name:
        raise NotFoundError(f"there is no destination {name!r} in the settings")
    return settings.destinations_by_name[name]
