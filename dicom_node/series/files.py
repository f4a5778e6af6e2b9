"""Find the CT images among files, and read their headers tolerantly."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import STR_VR

from pulmonode.schema.reasons import NotAnalyzed, Reason
from pulmonode.schema.trouble import trouble_of

CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
NOT_DICOM = NotAnalyzed(Reason.NOT_CT, "not DICOM")
# Old archives leave out the preamble, and begin with a tag or with the network command that brought the image.
_BARE_STARTS = (b"\x02\x00", b"\x08\x00", b"\0\0\0\0\x04\0\0\0", b"\0\0\x02\0\x1a\0\0\0")
_UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
_USUAL_HEADER_BYTES = 1 << 15
_PIXEL_DATA_STARTS = (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10")
_SHORT_VALUE_BYTES = 256
_ESCAPE = b"\x1b"


@dataclass(frozen=True, eq=False)
class Image:
    """A file and its header, without the pixels. `stamp` is the file's inode and time when the header was read."""

    path: Path
    header: Dataset
    header_bytes: int
    stamp: tuple[int, int]
    inflated: bytes | None = None
    """The data set of a deflated file, which cannot be read from the middle."""
    decoded: dict[int, NDArray[np.int16]] = field(default_factory=dict, repr=False)
    """By their index, the frames that were decoded ahead and have not been used yet."""

    @property
    def is_unchanged(self) -> bool:
        status = self.path.stat()
        return (status.st_ino, status.st_mtime_ns) == self.stamp

    @contextmanager
    def at_pixels(self) -> Iterator[tuple[BinaryIO, Dataset]]:
        """The file from where its header ends, and that header. It is read again if the file has been replaced."""
        with self.path.open("rb") as file:
            image = self if _stamp(file) == self.stamp else _parse(self.path, file)
            source = file if image.inflated is None else BytesIO(image.inflated)
            source.seek(image.header_bytes)
            yield source, image.header


@dataclass(frozen=True)
class Series:
    study_uid: str
    uid: str
    images: list[Image]
    damaged: int = 0
    """How many more of its files could not be parsed."""

    @property
    def header(self) -> Dataset:
        return self.images[0].header


@dataclass(frozen=True)
class Found:
    """CT series by study, and the DICOM files whose headers could not be read."""

    studies: dict[str, list[Series]]
    unreadable: list[Path]


def value(header: Dataset, keyword: str) -> Any:
    """An attribute's value, or None where it is absent or malformed."""
    try:
        return header.get(keyword)
    except Exception:  # pydicom converts on first use, and raises whatever the conversion does.
        return None


def text(header: Dataset, keyword: str) -> str:
    tag, is_plain = _look_up(keyword)
    element = header.get_item(tag, keep_deferred=True)
    if element is None:
        return ""
    if is_plain and isinstance(element, RawDataElement) and _reads_alike_everywhere(element.value):
        return _converted(int(tag), element.VR, element.value, element.is_little_endian)
    return _joined(value(header, keyword))


def tag_of(keyword: str) -> BaseTag:
    return _look_up(keyword)[0]


@cache
def _look_up(keyword: str) -> tuple[BaseTag, bool]:
    """The tag, and whether its values can be converted without the rest of their header."""
    tag = Tag(keyword)
    return tag, dictionary_VR(tag) in (*STR_VR, "US")


def _reads_alike_everywhere(written: bytes | None) -> bool:
    """In any character set."""
    return (
        isinstance(written, bytes)
        and len(written) <= _SHORT_VALUE_BYTES
        and written.isascii()
        and _ESCAPE not in written
    )


@lru_cache(maxsize=256)
def _converted(tag: int, vr: str | None, written: bytes, is_little_endian: bool) -> str:
    """The slices of a series repeat nearly every value, and pydicom's conversion is slow."""
    raw = RawDataElement(BaseTag(tag), vr, len(written), written, 0, vr is None, is_little_endian)
    try:
        return _joined(convert_raw_data_element(raw).value)
    except Exception:  # As in `value`.
        return ""


def _joined(found: Any) -> str:
    parts = found if isinstance(found, MultiValue | list) else [found]
    return "\\".join(str(part).replace("\0", "").strip() for part in parts if part is not None)


def walk(paths: Iterable[Path]) -> Iterator[Path]:
    """Each file at or below the paths, once, through links too."""
    seen: set[Path] = set()
    stack = list(paths)[::-1]
    while stack:
        path = stack.pop()
        if (real := Path(os.path.realpath(path))) not in seen:
            seen.add(real)
            if path.is_dir():
                stack += sorted(path.iterdir(), reverse=True)
            elif path.is_file():
                yield path


def find_series(files: Iterable[Path]) -> Found:
    """Group the CT images among the files. Other DICOM objects and other files are passed over."""
    grouped: dict[tuple[str, str], list[Image]] = defaultdict(list)
    unreadable = []
    for path in files:
        image = read_image(path)
        if isinstance(image, Image):
            grouped[text(image.header, "StudyInstanceUID"), text(image.header, "SeriesInstanceUID")].append(image)
        elif image.reason is not Reason.NOT_CT:
            unreadable.append(path)
    studies = defaultdict(list)
    for (study_uid, series_uid), images in grouped.items():
        studies[study_uid].append(Series(study_uid, series_uid, images))
    return Found(dict(studies), unreadable)


def read_image(path: Path) -> Image | NotAnalyzed:
    """A CT image's header, or what the file is instead."""
    try:
        with path.open("rb") as file:
            start = file.read(132)
            if start[128:] != b"DICM" and not start.startswith(_BARE_STARTS):
                return NOT_DICOM
            image = _parse(path, file)
    except Exception as error:  # A damaged file can fail anywhere in the parser.
        if trouble_of(error):
            raise
        cause = error.strerror if isinstance(error, OSError) else None
        return NotAnalyzed(Reason.CORRUPT_HEADERS, f"cannot be read: {cause or 'the header is damaged'}")
    sop_class = _sop_class(image.header)
    if sop_class not in CT_CLASSES:
        return NotAnalyzed(Reason.NOT_CT, f"of the class {sop_class.name[:80]}" if sop_class else "of no SOP class")
    for keyword in _UID_KEYWORDS:
        if not text(image.header, keyword):
            return NotAnalyzed(Reason.CORRUPT_HEADERS, f"CT without a {keyword}")
    if text(image.header, "SOPClassUID") != sop_class:
        image.header.add_new("SOPClassUID", "UI", sop_class)  # Results refer to the image by it.
    return image


def _sop_class(header: Dataset) -> uid.UID:
    """Where an anonymiser has scrambled the class, the file's meta header or else its modality still tells."""
    written = [uid.UID(text(header, "SOPClassUID")), uid.UID(text(header.file_meta, "MediaStorageSOPClassUID"))]
    for sop_class in written:
        if sop_class.keyword:
            return sop_class
    if text(header, "Modality") == "CT" and "Rows" in header:
        return uid.EnhancedCTImageStorage if "PerFrameFunctionalGroupsSequence" in header else uid.CTImageStorage
    return written[0] or written[1]


def _parse(path: Path, file: BinaryIO) -> Image:
    file.seek(0)
    start = file.read(_USUAL_HEADER_BYTES)
    # From memory, since on a file the parser makes a system call for each element.
    with suppress(Exception), BytesIO(start) as buffer:  # A longer header breaks off, and is read from the file.
        header = dcmread(buffer, stop_before_pixels=True, force=True)
        if header.buffer is buffer and start.startswith(_PIXEL_DATA_STARTS, buffer.tell()):
            header.buffer = None
            return Image(path, header, buffer.tell(), _stamp(file))
    file.seek(0)
    header = dcmread(file, stop_before_pixels=True, force=True)
    if text(header.file_meta, "TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return Image(path, header, file.tell(), _stamp(file))
    inflated: Any = header.buffer
    return Image(path, header, inflated.tell(), _stamp(file), inflated.getvalue())


def _stamp(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_mtime_ns
