"""Take an object by C-STORE: read a few header fields, and hand the bytes on undecoded."""

import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from threading import Lock
from typing import BinaryIO, Protocol, cast

from pydicom import Dataset, uid
from pydicom.filereader import read_dataset
from pydicom.tag import Tag
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID
from pynetdicom.events import Event

from pulmonode.dicom_node.net.association import SUCCESS
from pulmonode.dicom_node.net.incoming import IncomingBytes, LimitError, NoRoomError, Staging
from pulmonode.dicom_node.net.pynetdicom_patches import StoreAnswer, StoreRequest, padded, stream_stores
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
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.RLELossless,
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
]
_LAST_TAG = int(Tag("StudyID"))
_UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
_MAX_UID_LENGTH = 128  # The standard's 64, and room for the scanners that overrun it.
_MAX_HEADER_BYTES = 16 << 20
_MAX_HEADER_READS = 100_000  # pydicom makes two or so for each element, and a kilobyte of objects for each item.
_NOT_STORED = StoreAnswer(OUT_OF_RESOURCES, "the object could not be stored; send it again later")
_one_header_at_a_time = Lock()  # So that the limits above hold for the process, not just for each association.


@dataclass(frozen=True)
class Caller:
    """Over DICOMweb, `ae_title` is an account's or a host's name, and `via` says how it sent."""

    ae_title: str
    address: str
    via: str | None = None


@dataclass(frozen=True)
class Arrival:
    """A received object. The header stops after StudyID.

    `data` is the whole DICOM file. A large one comes as the path of a synced file, for the sink to move into place.
    """

    caller: Caller
    association: int
    study_uid: str
    series_uid: str
    sop_uid: str
    is_ct: bool
    header: Dataset
    data: bytes | Path


class Sink(Protocol):
    def store(self, arrival: Arrival) -> bool:
        """Keep the object so that it would survive a power cut, and say whether that worked."""

    def ended(self, association: int, released: bool) -> None: ...

    def turned_away(self, caller: Caller, why: str) -> None: ...


def take_objects(sink: Sink, staging: Staging, event: Event) -> None:
    """Have the association of this event hand what it receives to the sink."""

    def receive(request: StoreRequest) -> ObjectReception:
        return ObjectReception(sink, staging, caller_of(event), id(event.assoc), request)

    stream_stores(event.assoc, receive)


class ObjectReception:
    """One object, by C-STORE or DICOMweb. Once it is refused, the rest of its bytes are dropped as they come.

    With `study_uid`, an object of any other study is refused.
    """

    def __init__(
        self,
        sink: Sink,
        staging: Staging,
        caller: Caller,
        association: int,
        request: StoreRequest,
        study_uid: str | None = None,
    ) -> None:
        self._sink = sink
        self._caller = caller
        self._association = association
        self._study_uid = study_uid
        self._sop_class = request.sop_class
        deflated = request.syntax == uid.DeflatedExplicitVRLittleEndian
        self._syntax = uid.ExplicitVRLittleEndian if deflated else uid.UID(request.syntax)
        preamble = file_header(request.sop_class, request.sop_uid, self._syntax)
        self._data_set_offset = len(preamble)
        self._bytes = IncomingBytes(staging, preamble, deflated)
        self._refusal: StoreAnswer | None = None

    def write(self, fragment: memoryview) -> None:
        if self._refusal:
            return
        try:
            self._bytes.write(fragment)
        except (LimitError, NoRoomError, OSError, zlib.error) as error:
            self._refusal = _refusal_for(error)
            self.discard()

    def answer(self) -> StoreAnswer:
        refusal = self._refusal or self._keep()
        self.discard()
        if refusal:
            self._sink.turned_away(self._caller, refusal.comment)
        return refusal or StoreAnswer(SUCCESS, "")

    def discard(self) -> None:
        with suppress(OSError):  # On a full disk, even closing the file fails.
            self._bytes.discard()

    def _keep(self) -> StoreAnswer | None:
        try:
            data = self._bytes.finish()
            header = _read_header(data, self._data_set_offset, self._syntax)
        except Exception as error:  # A damaged object can fail anywhere in the parser.
            return _refusal_for(error)
        uids = [text(header, keyword) for keyword in _UID_KEYWORDS]
        for keyword, found in zip(_UID_KEYWORDS, uids, strict=True):
            if not found or len(found) > _MAX_UID_LENGTH or not found.isprintable():
                return StoreAnswer(CANNOT_UNDERSTAND, f"{keyword} is {'not a UID' if found else 'missing'}")
        study_uid, series_uid, sop_uid = uids
        if self._study_uid not in (None, study_uid):
            return StoreAnswer(CANNOT_UNDERSTAND, "the object is of another study than the request names")
        is_ct = self._sop_class in CT_CLASSES
        arrival = Arrival(self._caller, self._association, study_uid, series_uid, sop_uid, is_ct, header, data)
        return None if self._sink.store(arrival) else _NOT_STORED


def _refusal_for(error: Exception) -> StoreAnswer:
    if isinstance(error, LimitError):
        return StoreAnswer(CANNOT_UNDERSTAND, str(error))
    if isinstance(error, NoRoomError | MemoryError) or (isinstance(error, OSError) and error.errno):
        return _NOT_STORED
    return StoreAnswer(CANNOT_UNDERSTAND, "the data set cannot be parsed")


def _read_header(data: bytes | Path, offset: int, syntax: uid.UID) -> Dataset:
    def is_past_it(tag: int, *_: object) -> bool:
        return int(tag) > _LAST_TAG

    with _one_header_at_a_time, data.open("rb") if isinstance(data, Path) else BytesIO(data) as file:
        file.seek(offset)
        reader = _MeteredReader(file)
        try:
            return read_dataset(
                cast(BinaryIO, reader), syntax.is_implicit_VR, syntax.is_little_endian, stop_when=is_past_it
            )
        finally:
            reader.check()  # pydicom turns some errors into others.


class _MeteredReader:
    """Stops a parser before the header takes too much memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._reads = 0
        self._bytes = 0
        self.seek = file.seek
        self.tell = file.tell

    def read(self, count: int) -> bytes:
        data = self._file.read(min(count, _MAX_HEADER_BYTES + 1))
        self._reads += 1
        self._bytes += len(data)
        self.check()
        return data

    def check(self) -> None:
        if self._reads > _MAX_HEADER_READS or self._bytes > _MAX_HEADER_BYTES:
            raise LimitError("the attributes before StudyID are too many or too long")


def file_header(sop_class: str, sop_uid: str, syntax: str) -> bytes:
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
