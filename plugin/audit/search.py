"""Find audit events, a page at a time, so that any number of them can be read in constant memory."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Select, case, func, literal, select, tuple_
from sqlalchemy.orm import Session, aliased

from pulmonode.plugin.audit.events import Event as Event
from pulmonode.plugin.audit.events import Filter as Filter
from pulmonode.plugin.audit.subjects import in_trail
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.period import Period
from pulmonode.plugin.db.tables import AuditEvent, Study

_BATCH = 2000

Conditions = list[ColumnElement[bool]]


def conditions_for(session: Session, wanted: Filter) -> Conditions:
    conditions = [in_trail(session, wanted)] if wanted.has_subject else []
    if wanted.period != Period():
        conditions.append(wanted.period.holds(AuditEvent.time))
    for name in ("action", "outcome", "actor"):
        if value := getattr(wanted, name):
            conditions.append(getattr(AuditEvent, name) == value)
    return conditions


def events() -> Select[*tuple[Any, ...]]:
    """Where two patients have both the study's UID and the ID, the event is given no name."""
    patient_name = (
        select(case((func.count() == 1, func.max(Study.patient_name))))
        .where(Study.uid == AuditEvent.study_uid, Study.patient_id == AuditEvent.patient_id)
        .scalar_subquery()
    )
    return select(*(patient_name if name == "patient_name" else getattr(AuditEvent, name) for name in Event._fields))


def page(
    session: Session, conditions: Conditions, limit: int, beyond: int | None = None, newest: bool = True
) -> list[Event]:
    """Events in the order of time, from the one after the event `beyond`."""
    rows = events().where(*conditions)
    order = (AuditEvent.time, AuditEvent.id)
    if beyond and session.get(AuditEvent, beyond):
        edge = aliased(AuditEvent)
        here = tuple_(*order)
        there = tuple_(select(edge.time).where(edge.id == beyond).scalar_subquery(), literal(beyond))
        rows = rows.where(here < there if newest else here > there)
    rows = rows.order_by(*(column.desc() if newest else column for column in order)).limit(limit)
    return list(map(Event._make, session.execute(rows)))


def stream(database: Database, wanted: Filter) -> Iterator[Event]:
    with database.read() as session:
        conditions = conditions_for(session, wanted)
    return stream_where(database, conditions)


def stream_where(database: Database, conditions: Conditions) -> Iterator[Event]:
    """Oldest first. No transaction stays open while a slow reader takes its time."""
    beyond = None
    while True:
        with database.read() as session:
            found = page(session, conditions, _BATCH, beyond, newest=False)
        yield from found
        if len(found) < _BATCH:
            return
        beyond = found[-1].id
