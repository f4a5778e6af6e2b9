"""Which events belong in the trail of a patient, an accession number or a study."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Row, and_, bindparam, func, or_, select, true, union
from sqlalchemy.orm import Session

from pulmonode.plugin.audit.chain import Action
from pulmonode.plugin.audit.events import Filter, facts_of
from pulmonode.plugin.config.choices import ReportName
from pulmonode.plugin.db.period import Period
from pulmonode.plugin.db.tables import AuditEvent

_NAMES = {"patient": "patient_id", "accession": "accession_number"}
_EXACT = ("action", "outcome", "actor")
_COMPARED = select(*(getattr(AuditEvent, name) for name in ("id", "time", "study_uid", *_NAMES.values(), *_EXACT)))

Compared = Row[*tuple[Any, ...]]


def in_trail(session: Session, wanted: Filter) -> ColumnElement[bool]:
    """The subject's own events, and each view or export of the log that held one of them."""
    conditions = [_named(session, name, getattr(wanted, name)) for name in _NAMES.values() if getattr(wanted, name)]
    if wanted.uid:
        conditions.append(AuditEvent.study_uid == wanted.uid)
    own = session.execute(_COMPARED.where(*conditions).order_by(AuditEvent.id)).all()
    numbers = [event.id for event in own] + _readings_of(session, own)
    # Written into the statement, as a long trail has more numbers than a statement may have parameters.
    return AuditEvent.id.in_(bindparam("trail", numbers, expanding=True, literal_execute=True))


def _named(session: Session, name: str, value: str) -> ColumnElement[bool]:
    """A study that was corrected is part of the trail of both identities, from its first event to its last."""
    named = getattr(AuditEvent, name) == value
    of_studies = AuditEvent.study_uid.in_(select(AuditEvent.study_uid).where(named))
    found = AuditEvent.id.in_(union(select(AuditEvent.id).where(named), select(AuditEvent.id).where(of_studies)))
    return and_(found, _not_of_strangers(session, named, found))


def _not_of_strangers(session: Session, named: ColumnElement[bool], found: ColumnElement[bool]) -> ColumnElement[bool]:
    """Other patients may have come under the same study UID. Only a correction joins their trails."""
    rows = session.execute(
        select(AuditEvent.action, AuditEvent.study_uid, AuditEvent.detail).where(found).order_by(AuditEvent.id)
    ).all()
    shared_uids = {row.study_uid for row in rows if row.action == Action.CONFLICT}
    if not shared_uids:
        return true()
    patient_ids = set(session.scalars(select(AuditEvent.patient_id).where(named, AuditEvent.patient_id.is_not(None))))
    corrections = [facts_of(row.detail) for row in rows if row.action == Action.CORRECT]
    for facts in [*corrections, *reversed(corrections)]:  # Onward from this identity, and back from it.
        pair = {facts.get(side, {}).get("patient_id") for side in ("was", "now")} - {None}
        if pair & patient_ids:
            patient_ids |= pair
    is_own = or_(AuditEvent.patient_id.is_(None), AuditEvent.patient_id.in_(patient_ids))
    return or_(is_own, func.coalesce(AuditEvent.study_uid, "").not_in(shared_uids))


def _readings_of(session: Session, own: Sequence[Compared]) -> list[int]:
    """Such an event names only what was asked for, which may be another of the subject's names, or nobody."""
    if not own:
        return []
    readings = select(AuditEvent.id, AuditEvent.action, AuditEvent.detail).where(
        AuditEvent.action.in_([Action.REPORT, Action.EXPORT]), AuditEvent.detail.contains(f'"{ReportName.TRAIL}"')
    )
    return [
        row.id
        for row in session.execute(readings)
        if row.id > own[0].id and _held_any(row.id, row.action, facts_of(row.detail), own)
    ]


def _held_any(number: int, action: str, facts: dict[str, Any], own: Sequence[Compared]) -> bool:
    """Ask of the subject's events what the reading asked of the log. A page has recorded which numbers it spanned."""
    terms = facts.get("terms")
    if facts.get("report") != ReportName.TRAIL or not isinstance(terms, dict):
        return False
    if action == Action.REPORT and "shown" not in facts and not terms.keys() & {*_NAMES, "study"}:
        return False  # A page of the whole log in release 0.2.0, which did not record that.
    shown = facts.get("shown", [1, number - 1])
    if not shown or shown[-1] < own[0].id or shown[0] > own[-1].id:
        return False
    held = [event for event in own if shown[0] <= event.id <= shown[-1]]
    for term, name in _NAMES.items():
        if term in terms:
            named = {
                event.id: event.study_uid for event in own if event.id < number and getattr(event, name) == terms[term]
            }
            study_uids = set(named.values()) - {None}
            held = [event for event in held if event.id in named or event.study_uid in study_uids]
    for term, name in [("study", "study_uid"), *zip(_EXACT, _EXACT, strict=True)]:
        if term in terms:
            held = [event for event in held if getattr(event, name) == terms[term]]
    period = Period.parse(facts.get("period", ""))
    return any(event.time and event.time in period for event in held)
