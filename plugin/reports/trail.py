"""Everything that happened to a patient, an accession number or a study, or the whole log of a period."""

from sqlalchemy import func, select

from pulmonode.plugin.audit.search import Event, Filter, stream
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import AuditEvent
from pulmonode.plugin.reports.shapes import Calendar, Table, TabularReport


def trail(database: Database, wanted: Filter) -> TabularReport:
    day = func.date(AuditEvent.time)
    counts = select(day, AuditEvent.outcome, func.count()).where(*wanted.conditions()).group_by(day, AuditEvent.outcome)
    with database.read() as session:
        rows = session.execute(counts).all()
    chart = Calendar(row[0] for row in rows).counts("Events", rows, ("success", "failure"))
    scope = ", ".join([*(f"{name} {value}" for name, value in wanted.terms.items()), str(wanted.period)])
    table = Table("events", "Events", Event._fields, stream(database, wanted))
    return TabularReport("Audit trail", scope, {}, [chart], [table])
