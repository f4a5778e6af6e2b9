"""A report as an HL7 v2.5.1 ORU^R01 message. docs/hl7.md lists its fields."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum

from pydicom import Dataset

from pulmonode.dicom_node.series.files import text

_SERVICE = "LUNGNODULES^Lung nodule analysis^99PULMONODE"
_STUDY_UID = "113014^Study^DCM"
_REPORT = "18748-4^Diagnostic imaging study^LN"
_ESCAPES = str.maketrans(
    {"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\"}
    | dict.fromkeys(map(chr, [*range(0x20), 0x7F, 0x85, 0x2028, 0x2029]), " ")
)


class ResultStatus(Enum):
    """The codes of OBR-25 and OBX-11."""

    PRELIMINARY = "P", "P"
    FINAL = "F", "F"
    CORRECTED = "C", "C"
    WITHDRAWN = "C", "W"  # OBR-25 has no code for it: its X would cancel the order.


@dataclass(frozen=True)
class Parties:
    sending_application: str
    receiving_application: str
    facility: str


@dataclass(frozen=True)
class Report:
    """`header` has the patient and the study, as `identity` cleans them. The time is in UTC."""

    control_id: str
    header: Dataset
    status: ResultStatus
    issued_at: datetime
    reviewer: str | None
    text: str


def as_oru(report: Report, parties: Parties) -> bytes:
    segments = [_msh(report, parties), _pid(report.header), *_order(report), *_observations(report)]
    return "".join(f"{segment}\r" for segment in segments).encode(errors="replace")


def _msh(report: Report, parties: Parties) -> str:
    fields = {
        3: _escaped(parties.sending_application),
        4: _escaped(parties.facility),
        5: _escaped(parties.receiving_application),
        6: _escaped(parties.facility),
        7: _time(report.issued_at),
        9: "ORU^R01^ORU_R01",
        10: report.control_id,
        11: "P",
        12: "2.5.1",
        18: "UNICODE UTF-8",
    }
    return _segment("MSH|^~\\&", fields, first=3)


def _pid(header: Dataset) -> str:
    """DICOM has a name's prefix before its suffix, and HL7 after."""
    written = next(filter(None, text(header, "PatientName").split("=")), "")
    family, given, middle, prefix, suffix, *_ = [*written.split("^"), "", "", "", ""]
    fields = {
        1: "1",
        3: _components(text(header, "PatientID"), "", "", text(header, "IssuerOfPatientID"), "MR"),
        5: _components(family, given, middle, suffix, prefix) or "^^^^^^U",
        7: text(header, "PatientBirthDate"),
    }
    return _segment("PID", fields)


def _order(report: Report) -> list[str]:
    accession = _escaped(text(report.header, "AccessionNumber"))
    date = text(report.header, "StudyDate")
    request = {
        1: "1",
        3: accession,
        4: _SERVICE,
        7: date and date + text(report.header, "StudyTime")[:6],
        18: accession,
        22: _time(report.issued_at),
        24: "CT",
        25: report.status.value[0],
        32: _escaped(report.reviewer or ""),
    }
    return [_segment("ORC", {1: "RE", 3: accession}), _segment("OBR", request)]


def _observations(report: Report) -> list[str]:
    lines = [line for line in report.text.split("\n") if line.strip()]
    values = [("ST", _STUDY_UID, "", text(report.header, "StudyInstanceUID"))]
    values += [("TX", _REPORT, str(number), line) for number, line in enumerate(lines, 1)]
    return [
        _segment("OBX", {1: str(number), 2: kind, 3: code, 4: sub_id, 5: _escaped(value), 11: report.status.value[1]})
        for number, (kind, code, sub_id, value) in enumerate(values, 1)
    ]


def _segment(start: str, fields: dict[int, str], first: int = 1) -> str:
    return "|".join([start, *(fields.get(number, "") for number in range(first, max(fields) + 1))]).rstrip("|")


def _components(*values: str) -> str:
    return "^".join(map(_escaped, values)).rstrip("^")


def _escaped(value: str) -> str:
    """Control characters become spaces, as they end a segment or the MLLP block."""
    return value.translate(_ESCAPES)


def _time(utc: datetime) -> str:
    return f"{utc:%Y%m%d%H%M%S}+0000"
