"""Take an object by C-STORE: read a few header fields, and hand the bytes on undecoded."""

import struct
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Protocol

from pydicom import Dataset, uid
from pydicom.filereader import read_dataset, read_partial
from pydicom.tag import Tag
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event

from pulmonode.dicom_node.net.association import SUCCESS
from pulmonode.dicom_node.net.pynetdicom_patches import padded, store_at_once
from pulmonode.dicom_node.series.files import CT_CLASSES, text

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
_LAST_TAG = int(Tag("StudyID"))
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


def take_objects(sink: Sink, event: Event) -> None:
    """Have the association of this event hand what it receives to the sink."""
    store_at_once(event.assoc, partial(_take, sink, event))


def _take(sink: Sink, event: Event, request: C_STORE, syntax: str) -> tuple[int, str]:
    if refusal := _keep(sink, event, request, syntax):
        sink.turned_away(caller_of(event), refusal[1])
    return refusal or (SUCCESS, "")


def _keep(sink: Sink, event: Event, request: C_STORE, syntax: str) -> tuple[int, str] | None:
    assert request.DataSet
    sop_class = str(request.AffectedSOPClassUID)
    data = _file_header(sop_class, str(request.AffectedSOPInstanceUID), syntax) + request.DataSet.getvalue()
    try:
        header = _read_header(data, request.DataSet, uid.UID(syntax))
    except Exception:  # A damaged object can fail anywhere in the parser.
        return CANNOT_UNDERSTAND, "the data set cannot be parsed"
    study_uid, series_uid, sop_uid = uids = [text(header, keyword) for keyword in _UID_KEYWORDS]
    for keyword, found in zip(_UID_KEYWORDS, uids, strict=True):
        if not found or len(found) > _MAX_UID_LENGTH or not found.isprintable():
            return CANNOT_UNDERSTAND, f"{keyword} is {'not a UID' if found else 'missing'}"
    arrival = Arrival(
        caller_of(event), id(event.assoc), study_uid, series_uid, sop_uid, sop_class in CT_CLASSES, header, data
    )
    return None if sink.store(arrival) else (OUT_OF_RESOURCES, "the object could not be stored; send it again later")


def _read_header(whole: bytes, data_set: BytesIO, syntax: uid.UID) -> Dataset:
    def past_it(tag: int, *_: object) -> bool:
        return int(tag) > _LAST_TAG

    if syntax.is_deflated:
        return read_partial(BytesIO(whole), stop_when=past_it)
    data_set.seek(0)
    return read_dataset(data_set, syntax.is_implicit_VR, syntax.is_little_endian, stop_when=past_it)


def _file_header(sop_class: str, sop_uid: str, syntax: str) -> bytes:
    """The preamble and the file meta information. Through pydicom this takes a quarter of the time of a C-STORE."""
    group = struct.pack("<HH2sHI2B", 2, 1, b"OB", 0, 2, 0, 1)
    for element, value in {2: sop_class, 3: sop_uid, 0x10: syntax, 0x12: PYNETDICOM_IMPLEMENTATION_UID}.items():
        written = padded(value)
        group += struct.pack("<HH2sH", 2, element, b"UI", len(written)) + written
    return bytes(128) + b"DICM" + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(group)) + group


def caller_of(event: Event) -> Caller:
    """The other side of the association, whichever side opened it."""
    if event.assoc.is_requestor:
        return Caller(event.assoc.acceptor.ae_title, event.assoc.acceptor.address)
    requestor = event.assoc.requestor
    return Caller(str(getattr(requestor.primitive, "calling_ae_title", "")).strip(), requestor.address)
