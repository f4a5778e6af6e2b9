"""A report as an XLSX workbook. Text is stored as text, so an ID keeps its zeros and a formula does not run."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from tempfile import TemporaryFile
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.utils import get_column_letter

from pulmonode.plugin.reports.shapes import TabularReport

_CHUNK_BYTES = 1 << 20
_COLUMN_WIDTH = 22


def chunks_of(report: TabularReport) -> Iterator[bytes]:
    workbook = Workbook(write_only=True)
    sheets = [(table.name, table.columns, table.rows) for table in report.tables]
    sheets.insert(0 if report.figures else len(sheets), ("summary", ["name", "value"], report.summary))
    for name, columns, rows in sheets:
        _add_sheet(workbook, name, columns, rows)
    with TemporaryFile() as file:
        workbook.save(file)
        file.seek(0)
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


def _add_sheet(workbook: Workbook, name: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    sheet = workbook.create_sheet(name)
    sheet.freeze_panes = "A2"
    for number in range(1, len(columns) + 1):
        sheet.column_dimensions[get_column_letter(number)].width = _COLUMN_WIDTH
    sheet.append(list(columns))
    for row in rows:
        sheet.append([_text_cell(sheet, value) if isinstance(value, str) else value for value in row])


def _text_cell(sheet: Any, text: str) -> Cell:
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", text))
    cell.data_type = "s"
    cell.number_format = "@"
    return cell
