"""A file that lists studies to fetch: plain accession numbers, or a table with a named column."""

import csv
import re
from pathlib import Path

from pulmonode.plugin.config.errors import UserError

# The most exact column of a table is used.
_COLUMNS = {
    "StudyInstanceUID": {"studyinstanceuid", "studyuid"},
    "AccessionNumber": {"accessionnumber", "accessionnumbers", "accession", "accessions", "accessionno", "acc"},
    "PatientID": {"patientid", "mrn"},
}
_DELIMITERS = ",;\t|"


def read_criteria(path: Path) -> list[dict[str, str]]:
    """One set of C-FIND keys for each entry, each once."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    lines = ["" if line.lstrip().startswith("#") else line for line in lines]
    keyword, column, delimiter, start = _layout(lines)
    values = []
    reader = csv.reader((f"{line}\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells, number = list(map(_unwrapped, row)), start + reader.line_num
        if not any(cells):
            continue
        if not start and (any(cells[1:]) or re.search(f"[{_DELIMITERS}]", cells[0])):
            raise UserError(
                f"{path}, line {number}: give one accession number a line, or a header that names the column"
            )
        value = cells[column] if column < len(cells) else ""
        if _key(value) in _COLUMNS[keyword]:
            continue
        if not value or not value.isprintable() or re.search(r"[*?\\]|^\d[.,]\d+E\+\d+$", value):
            raise UserError(
                f"{path}, line {number}: {value!r} is no {keyword}; is it empty, a pattern or a rounded number?"
            )
        values.append(value)
    if not values:
        raise UserError(f"{path} lists nothing")
    return [{keyword: value} for value in dict.fromkeys(values)]


def _layout(lines: list[str]) -> tuple[str, int, str, int]:
    """The keyword, its column, the delimiter, and how many lines come before the entries."""
    for above, line in enumerate(lines, 1):
        delimiter = max(_DELIMITERS, key=line.count)
        keys = [_key(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])]
        for keyword, names in _COLUMNS.items():
            if columns := [column for column, key in enumerate(keys) if key in names]:
                return keyword, columns[0], delimiter, above
    return "AccessionNumber", 0, max(_DELIMITERS, key="".join(lines).count), 0


def _unwrapped(cell: str) -> str:
    """Spreadsheets keep leading zeros by writing '007 or ="007"."""
    return re.sub(r'^="(.*)"$', r"\1", cell.strip()).removeprefix("'")


def _key(cell: str) -> str:
    return "".join(filter(str.isalnum, cell.lower()))
