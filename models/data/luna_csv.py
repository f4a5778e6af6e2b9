"""CSV files of marks and scans, in LUNA16's columns, as people and spreadsheets save them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pulmonode.models.data.dataset import Labels
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.volume import Floats
from pulmonode.text_files import column_key, find_header, read_text, rows_below

UNSIZED_MM = 10.0  # LUNA16 writes -1 for a finding without a size, and scores it as this wide.
_COORDINATES = ("coordX", "coordY", "coordZ")


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
    decimal_comma: bool

    def text(self, column: str) -> str:
        return self.cells.get(column_key(column), "")

    def number(self, column: str) -> float:
        text = self.text(column).replace("\N{MINUS SIGN}", "-")
        try:
            value = float(text.replace(",", ".") if self.decimal_comma else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise DataError(f"{self.place}: {column} is {text!r}; write a plain number such as -12.5")
        return value


def read_rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    """The rows below the first line that names all the columns."""
    lines = read_lines(path)
    wanted = {column_key(column) for column in columns}
    header = find_header(lines, wanted.issubset)
    if not header:
        raise DataError(f"{path} needs a header line with the columns {', '.join(columns)}")
    if any(header.keys.count(key) > 1 for key in wanted):
        raise DataError(f"{path}, line {header.line_number}: a column is named twice")
    for line_number, cells in rows_below(header, lines, path, DataError):
        place = f"{path}, line {line_number}"
        if cells[0].startswith("#") or [column_key(cell) for cell in cells] == header.keys:
            continue
        if any(cells[len(header.keys) :]):
            raise DataError(f"{place} has more cells than the header; write decimals with a point")
        yield Row(place, dict(zip(header.keys, cells, strict=False)), decimal_comma=header.delimiter != ",")


def read_lines(path: Path) -> list[str]:
    return read_text(path, DataError).splitlines()


def read_list(path: Path) -> list[str]:
    """One series a line, each once. Blank lines, a header and lines that start with # are passed over."""
    names = (line.strip().strip(",;").strip('"') for line in read_lines(path))
    return list(dict.fromkeys(name for name in names if column_key(name) not in ("", "seriesuid") and name[0] != "#"))


def read_points(path: Path, value: str) -> dict[str, Floats]:
    """Rows of (x, y, z, value) for each series."""
    points = defaultdict(list)
    for row in read_rows(path, ("seriesuid", *_COORDINATES, value)):
        if not row.text("seriesuid"):
            raise DataError(f"{row.place}: seriesuid is empty")
        points[row.text("seriesuid")].append([row.number(column) for column in (*_COORDINATES, value)])
    return {series: np.array(rows) for series, rows in points.items()}


class Reference:
    """The nodules and excluded findings of each series. A series without rows has none."""

    def __init__(self, nodules: Path, excluded: Path | None) -> None:
        self.nodules = read_points(nodules, "diameter_mm")
        self.excluded = read_points(excluded, "diameter_mm") if excluded else {}
        if any((rows[:, 3] <= 0).any() for rows in self.nodules.values()):
            raise DataError(f"{nodules}: every nodule needs a diameter_mm above 0")
        for rows in self.excluded.values():
            rows[rows[:, 3] < 0, 3] = UNSIZED_MM

    def __getitem__(self, series: str) -> Labels:
        none = np.empty((0, 4))
        return Labels(self.nodules.get(series, none), self.excluded.get(series, none))
