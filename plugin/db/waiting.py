"""The results that are held or undelivered: now, and as each past day ended."""

from collections import defaultdict
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import DELIVERY_OPEN, AuditEvent, Delivery, Hold, ResultObject, Revision, WaitingTally


class Waiting(NamedTuple):
    """One study's result. Without a `hold` it is undelivered, to one destination or several."""

    study_id: int
    revision: int
    issued_at: datetime
    hold: str | None = None
    destination: str = ""
    attempts: int = 0
    problem: str = ""


def at(session: Session, moment: datetime) -> list[Waiting]:
    """Oldest first. `moment` is the end of a day, and stands for now if that is still to come."""
    if moment >= now():
        found = _held(session) + _undelivered(session)
    else:
        found = list(map(_of_row, session.scalars(select(WaitingTally).where(WaitingTally.as_of(moment)))))
    return sorted(found, key=lambda waiting: (waiting.issued_at, waiting.study_id))


def close_day(session: Session) -> None:
    """Before a day's first change, record what waits. It has been so since the last event."""
    since = session.scalar(select(AuditEvent.time).order_by(AuditEvent.id.desc()).limit(1))
    if not since or since.date() >= now().date():
        return
    current = {*_held(session), *_undelivered(session)}
    for row in session.scalars(select(WaitingTally).where(WaitingTally.valid_until.is_(None))).all():
        if _of_row(row) in current:
            current.remove(_of_row(row))
        else:
            row.valid_until = since
    session.add_all(WaitingTally(**waiting._asdict(), valid_from=since) for waiting in current)


def _of_row(row: WaitingTally) -> Waiting:
    return Waiting._make(getattr(row, name) for name in Waiting._fields)


def _held(session: Session) -> list[Waiting]:
    held = select(Revision.study_id, Revision.number, Revision.created_at, Revision.hold).where(
        Revision.hold.in_([Hold.HELD, Hold.FOR_REVIEW]), Revision.latest, ~Revision.disowned
    )
    return [Waiting(*row) for row in session.execute(held)]


def _undelivered(session: Session) -> list[Waiting]:
    open_deliveries = (
        select(Revision.study_id, Revision.number, Revision.created_at)
        .add_columns(Delivery.destination, Delivery.attempts, Delivery.error)
        .select_from(Delivery)
        .join(ResultObject)
        .join(Revision)
        .where(Delivery.id.in_(select(Delivery.id).where(DELIVERY_OPEN)))
    )
    by_study: dict[int, list[Any]] = defaultdict(list)
    for row in session.execute(open_deliveries):
        by_study[row.study_id].append(row)
    found = []
    for study_id, rows in by_study.items():
        newest = max(rows, key=lambda row: row.number)
        waiting = Waiting(
            study_id=study_id,
            revision=newest.number,
            issued_at=newest.created_at,
            destination=", ".join(sorted({row.destination for row in rows})),
            attempts=max(row.attempts for row in rows),
            problem="; ".join(sorted({row.error for row in rows if row.error})),
        )
        found.append(waiting)
    return found
