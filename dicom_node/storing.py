"""Take an object by C-STORE: read a few header fields, and hand the bytes on undecoded."""

from dataclasses import dataclass
from io import BytesIO
from typing import Protocol

from pydicom import Dataset, uid
from pydicom.filereader import read_partial
from pydicom.tag import Tag
from pynetdicom.events import Event

from dicom_node.files import CT_CLASSES, text
from dicom_node.link import SUCCESS

OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000

# In order of preference. Lossless compression leads, as a sender may be unable to undo it; what may be
# lossy comes last, so that a sender is never asked to degrade an image.
TRANSFER_SYNTAXES: list[str] = [
    uid.JPEGLSLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
]
_LAST_TAG = Tag("StudyID")
_UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
_MAX_UID_LENGTH = 128  # The standard's 64, and room for the scanners that overrun it.


@dataclass(frozen=True)
class Caller:
    ae_title: str
    address: str


@dataclass(frozen=True)
class Arrival:
    """A received object. The header stops after StudyID."""

    caller: Caller
    association: int
    study_uid: str
    series_uid: str
    sop_uid: str
    is_ct: bool
    header: Dataset
    data: bytes


class Sink(Protocol):
    def store(self, arrival: Arrival) -> bool:
        """Keep the object so that it would survive a power cut, and say whether that worked."""

    def ended(self, association: int, released: bool) -> None: ...

    def turned_away(self, caller: Caller, why: str) -> None: ...


def take_object(sink: Sink, event: Event) -> int | Dataset:
    def refuse(status: int, why: str) -> Dataset:
        sink.turned_away(caller_of(event), why)
        answer = Dataset()
        answer.Status, answer.ErrorComment = status, why
        return answer

    data = event.encoded_dataset()
    try:
        header = read_partial(BytesIO(data), stop_when=lambda tag, vr, length: tag > _LAST_TAG)
    except Exception:  # A damaged object can fail anywhere in the parser.
        return refuse(CANNOT_UNDERSTAND, "the data set cannot be parsed")
    study_uid, series_uid, sop_uid = uids = [text(header, keyword) for keyword in _UID_KEYWORDS]
    for keyword, found in zip(_UID_KEYWORDS, uids, strict=True):
        if not found or len(found) > _MAX_UID_LENGTH or not found.isprintable():
            return refuse(CANNOT_UNDERSTAND, f"{keyword} is {'not a UID' if found else 'missing'}")
    is_ct = event.request.AffectedSOPClassUID in CT_CLASSES
    if not sink.store(Arrival(caller_of(event), id(event.assoc), study_uid, series_uid, sop_uid, is_ct, header, data)):
        return refuse(OUT_OF_RESOURCES, "the object could not be stored; send it again later")
    return SUCCESS


def caller_of(event: Event) -> Caller:
    """The other side of the association, whichever side opened it."""
    if event.assoc.is_requestor:
        return Caller(event.assoc.acceptor.ae_title, event.assoc.acceptor.address)
    requestor = event.assoc.requestor
    return Caller(str(getattr(requestor.primitive, "calling_ae_title", "")).strip(), requestor.address)
