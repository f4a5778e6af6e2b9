"""Take in the DICOM files of an HTTP body as it streams by: a STOW-RS request, or the answer to WADO-RS.

Each goes the way of a C-STORE, so the limits, the durability and even the stored bytes are the same.
"""

from collections.abc import Iterable
from email.message import Message
from io import BytesIO
from typing import NamedTuple

from pydicom import uid
from pydicom.filereader import read_dataset
from pydicom.tag import Tag
from pynetdicom import AllStoragePresentationContexts
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError

from pulmonode.dicom_node.net.incoming import Staging
from pulmonode.dicom_node.net.pynetdicom_patches import StoreAnswer, StoreRequest
from pulmonode.dicom_node.net.storage_scp import CANNOT_UNDERSTAND, TRANSFER_SYNTAXES, Caller, ObjectReception, Sink
from pulmonode.dicom_node.series.files import text

DICOM = "application/dicom"
DICOM_JSON = "application/dicom+json"
CHUNK_BYTES = 1 << 20
MAX_OBJECTS = 50_000
CLASS_NOT_SUPPORTED = 0x0122
SYNTAX_NOT_SUPPORTED = 0xC122

_STORAGE_CLASSES = {context.abstract_syntax for context in AllStoragePresentationContexts}
_PREAMBLE_BYTES = 128
_HEAD_BYTES = 64 << 10  # Holds the file meta information, and the data set up to its SOP Instance UID.
_SOP_UID_TAG = int(Tag("SOPInstanceUID"))
_MAX_UID_LENGTH = 128


class BodyError(Exception):
    """The body as a whole is at fault. The files before the fault are kept."""


class MediaTypeError(BodyError):
    """It is not declared as DICOM files."""


class Receipt(NamedTuple):
    """What became of one file. The UIDs are empty if it could not be read that far."""

    sop_class_uid: str
    sop_uid: str
    answer: StoreAnswer


class BodyReception:
    """One body, which stands for an association. With `study_uid`, it may hold only that study's objects."""

    def __init__(self, sink: Sink, staging: Staging, caller: Caller, study_uid: str | None = None) -> None:
        self._sink = sink
        self._staging = staging
        self._caller = caller
        self._study_uid = study_uid
        self._receipts: list[Receipt] = []
        self._is_whole = False
        self._head = bytearray()
        self._request = StoreRequest(0, "", "", "")
        self._object: ObjectReception | None = None
        self._refusal: StoreAnswer | None = None

    def take(self, content_type: str, chunks: Iterable[bytes]) -> list[Receipt]:
        try:
            boundary = _boundary_of(content_type)
            if boundary:
                self._take_multipart(boundary, chunks)
            else:
                self._take_file(chunks)
        except BodyError as error:
            self._sink.turned_away(self._caller, str(error))
            raise
        finally:
            if self._object:
                self._object.discard()
            self._sink.ended(id(self), released=self._is_whole)
        return self._receipts

    def _take_multipart(self, boundary: str, chunks: Iterable[bytes]) -> None:
        try:
            parser = MultipartParser(
                boundary, {"on_part_data": self._write, "on_part_end": self._end_file, "on_end": self._end_body}
            )
            for chunk in chunks:
                parser.write(chunk)
        except FormParserError:
            raise BodyError("the body is not multipart with the boundary that Content-Type gives") from None
        if not self._is_whole:
            raise BodyError("the body ends before its closing boundary")

    def _take_file(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self._write(chunk, 0, len(chunk))
        self._end_file()
        self._end_body()

    def _write(self, data: bytes, start: int, end: int) -> None:
        fragment = memoryview(data)[start:end]
        if self._object:
            self._object.write(fragment)
        elif not self._refusal:
            self._head += fragment
            if len(self._head) >= _HEAD_BYTES:
                self._begin_object()

    def _begin_object(self) -> None:
        head = bytes(self._head)
        self._head.clear()
        try:
            self._request, offset = _read_head(head)
        except Exception:  # A damaged file can fail anywhere in the parser.
            self._refuse(CANNOT_UNDERSTAND, "a part is not a DICOM file with its preamble and meta group")
            return
        if self._request.syntax not in TRANSFER_SYNTAXES:
            self._refuse(SYNTAX_NOT_SUPPORTED, "the transfer syntax is not accepted")
        elif self._request.sop_class not in _STORAGE_CLASSES:
            self._refuse(CLASS_NOT_SUPPORTED, "the SOP class is not accepted")
        else:
            self._object = ObjectReception(
                self._sink, self._staging, self._caller, id(self), self._request, self._study_uid
            )
            self._object.write(memoryview(head)[offset:])

    def _refuse(self, status: int, why: str) -> None:
        self._refusal = StoreAnswer(status, why)
        self._sink.turned_away(self._caller, why)

    def _end_file(self) -> None:
        if len(self._receipts) >= MAX_OBJECTS:
            raise BodyError(f"the body holds over {MAX_OBJECTS:,} objects")
        if not self._object and not self._refusal:
            self._begin_object()
        answer = self._object.answer() if self._object else self._refusal
        assert answer
        self._receipts.append(Receipt(self._request.sop_class, self._request.sop_uid, answer))
        self._request = StoreRequest(0, "", "", "")
        self._object = None
        self._refusal = None

    def _end_body(self) -> None:
        self._is_whole = True


def _boundary_of(content_type: str) -> str | None:
    """None for a body that is one bare file."""
    header = Message()
    header["Content-Type"] = content_type
    if header.get_content_type() == DICOM:
        return None
    part_type = str(header.get_param("type", DICOM)).partition(";")[0].strip().lower()
    if header.get_content_type() != "multipart/related" or part_type != DICOM:
        raise MediaTypeError(f'Content-Type must be multipart/related; type="{DICOM}", or {DICOM}')
    boundary = header.get_boundary()
    if not boundary:
        raise BodyError("Content-Type gives no boundary")
    return boundary


def _read_head(head: bytes) -> tuple[StoreRequest, int]:
    """What a C-STORE request would say of this file, and where its data set begins.

    The data set's own UIDs win, as anonymisers leave stale ones in the file meta information.
    """
    file = BytesIO(head)
    file.seek(_PREAMBLE_BYTES)
    if file.read(4) != b"DICM":
        raise ValueError("no DICOM prefix")
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    offset = file.tell()
    syntax = uid.UID(meta.TransferSyntaxUID)
    sop_class = text(meta, "MediaStorageSOPClassUID")
    sop_uid = text(meta, "MediaStorageSOPInstanceUID")
    if syntax in TRANSFER_SYNTAXES and not syntax.is_deflated:
        start = read_dataset(
            file, syntax.is_implicit_VR, syntax.is_little_endian, stop_when=lambda tag, *_: int(tag) > _SOP_UID_TAG
        )
        sop_class = text(start, "SOPClassUID") or sop_class
        sop_uid = text(start, "SOPInstanceUID") or sop_uid
    return StoreRequest(0, sop_class[:_MAX_UID_LENGTH], sop_uid[:_MAX_UID_LENGTH], syntax), offset
