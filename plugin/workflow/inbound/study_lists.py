"""A file that lists studies to fetch: plain accession numbers, or a table with a named column."""

import re
from pathlib import Path

from pulmonode.plugin.config.errors import UserError
from pulmonode.text_files import DELIMITERS, Header, column_key, find_header, read_text, rows_below, unwrapped

# The most exact column of a table is used.
_COLUMNS = {
    "StudyInstanceUID": {"studyinstanceuid", "studyuid"},
    "AccessionNumber": {"accessionnumber", "accessionnumbers", "accession", "accessions", "accessionno", "acc"},
    "PatientID": {"patientid", "mrn"},
}


def read_criteria(path: Path) -> list[dict[str, str]]:
    """One set of C-FIND keys for each entry, each once."""
    lines = ["" if line.lstrip().startswith("#") else line for line in read_text(path, UserError).splitlines()]
    header = find_header(lines, lambda keys: _best_column(keys) is not None)
    is_plain_list = header is None
    header = header or Header([], max(DELIMITERS, key="".join(lines).count), line_number=0)
    keyword, column = _best_column(header.keys) or ("AccessionNumber", 0)
    values = []
    for line_number, row in rows_below(header, lines, path, UserError):
        cells = [unwrapped(cell) for cell in row]
        place = f"{path}, line {line_number}"
        if not any(cells):
            continue
        if is_plain_list and (any(cells[1:]) or re.search(f"[{DELIMITERS}]", cells[0])):
            raise UserError(f"{place}: give one accession number a line, or a header that names the column")
        value = cells[column] if column < len(cells) else ""
        if column_key(value) in _COLUMNS[keyword]:
            continue
        if not value or not value.isprintable() or re.search(r"[*?\\]|^\d[.,]\d+E\+\d+$", value):
            raise UserError(f"{place}: {value!r} is no {keyword}; is it empty, a pattern or a rounded number?")
        values.append(value)
    if not values:
        raise UserError(f"{path} lists nothing")
    return [{keyword: value} for value in dict.fromkeys(values)]


def _best_column(keys: list[str]) -> tuple[str, int] | None:
    """Its DICOM keyword and its index."""
    for keyword, names in _COLUMNS.items():
        for column, key in enumerate(keys):
            if key in names:
                return keyword, column
    return None
