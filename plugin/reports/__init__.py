"""The reports. Each is built as data, and rendered at the edge as CSV, JSON or a page."""

from collections.abc import Iterator
from typing import Any

from pulmonode.plugin import audit
from pulmonode.plugin.audit.search import Filter
from pulmonode.plugin.config.choices import Format, ReportName
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.reports.formats import render
from pulmonode.plugin.reports.model_watch import model_watch
from pulmonode.plugin.reports.operations import operations
from pulmonode.plugin.reports.shapes import TabularReport
from pulmonode.plugin.reports.trail import trail


def build(database: Database, name: ReportName, wanted: Filter) -> TabularReport:
    if name is ReportName.TRAIL:
        return trail(database, wanted)
    if wanted.terms:
        raise UserError(f"the {name} report takes a period, but no {' or '.join(wanted.terms)}")
    with database.read() as session:
        return (operations if name is ReportName.OPERATIONS else model_watch)(session, wanted.period)


def export(database: Database, name: ReportName, wanted: Filter, form: Format, who: dict[str, Any]) -> Iterator[bytes]:
    """The export is in the log before its first byte is handed over."""
    report = build(database, name, wanted)
    note(database, audit.Action.EXPORT, name, wanted, who | {"format": form})
    return render(report, form)


def note(database: Database, action: audit.Action, name: ReportName, wanted: Filter, who: dict[str, Any]) -> None:
    with database.write() as session:
        audit.record(session, action, wanted, report=name, period=str(wanted.period), terms=wanted.terms, **who)
