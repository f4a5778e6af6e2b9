"""Everything that happened to a patient, an accession number or a study, or the whole log of a period."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import func, select

from pulmonode.dicom_node.identity import spoken_name
from pulmonode.plugin.audit.search import Conditions, Event, Filter, conditions_for, stream_where
from pulmonode.plugin.config.choices import Format
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import AuditEvent
from pulmonode.plugin.reports import wording
from pulmonode.plugin.reports.shapes import Calendar, Table, TabularReport

MAX_XLSX_EVENTS = 100_000
_OUTCOMES = ("success", "failure")


def trail(database: Database, wanted: Filter, form: Format) -> TabularReport:
    """A page tells the events in words. The other formats have the rows as they were hashed, and CSV nothing else."""
    day = func.date(AuditEvent.time)
    with database.read() as session:
        conditions = conditions_for(session, wanted)
        counts = select(day, AuditEvent.outcome, func.count()).where(*conditions)
        rows = session.execute(counts.group_by(day, AuditEvent.outcome)).all()
    if form is Format.XLSX and sum(row[2] for row in rows) > MAX_XLSX_EVENTS:
        raise UserError(f"XLSX takes at most {MAX_XLSX_EVENTS:,} events: narrow the filter, or take CSV or JSON")
    rows = [row for row in rows if row[0] and row.outcome in _OUTCOMES]  # Others have been tampered with.
    chart = Calendar(row[0] for row in rows).counts("Events", rows, _OUTCOMES)
    scope = ", ".join([*(f"{name} {value}" for name, value in wanted.terms.items()), str(wanted.period)])

    opening = [disclosures(database, conditions)] if wanted.has_subject and form is not Format.CSV else []
    if form is Format.HTML:
        columns = ["event", "time", "patient", "accession_number", "by", "what_happened"]
        told = Table("events", "Events", columns, map(_told, stream_where(database, conditions)))
        return TabularReport("Audit trail", scope, {}, [] if opening else [chart], [*opening, told])
    exact = Table("events", "Events", Event._fields, stream_where(database, conditions))
    return TabularReport("Audit trail", scope, {}, [chart], [exact, *opening])


def disclosures(database: Database, conditions: Conditions) -> Table:
    times: dict[wording.Disclosure, list[datetime | None]] = {}
    for event in stream_where(database, conditions):
        if disclosure := wording.disclosure_in(event):
            times.setdefault(disclosure, []).append(event.time)
    in_order = sorted(times, key=lambda disclosure: disclosure.who)
    rows = [
        [*disclosure, len(times[disclosure]), times[disclosure][0], times[disclosure][-1]] for disclosure in in_order
    ]
    return Table("disclosures", "Who saw or received what", ["who", "address", "what", "times", "first", "last"], rows)


def _told(event: Event) -> list[object]:
    patient = _joined([event.patient_id, event.patient_name and spoken_name(event.patient_name)])
    by = _joined([wording.actor_of(event), event.address])
    return [event.id, event.time, patient, event.accession_number or "", by, wording.sentence_for(event)]


def _joined(parts: Iterable[str | None]) -> str:
    return " · ".join(filter(None, parts))
