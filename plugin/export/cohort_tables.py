"""series.csv and nodules.csv. Their columns are the fields of findings.json, with a dot between nested names."""

import csv
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, TextIO, get_args, get_origin, get_type_hints

from pulmonode.schema.findings import Finding, Findings, Provenance
from pulmonode.text_files import inert

SERIES_TABLE = "series.csv"
NODULES_TABLE = "nodules.csv"
_FOLDER = "result_folder"
_LUNA_COORDINATES = ("coordX", "coordY", "coordZ")
_LEFT_OUT = ("schema_version", "review")


def _columns_of(record: type) -> list[str]:
    columns = []
    for name, hint in get_type_hints(record).items():
        choices = () if get_origin(hint) in (list, tuple, dict) else (hint, *get_args(hint))
        nested = next((choice for choice in choices if isinstance(choice, type) and is_dataclass(choice)), None)
        if name not in _LEFT_OUT:
            columns += [f"{name}.{inner}" for inner in _columns_of(nested)] if nested else [name]
    return columns


_SERIES_COLUMNS = _columns_of(Findings)
_PROVENANCE_COLUMNS = [field.name for field in fields(Provenance)]
_NODULE_COLUMNS = _columns_of(Finding)


@dataclass(frozen=True)
class CohortTables:
    series: TextIO
    nodules: TextIO

    def add(self, findings: Findings, folder: str | None) -> None:
        """The rows are on disk when this returns."""
        values = findings.to_dict()
        nodules = values["nodules"]
        values["nodules"] = None if findings.reason else len(nodules)
        _write_row(self.series, [folder, *_cells(values, _SERIES_COLUMNS)])
        provenance = [folder, *_cells(values, _PROVENANCE_COLUMNS)]
        for nodule in nodules:
            _write_row(self.nodules, [*provenance, *_cells(nodule, _NODULE_COLUMNS), *nodule["center_lps_mm"]])


@contextmanager
def open_tables(out: Path) -> Iterator[CohortTables]:
    with ExitStack() as files:
        # Without the byte order mark, Excel does not read the file as UTF-8.
        series, nodules = (
            files.enter_context((out / name).open("w", encoding="utf-8-sig", newline=""))
            for name in (SERIES_TABLE, NODULES_TABLE)
        )
        _write_row(series, [_FOLDER, *_SERIES_COLUMNS])
        _write_row(nodules, [_FOLDER, *_PROVENANCE_COLUMNS, *_NODULE_COLUMNS, *_LUNA_COORDINATES])
        yield CohortTables(series, nodules)


def _cells(values: dict[str, Any], columns: list[str]) -> Iterator[object]:
    for column in columns:
        found: Any = values
        for name in column.split("."):
            found = found[name] if found else None
        if isinstance(found, list) and all(isinstance(item, str) for item in found):
            yield " | ".join(found)
        else:
            yield json.dumps(found) if isinstance(found, bool | list | dict) else found


def _write_row(file: TextIO, cells: list[Any]) -> None:
    csv.writer(file).writerow(inert(cell) if isinstance(cell, str) else cell for cell in cells)
    file.flush()
