"""The reports. Each is built as data, and rendered at the edge as CSV, XLSX, JSON or a page."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.audit.search import Filter
from pulmonode.plugin.config.choices import Format, ReportName
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.reports.formats import render
from pulmonode.plugin.reports.model_watch import model_watch
from pulmonode.plugin.reports.operations import operations
from pulmonode.plugin.reports.shapes import Table, TabularReport
from pulmonode.plugin.reports.trail import trail


def export(database: Database, name: ReportName, wanted: Filter, form: Format, who: dict[str, Any]) -> Iterator[bytes]:
    """The export is in the log before its first byte is handed over."""
    report = _build(database, name, wanted, form)
    with database.write() as session:
        audit.record(session, Action.EXPORT, wanted, **_asked(name, wanted), format=form, **who)
        for subject in report.subjects:
            audit.record(session, Action.LIST, subject, what=f"exported {name} report", **who)
    return render(report, form)


def for_screen(database: Database, name: ReportName, wanted: Filter, most: int, who: dict[str, Any]) -> TabularReport:
    """With at most so many rows in a table. The caller audits the patients that it names."""
    whole = _build(database, name, wanted, Format.HTML)
    report = replace(whole, tables=[_shortened(table, most) for table in whole.tables])
    shown = [row[0] for row in report.tables[-1].rows] if name is ReportName.TRAIL else []
    note_view(database, name, wanted, shown, who)
    return report


def note_view(
    database: Database, name: ReportName, wanted: Filter, shown: Collection[int], who: dict[str, Any]
) -> None:
    """The span of the events that were shown tells in which patients' trails this view belongs."""
    with database.write() as session:
        span = [min(shown), max(shown)] if shown else []
        audit.record(session, Action.REPORT, wanted, **_asked(name, wanted), shown=span, **who)


def _build(database: Database, name: ReportName, wanted: Filter, form: Format) -> TabularReport:
    if name is ReportName.TRAIL:
        return trail(database, wanted, form)
    if wanted.terms:
        raise UserError(f"the {name} report takes a period, but no {' or '.join(wanted.terms)}")
    database.close_past_days()
    with database.read() as session:
        return (operations if name is ReportName.OPERATIONS else model_watch)(session, wanted.period)


def _asked(name: ReportName, wanted: Filter) -> dict[str, Any]:
    return {"report": name, "period": str(wanted.period), "terms": wanted.terms}


def _shortened(table: Table, most: int) -> Table:
    in_order = reversed(list(table.rows)) if table.ends_with_newest else table.rows
    rows = list(islice(in_order, most + 1))
    which = "newest" if table.ends_with_newest else "first"
    note = f"The {which} {most} rows are shown. An export has them all." if len(rows) > most else ""
    return replace(table, rows=rows[:most], subjects=table.subjects[:most], note=note)
