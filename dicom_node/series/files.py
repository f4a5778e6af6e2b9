"""Find the CT images among files, and read their headers tolerantly."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import Dataset, FileMetaDataset, dcmread, uid
from pydicom.filereader import read_dataset
from pydicom.multival import MultiValue

CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_PIXEL_GROUP, _PIXEL_DATA = 0x0028, 0x7FE00010
_BARE_STARTS = (b"\x02\x00", b"\x08\x00")  # Old archives leave out the preamble and begin with a tag.


@dataclass(frozen=True, eq=False)
class Image:
    """A file and its header, without the pixels. `stamp` is the file's inode and time when the header was read."""

    path: Path
    header: Dataset
    header_bytes: int
    stamp: tuple[int, int]

    def with_pixels(self) -> Dataset:
        """Read on from where the header ends, unless the file is deflated or has been replaced."""
        with self.path.open("rb") as file:
            if (
                _stamp(file) != self.stamp
                or text(self.header.file_meta, "TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian
            ):
                return dcmread(file, force=True)
            file.seek(self.header_bytes)
            implicit, little = self.header.original_encoding
            whole = read_dataset(file, bool(implicit), bool(little), stop_when=lambda tag, *_: tag > _PIXEL_DATA)
        whole.update({tag: element for tag, element in self.header.items() if tag >> 16 == _PIXEL_GROUP})
        whole.file_meta = FileMetaDataset(dict(self.header.file_meta.items()))
        return whole


@dataclass(frozen=True)
class Series:
    study_uid: str
    uid: str
    images: list[Image]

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
    found = value(header, keyword)
    parts = found if isinstance(found, MultiValue) else [found]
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
        try:
            image = _read_header(path)
        except Exception:  # A damaged file can fail anywhere in the parser.
            unreadable.append(path)
            continue
        if image is None:
            continue
        header = image.header
        if (text(header, "SOPClassUID") or text(header.file_meta, "MediaStorageSOPClassUID")) not in CT_CLASSES:
            continue
        key = text(header, "StudyInstanceUID"), text(header, "SeriesInstanceUID")
        if all(key) and text(header, "SOPInstanceUID"):
            grouped[key].append(image)
        else:
            unreadable.append(path)
    studies = defaultdict(list)
    for (study_uid, series_uid), images in grouped.items():
        studies[study_uid].append(Series(study_uid, series_uid, images))
    return Found(dict(studies), unreadable)


def _read_header(path: Path) -> Image | None:
    with path.open("rb") as file:
        start = file.read(132)
        if start[128:] != b"DICM" and start[:2] not in _BARE_STARTS:
            return None
        file.seek(0)
        return Image(path, dcmread(file, stop_before_pixels=True, force=True), file.tell(), _stamp(file))


def _stamp(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_mtime_ns
