"""Find audit events, a page at a time, so that any number of them can be read in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, case, func, select, tuple_, union
from sqlalchemy.orm import Session

from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.period import Period
from pulmonode.plugin.db.tables import AuditEvent, Study

_BATCH = 2000


class Event(NamedTuple):
    """A row of the log. The patient's name is not part of it, and is given while the study still has that ID."""

    id: int
    time: datetime
    action: str
    outcome: str
    actor: str
    address: str | None
    patient_id: str | None
    patient_name: str | None
    accession_number: str | None
    study_uid: str | None
    series_uid: str | None
    model_version: str | None
    detail: str
    hash: str


@dataclass(frozen=True)
class Filter:
    """Every value that is given must match exactly. `uid` is a study's."""

    period: Period = field(default_factory=Period)
    patient_id: str | None = None
    accession_number: str | None = None
    uid: str | None = None
    action: str | None = None
    outcome: str | None = None
    actor: str | None = None

    @property
    def terms(self) -> dict[str, str]:
        named = {"patient": self.patient_id, "accession": self.accession_number, "study": self.uid}
        named |= {"action": self.action, "outcome": self.outcome, "actor": self.actor}
        return {name: value for name, value in named.items() if value}

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        if self.period != Period():
            yield self.period.holds(AuditEvent.time)
        for name in ("action", "outcome", "actor"):
            if wanted := getattr(self, name):
                yield getattr(AuditEvent, name) == wanted
        if self.uid:
            yield AuditEvent.id.in_(select(AuditEvent.id).where(AuditEvent.study_uid == self.uid))
        for name in ("patient_id", "accession_number"):
            if wanted := getattr(self, name):
                # A study that was corrected is part of the trail of both identities, from its first event to its last.
                named = getattr(AuditEvent, name) == wanted
                of_studies = AuditEvent.study_uid.in_(select(AuditEvent.study_uid).where(named))
                yield AuditEvent.id.in_(
                    union(*(select(AuditEvent.id).where(condition) for condition in (named, of_studies)))
                )


def events() -> Select[*tuple[Any, ...]]:
    """Where two patients have both the study's UID and the ID, the event is given no name."""
    patient_name = (
        select(case((func.count() == 1, func.max(Study.patient_name))))
        .where(Study.uid == AuditEvent.study_uid, Study.patient_id == AuditEvent.patient_id)
        .scalar_subquery()
    )
    return select(*(patient_name if name == "patient_name" else getattr(AuditEvent, name) for name in Event._fields))


def page(session: Session, wanted: Filter, limit: int, beyond: int | None = None, newest: bool = True) -> list[Event]:
    """Events in the order of time, from the one after the event `beyond`."""
    rows = events().where(*wanted.conditions())
    order = (AuditEvent.time, AuditEvent.id)
    if beyond and (edge := session.get(AuditEvent, beyond)):
        here = tuple_(*order)
        there = (edge.time, edge.id)
        rows = rows.where(here < there if newest else here > there)
    rows = rows.order_by(*(column.desc() if newest else column for column in order)).limit(limit)
    return list(map(Event._make, session.execute(rows)))


def stream(database: Database, wanted: Filter) -> Iterator[Event]:
    """Oldest first. No transaction stays open while a slow reader takes its time."""
    beyond = None
    while True:
        with database.read() as session:
            found = page(session, wanted, _BATCH, beyond, newest=False)
        yield from found
        if len(found) < _BATCH:
            return
        beyond = found[-1].id
