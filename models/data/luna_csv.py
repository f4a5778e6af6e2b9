"""CSV files of marks and scans, in LUNA16's columns, as people and spreadsheets save them."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pulmonode.models.data.dataset import Labels
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.volume import Floats

UNSIZED_MM = 10.0  # LUNA16 writes -1 for a finding without a size, and scores it as this wide.
_COORDINATES = ("coordX", "coordY", "coordZ")


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
    decimal_comma: bool

    def text(self, column: str) -> str:
        return self.cells.get(_key(column), "")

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
    wanted = {_key(column) for column in columns}
    for start, line in enumerate(lines):
        for delimiter in ",;\t":
            header = [_key(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if wanted <= set(header):
                if any(header.count(key) > 1 for key in wanted):
                    raise DataError(f"{path}, line {start + 1}: a column is named twice")
                yield from _rows(path, lines, start, header, delimiter)
                return
    raise DataError(f"{path} needs a header line with the columns {', '.join(columns)}")


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error


def read_list(path: Path) -> list[str]:
    """One series a line, each once. Blank lines, a header and lines that start with # are passed over."""
    names = (line.strip().strip(",;").strip('"') for line in read_lines(path))
    return list(dict.fromkeys(name for name in names if _key(name) not in ("", "seriesuid") and name[0] != "#"))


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


def _rows(path: Path, lines: list[str], start: int, header: list[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        place = f"{path}, line {start + 1 + reader.line_num}"
        if not any(cells) or cells[0].startswith("#") or [_key(cell) for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise DataError(f"{place} has more cells than the header; write decimals with a point")
        yield Row(place, dict(zip(header, cells, strict=False)), decimal_comma=delimiter != ",")


def _key(column: str) -> str:
    return "".join(filter(str.isalnum, column.lower()))
