"""Query and retrieve from a PACS, in the study root model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from pydicom import Dataset
from pynetdicom import build_role, evt
from pynetdicom.association import Association

from pulmonode.dicom_node.net.association import PeerError, RemoteAE, accepts, check
from pulmonode.dicom_node.net.storage_scp import TRANSFER_SYNTAXES, Sink, take_objects
from pulmonode.dicom_node.series.files import CT_CLASSES, text

FIND, MOVE, GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
Method = Literal["move", "get"]
_RETRIEVE_S = 600
_UNKNOWN_DESTINATION = 0xA801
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


def find_studies(link: RemoteAE, criteria: list[dict[str, str]]) -> Iterator[list[FoundStudy]]:
    """The CT studies that match each set of keys, over one association."""
    with link.associate([FIND]) as association:
        for keys in criteria:
            asked = dict.fromkeys(_STUDY_KEYS.values(), "") | {"ModalitiesInStudy": "CT"} | keys
            matches = _matches(association, "STUDY", asked)
            # An archive may ignore a key or match loosely, and an identifier may hold a wildcard.
            matches = [m for m in matches if all(text(m, key) == keys[key] for key in _EXACT_KEYS if key in keys)]
            studies = (FoundStudy(**{name: text(m, key) for name, key in _STUDY_KEYS.items()}) for m in matches)
            yield [
                study
                for study in studies
                if study.uid and (not study.modalities or "CT" in study.modalities.split("\\"))
            ]


def list_ct_instances(link: RemoteAE, study_uid: str) -> dict[str, set[str]]:
    """The SOP instance UIDs of each of a study's CT series, without the dose pages filed among them."""
    listed: dict[str, set[str]] = {}
    with link.associate([FIND]) as association:
        study = {"StudyInstanceUID": study_uid}
        for series in _matches(association, "SERIES", study | {"SeriesInstanceUID": "", "Modality": "CT"}):
            if text(series, "Modality") in ("CT", "") and (series_uid := text(series, "SeriesInstanceUID")):
                keys = study | {"SeriesInstanceUID": series_uid, "SOPInstanceUID": "", "SOPClassUID": ""}
                for image in _matches(association, "IMAGE", keys):
                    if text(image, "SOPClassUID") in (*CT_CLASSES, ""):
                        listed.setdefault(series_uid, set()).add(text(image, "SOPInstanceUID"))
    return listed


def retrieve(link: RemoteAE, method: Method, study_uid: str, series_uid: str, sink: Sink) -> str | None:
    """Ask for a series. Returns the archive's complaint, if any; only what arrived says whether it worked."""
    asked = _identifier("SERIES", {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid})
    if method == "move":
        with link.associate([MOVE], answer_s=_RETRIEVE_S) as association:
            answer = list(association.send_c_move(asked, link.calling, MOVE))[-1][0]
    else:
        kinds = [(sop_class, syntax) for sop_class in CT_CLASSES for syntax in TRANSFER_SYNTAXES]
        roles = [build_role(sop_class, scp_role=True) for sop_class in CT_CLASSES]
        with link.associate(
            [GET], kinds, roles, {evt.EVT_ACCEPTED: partial(take_objects, sink)}, _RETRIEVE_S
        ) as association:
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


def _matches(association: Association, level: str, keys: dict[str, str]) -> list[Dataset]:
    answers = list(association.send_c_find(_identifier(level, keys), FIND))
    check(answers[-1][0], "C-FIND")
    return [match for _, match in answers[:-1] if match is not None]


def _identifier(level: str, keys: dict[str, str]) -> Dataset:
    identifier = Dataset()
    for keyword, wanted in ({"QueryRetrieveLevel": level} | keys).items():
        setattr(identifier, keyword, wanted)
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    return identifier
