"""Query and retrieve from a PACS, in the study root model."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from pydicom import Dataset
from pynetdicom import build_role, evt
from pynetdicom.association import Association

from pulmonode.dicom_node.net.association import BusyError, PeerError, RemoteAE, accepts, check
from pulmonode.dicom_node.net.find_ranges import Keys, halves
from pulmonode.dicom_node.net.incoming import Staging
from pulmonode.dicom_node.net.storage_scp import TRANSFER_SYNTAXES, Sink, take_objects
from pulmonode.dicom_node.series.files import CT_CLASSES, text

FIND, MOVE, GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
Method = Literal["move", "get"]
_RETRIEVE_S = 600
_UNKNOWN_DESTINATION = 0xA801
_CUT_SHORT = (0xFE00, 0xB001)  # Cancelled, though we cancel nothing; and the response limit was reached.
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


class _Answer(NamedTuple):
    matches: list[Dataset]
    complete: bool


def find_studies(link: RemoteAE, criteria: list[Keys]) -> Iterator[FoundStudies]:
    """The CT studies that match each set of keys, over one association."""
    with link.associate([FIND]) as association:
        for keys in criteria:
            answer = _find_all_studies(association, keys)
            studies = {study.uid: study for match in answer.matches if (study := _ct_study(match, keys))}
            yield FoundStudies(list(studies.values()), answer.complete)


def same_but_for_charset(wanted: str, answered: str) -> bool:
    """An archive that answers in a character set of its own drops the letters that it lacks, or writes ? for them."""
    if wanted.isascii():
        return answered == wanted
    plain_wanted, plain_answered = (re.sub(r"[^ -~]|\?", "", written) for written in (wanted, answered))
    return plain_answered == plain_wanted and set(answered) <= {*wanted, "?"}


def count_ct_instances(link: RemoteAE, study_uids: Iterable[str]) -> dict[str, int]:
    """For an archive that gives no count at study level: by its counts at series level, or else by its images."""
    counts = {}
    with link.associate([FIND]) as association:
        for study_uid in study_uids:
            counts[study_uid] = sum(
                _count_of(series) or len(_list_images(association, study_uid, series).sop_uids)
                for series in _find_ct_series(association, study_uid).matches
            )
    return counts


def list_ct_instances(link: RemoteAE, study_uid: str) -> ListedStudy:
    with link.associate([FIND]) as association:
        answer = _find_ct_series(association, study_uid)
        listed = [_list_images(association, study_uid, series) for series in answer.matches]
    return ListedStudy([series for series in listed if series.size != 0], answer.complete)


def retrieve(
    link: RemoteAE, method: Method, study_uid: str, series_uid: str | None, sink: Sink, staging: Staging
) -> str | None:
    """Ask for a series, or the whole study. Returns the archive's complaint; only what arrived says if it worked."""
    study = {"StudyInstanceUID": study_uid}
    asked = (
        _identifier("SERIES", study | {"SeriesInstanceUID": series_uid}) if series_uid else _identifier("STUDY", study)
    )
    if method == "move":
        with link.associate([MOVE], answer_s=_RETRIEVE_S) as association:
            answer = list(association.send_c_move(asked, link.calling, MOVE))[-1][0]
    else:
        kinds = [(sop_class, syntax) for sop_class in CT_CLASSES for syntax in TRANSFER_SYNTAXES]
        roles = [build_role(sop_class, scp_role=True) for sop_class in CT_CLASSES]
        handlers = {evt.EVT_ACCEPTED: partial(take_objects, sink, staging)}
        with link.associate([GET], kinds, roles, handlers, _RETRIEVE_S) as association:
            try:
                if not accepts(association, GET):
                    return "the PACS does not accept C-GET"
                answer = list(association.send_c_get(asked, GET))[-1][0]
            finally:
                sink.ended(id(association), released=association.is_established)
    if answer.get("Status") == _UNKNOWN_DESTINATION:
        return f"the PACS does not know {link.calling} as a move destination"
    try:
        check(answer, f"C-{method.upper()}")
    except PeerError as error:
        return str(error)
    return None


def _find_all_studies(association: Association, keys: Keys) -> _Answer:
    """Where the archive cuts an answer short, or refuses it as too long, ask again for each half of the period."""
    matches: list[Dataset] = []
    complete = True
    to_ask = [dict.fromkeys(_STUDY_KEYS.values(), "") | {"ModalitiesInStudy": "CT"} | keys]
    for _ in range(_MAX_NARROWER_QUERIES):
        asked = to_ask.pop()
        try:
            answer = _find(association, "STUDY", asked)
        except BusyError:
            if not halves(asked, []):
                raise
            answer = _Answer([], complete=False)
        matches += answer.matches
        if not answer.complete:
            narrower = halves(asked, answer.matches)
            to_ask += narrower
            complete = complete and bool(narrower)
        if not to_ask:
            return _Answer(matches, complete)
    return _Answer(matches, complete=False)


def _ct_study(match: Dataset, keys: Keys) -> FoundStudy | None:
    """An archive may ignore a key or match loosely, and an identifier may hold a wildcard."""
    exact = {keyword: keys[keyword] for keyword in _EXACT_KEYS if keyword in keys}
    if not all(same_but_for_charset(wanted, text(match, keyword)) for keyword, wanted in exact.items()):
        return None
    study = FoundStudy(**{name: exact.get(keyword) or text(match, keyword) for name, keyword in _STUDY_KEYS.items()})
    return study if study.uid and (not study.modalities or "CT" in study.modalities.split("\\")) else None


def _find_ct_series(association: Association, study_uid: str) -> _Answer:
    keys = {
        "StudyInstanceUID": study_uid,
        "SeriesInstanceUID": "",
        "Modality": "CT",
        "NumberOfSeriesRelatedInstances": "",
    }
    answer = _find(association, "SERIES", keys)
    ct = [
        match for match in answer.matches if text(match, "Modality") in ("CT", "") and text(match, "SeriesInstanceUID")
    ]
    return _Answer(ct, answer.complete)


def _list_images(association: Association, study_uid: str, series: Dataset) -> ListedSeries:
    series_uid = text(series, "SeriesInstanceUID")
    keys = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid, "SOPInstanceUID": "", "SOPClassUID": ""}
    answer = _find(association, "IMAGE", keys)
    images = [match for match in answer.matches if text(match, "SOPClassUID") in (*CT_CLASSES, "")]
    sop_uids = {text(image, "SOPInstanceUID") for image in images}
    if answer.complete or not images:
        return ListedSeries(series_uid, sop_uids, len(sop_uids))
    count = _count_of(series)
    others = len(answer.matches) - len(images)
    return ListedSeries(series_uid, sop_uids, count - others if count > len(answer.matches) else None)


def _count_of(series: Dataset) -> int:
    written = text(series, "NumberOfSeriesRelatedInstances")
    return int(written) if written.isdecimal() else 0


def _find(association: Association, level: str, keys: Keys) -> _Answer:
    *pending, (final, _) = association.send_c_find(_identifier(level, keys), FIND)
    matches = [match for _, match in pending if match is not None]
    if final.get("Status") in _CUT_SHORT:
        return _Answer(matches, complete=False)
    try:
        check(final, "C-FIND")
    except BusyError:
        if not matches:
            raise
        return _Answer(matches, complete=False)
    return _Answer(matches, complete=True)


def _identifier(level: str, keys: Keys) -> Dataset:
    identifier = Dataset()
    for keyword, wanted in ({"QueryRetrieveLevel": level} | keys).items():
        setattr(identifier, keyword, wanted)
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    return identifier
