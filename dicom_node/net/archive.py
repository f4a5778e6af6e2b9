"""What we ask of a PACS, whether it speaks DIMSE or DICOMweb."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from pydicom import Dataset

from pulmonode.dicom_node.net.association import BusyError
from pulmonode.dicom_node.net.find_ranges import Keys, halves
from pulmonode.dicom_node.net.incoming import Staging
from pulmonode.dicom_node.net.storage_scp import Sink
from pulmonode.dicom_node.series.files import CT_CLASSES, text

_MAX_NARROWER_QUERIES = 5000
_STUDY_KEYS = {
    "uid": "StudyInstanceUID",
    "patient_id": "PatientID",
    "patient_name": "PatientName",
    "accession_number": "AccessionNumber",
    "date": "StudyDate",
    "description": "StudyDescription",
    "modalities": "ModalitiesInStudy",
    "time": "StudyTime",
    "issuer": "IssuerOfPatientID",
    "birth_date": "PatientBirthDate",
    "instances": "NumberOfStudyRelatedInstances",
}
_EXACT_KEYS = ("StudyInstanceUID", "PatientID", "AccessionNumber")


@dataclass(frozen=True)
class FoundStudy:
    uid: str
    patient_id: str
    patient_name: str
    accession_number: str
    date: str
    description: str
    modalities: str
    instances: str
    time: str = ""
    issuer: str = ""
    birth_date: str = ""


class FoundStudies(NamedTuple):
    """`complete` is false if the archive cut its answer short, and narrower queries could not make up for that."""

    studies: list[FoundStudy]
    complete: bool


@dataclass(frozen=True)
class ListedSeries:
    """A CT series' images, without the dose pages filed among them.

    If the archive cut the list short, `sop_uids` has only some, and `size` is the archive's count if it gives one.
    """

    uid: str
    sop_uids: set[str]
    size: int | None


class ListedStudy(NamedTuple):
    series: list[ListedSeries]
    complete: bool


class Matches(NamedTuple):
    datasets: list[Dataset]
    complete: bool


Find = Callable[[str, Keys], Matches]
"""One query, at the level STUDY, SERIES or IMAGE. A key without a value is only to be returned."""


class Archive(Protocol):
    """Each method raises `PeerError` if the archive fails."""

    def echo(self) -> None: ...

    def queries(self) -> AbstractContextManager[Find]: ...

    def retrieve(self, study_uid: str, series_uid: str | None, sink: Sink, staging: Staging) -> str | None:
        """Ask for a series, or the whole study. Returns its complaint; only what arrived says if it worked."""


def find_studies(archive: Archive, criteria: list[Keys]) -> Iterator[FoundStudies]:
    """The CT studies that match each set of keys, over one connection."""
    with archive.queries() as find:
        for keys in criteria:
            answer = _find_all_studies(find, keys)
            studies = {study.uid: study for match in answer.datasets if (study := _ct_study(match, keys))}
            yield FoundStudies(list(studies.values()), answer.complete)


def same_but_for_charset(wanted: str, answered: str) -> bool:
    """An archive that answers in a character set of its own drops the letters that it lacks, or writes ? for them."""
    if wanted.isascii():
        return answered == wanted
    plain_wanted, plain_answered = (re.sub(r"[^ -~]|\?", "", written) for written in (wanted, answered))
    return plain_answered == plain_wanted and set(answered) <= {*wanted, "?"}


def count_ct_instances(archive: Archive, study_uids: Iterable[str]) -> dict[str, int]:
    """For an archive that gives no count at study level: by its counts at series level, or else by its images."""
    counts = {}
    with archive.queries() as find:
        for study_uid in study_uids:
            counts[study_uid] = sum(
                _count_of(series) or len(_list_images(find, study_uid, series).sop_uids)
                for series in _find_ct_series(find, study_uid).datasets
            )
    return counts


def list_ct_instances(archive: Archive, study_uid: str) -> ListedStudy:
    with archive.queries() as find:
        answer = _find_ct_series(find, study_uid)
        listed = [_list_images(find, study_uid, series) for series in answer.datasets]
    return ListedStudy([series for series in listed if series.size != 0], answer.complete)


def _find_all_studies(find: Find, keys: Keys) -> Matches:
    """Where the archive cuts an answer short, or refuses it as too long, ask again for each half of the period."""
    matches: list[Dataset] = []
    complete = True
    to_ask = [dict.fromkeys(_STUDY_KEYS.values(), "") | {"ModalitiesInStudy": "CT"} | keys]
    for _ in range(_MAX_NARROWER_QUERIES):
        asked = to_ask.pop()
        try:
            answer = find("STUDY", asked)
        except BusyError:
            if not halves(asked, []):
                raise
            answer = Matches([], complete=False)
        matches += answer.datasets
        if not answer.complete:
            narrower = halves(asked, answer.datasets)
            to_ask += narrower
            complete = complete and bool(narrower)
        if not to_ask:
            return Matches(matches, complete)
    return Matches(matches, complete=False)


def _ct_study(match: Dataset, keys: Keys) -> FoundStudy | None:
    """An archive may ignore a key or match loosely, and an identifier may hold a wildcard."""
    exact = {keyword: keys[keyword] for keyword in _EXACT_KEYS if keyword in keys}
    if not all(same_but_for_charset(wanted, text(match, keyword)) for keyword, wanted in exact.items()):
        return None
    study = FoundStudy(**{name: exact.get(keyword) or text(match, keyword) for name, keyword in _STUDY_KEYS.items()})
    return study if study.uid and (not study.modalities or "CT" in study.modalities.split("\\")) else None


def _find_ct_series(find: Find, study_uid: str) -> Matches:
    keys = {
        "StudyInstanceUID": study_uid,
        "SeriesInstanceUID": "",
        "Modality": "CT",
        "NumberOfSeriesRelatedInstances": "",
    }
    answer = find("SERIES", keys)
    ct = [
        match for match in answer.datasets if text(match, "Modality") in ("CT", "") and text(match, "SeriesInstanceUID")
    ]
    return Matches(ct, answer.complete)


def _list_images(find: Find, study_uid: str, series: Dataset) -> ListedSeries:
    series_uid = text(series, "SeriesInstanceUID")
    keys = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid, "SOPInstanceUID": "", "SOPClassUID": ""}
    answer = find("IMAGE", keys)
    images = [match for match in answer.datasets if text(match, "SOPClassUID") in (*CT_CLASSES, "")]
    sop_uids = {text(image, "SOPInstanceUID") for image in images}
    if answer.complete or not images:
        return ListedSeries(series_uid, sop_uids, len(sop_uids))
    count = _count_of(series)
    others = len(answer.datasets) - len(images)
    return ListedSeries(series_uid, sop_uids, count - others if count > len(answer.datasets) else None)


def _count_of(series: Dataset) -> int:
    written = text(series, "NumberOfSeriesRelatedInstances")
    return int(written) if written.isdecimal() else 0
