"""Stream a report as CSV, XLSX, JSON or a page that needs no other file."""

import csv
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from pulmonode.plugin.config.choices import Format
from pulmonode.plugin.reports.shapes import TabularReport
from pulmonode.plugin.reports.templating import STATIC, environment
from pulmonode.schema import DISCLAIMER
from pulmonode.text_files import inert

MEDIA_TYPES = {
    Format.CSV: "text/csv",
    Format.JSON: "application/json",
    Format.HTML: "text/html",
    Format.XLSX: "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_PIECES_AT_ONCE = 500


def render(report: TabularReport, form: Format) -> Iterator[bytes]:
    if form is Format.XLSX:
        from pulmonode.plugin.reports.workbook import chunks_of  # openpyxl is slow to import.

        yield from chunks_of(report)
        return
    pieces = iter({Format.CSV: _csv, Format.JSON: _json, Format.HTML: _html}[form](report))
    while batch := list(islice(pieces, _PIECES_AT_ONCE)):
        yield "".join(batch).encode()


def utc(moment: datetime) -> str:
    return f"{moment.isoformat(timespec='microseconds')}Z"


class _Echo:
    def write(self, line: str) -> str:
        return line


def _csv(report: TabularReport) -> Iterator[str]:
    """Several tables follow the period and the figures, each under its title."""
    line = csv.writer(_Echo()).writerow
    yield "\ufeff"  # Without it, Excel does not read the file as UTF-8.
    has_several = len(report.tables) > 1
    if has_several:
        yield from (line(map(_cell, row)) for row in report.summary)
    for table in report.tables:
        if has_several:
            yield line([]) + line([table.title])
        yield line(table.columns)
        for row in table.rows:
            yield line(map(_cell, row))


def _cell(cell: Any) -> Any:
    if isinstance(cell, str):
        return inert(cell)
    return utc(cell) if isinstance(cell, datetime) else cell


def _json(report: TabularReport) -> Iterator[str]:
    encode = json.JSONEncoder(default=utc).encode
    head = {"title": report.title, "scope": report.scope, "made_at": report.made_at, "notice": DISCLAIMER}
    yield encode(head | {"figures": report.figures}).removesuffix("}")
    for table in report.tables:
        yield f",\n{encode(table.name)}: ["
        for number, row in enumerate(table.rows):
            yield (",\n" if number else "\n") + encode(dict(zip(table.columns, row, strict=True)))
        yield "]"
    yield "}\n"


def _html(report: TabularReport) -> Iterable[str]:
    style = "".join((STATIC / name).read_text() for name in ("base.css", "report.css"))
    return environment().get_template("printable.html").generate(report=report, style=style)
