"""What a result records of its source's header."""

import re

from pydicom import Dataset

from pulmonode.dicom_node.identity import identity
from pulmonode.dicom_node.series.files import text
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.schema.findings import Provenance


def provenance_of(header: Dataset, source: str | None = None) -> Provenance:
    """The patient and study are those that the result's DICOM objects name."""
    clean = identity(header)
    return Provenance(
        study_uid=text(header, "StudyInstanceUID"),
        series_uid=text(header, "SeriesInstanceUID"),
        series_number=_whole_number(header, "SeriesNumber"),
        patient_id=text(clean, "PatientID") or None,
        accession_number=text(clean, "AccessionNumber") or None,
        study_date=text(clean, "StudyDate") or None,
        source=source,
    )


def image_number_of(header: Dataset) -> int | None:
    return _whole_number(header, "InstanceNumber")


def frame_number_of(frame: Frame) -> int | None:
    """None in an image of one frame."""
    return frame.index + 1 if "PerFrameFunctionalGroupsSequence" in frame.image.header else None


def descriptions_of(header: Dataset) -> list[str]:
    """What the exam was called, which tells screening from other CT."""
    return [text(header, keyword) for keyword in ("StudyDescription", "ProtocolName", "SeriesDescription")]


def _whole_number(header: Dataset, keyword: str) -> int | None:
    match = re.fullmatch(r"([+-]?[0-9]{1,12})(\.0*)?", text(header, keyword))
    return int(match[1]) if match else None
