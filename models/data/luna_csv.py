"""CSV files of marks and scans, in LUNA16's columns, as people and spreadsheets save them."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pulmonode.models.data.dataset import Labels
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.volume import Floats
from pulmonode.text_files import column_key, find_header, read_text, rows_below, unwrapped

UNSIZED_MM = 10.0  # LUNA16 writes -1 for a finding without a size, and scores it as this wide.
_COORDINATES = ("coordX", "coordY", "coordZ")
_ALSO_CALLED = {
    "seriesuid": ("seriesinstanceuid",),
    "probability": ("score",),
    "diametermm": ("diameter", "meandiametermm"),
    "coordx": ("coordxmm", "xmm"),
    "coordy": ("coordymm", "ymm"),
    "coordz": ("coordzmm", "zmm"),
}
"""By the keys of `column_key`. Our own tables have a score and a mean diameter."""
_UNITS = {"", "mm"}
_SUMMARIES = {"total", "totals", "sum", "mean", "average"}


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
    decimal_comma: bool

    def text(self, column: str) -> str:
        return self.cells.get(column_key(column), "")

    def number(self, column: str) -> float:
        text = self.text(column)
        try:
            value = float(_plain_number(text, self.decimal_comma))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise DataError(f"{self.place}: {column} is {text!r}; write a plain number such as -12.5")
        return value


def _plain_number(written: str, decimal_comma: bool) -> str:
    """Without its unit and thousands separators, and with a decimal point, wherever that has one meaning."""
    text = unicodedata.normalize("NFKC", written).replace("\N{MINUS SIGN}", "-").removesuffix("mm").strip()
    if grouped := re.fullmatch(r"([-+]?\d{1,3})([,. '])(\d{3}(?!\2)[.,]\d+)", text):
        return grouped[1] + grouped[3].replace(",", ".")
    may_be_thousands = not decimal_comma and re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text)
    return text if may_be_thousands else text.replace(",", ".")


def read_rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    """The rows below the first line that names all the columns."""
    lines = read_lines(path)
    wanted = {column_key(column) for column in columns}
    header = find_header(lines, lambda keys: wanted.issubset(_by_usual_names(keys)))
    if not header:
        raise DataError(f"{path} needs a header line with the columns {', '.join(columns)}")
    keys = _by_usual_names(header.keys)
    if any(keys.count(key) > 1 for key in wanted):
        raise DataError(f"{path}, line {header.line_number}: a column is named twice")
    for line_number, cells in rows_below(header, lines, path, DataError):
        place = f"{path}, line {line_number}"
        if cells[0].startswith("#") or [column_key(cell) for cell in cells] == header.keys:
            continue
        is_units = {column_key(cell) for cell in cells} <= _UNITS
        if is_units or column_key(cells[0]) in _SUMMARIES:
            continue
        if any(cells[len(header.keys) :]):
            raise DataError(f"{place} has more cells than the header; write decimals with a point")
        yield Row(place, dict(zip(keys, map(unwrapped, cells), strict=False)), decimal_comma=header.delimiter != ",")


def _by_usual_names(keys: list[str]) -> list[str]:
    keys = list(keys)
    for usual, others in _ALSO_CALLED.items():
        for other in others:
            if usual not in keys and other in keys:
                keys[keys.index(other)] = usual
    return keys


def read_lines(path: Path) -> list[str]:
    return read_text(path, DataError).splitlines()


def read_list(path: Path) -> list[str]:
    """One series a line, or a table with a seriesuid column. Of a series.csv, those that were analysed."""
    lines = read_lines(path)
    if find_header(lines, lambda keys: "seriesuid" in _by_usual_names(keys)):
        rows = read_rows(path, ["seriesuid"])
        names = [row.text("seriesuid") for row in rows if row.text("status") in ("", "analyzed")]
    else:
        names = [unwrapped(line.strip().strip(",;")).strip('"') for line in lines]
    return list(dict.fromkeys(name for name in names if name and name[0] != "#"))


def read_points(path: Path, value: str) -> dict[str, Floats]:
    """Rows of (x, y, z, value) for each series. A row that holds only the series says that it has none."""
    points: dict[str, list[list[float]]] = {}
    for row in read_rows(path, ("seriesuid", *_COORDINATES, value)):
        if not row.text("seriesuid"):
            raise DataError(f"{row.place}: seriesuid is empty")
        rows = points.setdefault(row.text("seriesuid"), [])
        if any(row.text(column) for column in (*_COORDINATES, value)):
            rows.append([row.number(column) for column in (*_COORDINATES, value)])
    return {series: np.reshape(rows, (-1, 4)) for series, rows in points.items()}


class Reference:
    """The nodules and excluded findings of each series. A series without rows has none."""

    def __init__(self, nodules: Path, excluded: Path | None) -> None:
        self.nodules = read_points(nodules, "diameter_mm")
        self.excluded = self.read_excluded(excluded) if excluded else {}
        if any((rows[:, 3] <= 0).any() for rows in self.nodules.values()):
            raise DataError(f"{nodules}: every nodule needs a diameter_mm above 0")

    @staticmethod
    def read_excluded(path: Path) -> dict[str, Floats]:
        excluded = read_points(path, "diameter_mm")
        for rows in excluded.values():
            rows[rows[:, 3] < 0, 3] = UNSIZED_MM
        return excluded

    def __getitem__(self, series: str) -> Labels:
        none = np.empty((0, 4))
        return Labels(self.nodules.get(series, none), self.excluded.get(series, none))
