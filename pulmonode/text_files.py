"""Text and CSV files, as editors and spreadsheets save them. A caller names the `error` that its users know."""

import codecs
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

DELIMITERS = ",;\t|"
_FORMULA_STARTS = frozenset("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")


@dataclass(frozen=True)
class Header:
    """`keys` are the columns' names as `column_key` gives them. `line_number` counts from 1."""

    keys: list[str]
    delimiter: str
    line_number: int


def decode(data: bytes, name: object, error: type[Exception]) -> str:
    """UTF-8, or UTF-16 with its byte order mark, which Excel's "Unicode text" and PowerShell write."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as cause:
        raise error(f"{name} is not UTF-8 text: save it as UTF-8") from cause


def read_text(path: Path, error: type[Exception]) -> str:
    return decode(path.read_bytes(), path, error)


def column_key(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return "".join(filter(str.isalnum, name.lower()))


def find_header(lines: Sequence[str], is_header: Callable[[list[str]], bool]) -> Header | None:
    """The first line whose keys satisfy `is_header` under some delimiter. Titles may stand above it."""
    for line_number, line in enumerate(lines, 1):
        if len(line) > csv.field_size_limit():
            continue
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            keys = [column_key(cell) for cell in cells]
            if is_header(keys):
                return Header(keys, delimiter, line_number)
    return None


def rows_below(
    header: Header, lines: Sequence[str], name: object, error: type[Exception]
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty: its line number, and its cells without the spaces around them."""
    below = (f"{line}\n" for line in lines[header.line_number :])
    reader = csv.reader(below, delimiter=header.delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not cells[0].startswith("```"):  # A table that was pasted from a chat has a fence.
                yield header.line_number + reader.line_num, cells
    except csv.Error as cause:
        raise error(f"{name}, line {header.line_number + reader.line_num} is not CSV: is a quote left open?") from cause


def inert(cell: str) -> str:
    """A spreadsheet would run text that starts like a formula. After an apostrophe it stays text."""
    return f"'{cell}" if cell[:1] in _FORMULA_STARTS or cell.lstrip()[:1] in _FORMULA_STARTS else cell


def unwrapped(cell: str) -> str:
    """Spreadsheets keep text as it is by writing '007 or ="007"."""
    return re.sub(r'^="(.*)"$', r"\1", cell).removeprefix("'")
