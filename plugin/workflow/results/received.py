"""The spool's images with what tells them apart: whom they name, when they came, and what they show."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from pulmonode.dicom_node.identity import OrderIdentity, order_of
from pulmonode.dicom_node.series.files import Image, Series, read_image
from pulmonode.dicom_node.series.frames import Frame, frames_of
from pulmonode.dicom_node.series.pixels import decode_slice
from pulmonode.dicom_node.series.spool import instance_of
from pulmonode.dicom_node.series.stacks import MAX_VOXELS, MIN_SLICES
from pulmonode.schema.reasons import NotAnalyzed, Reason
from pulmonode.schema.trouble import trouble_of

Place = tuple[float, ...]
SliceKey = tuple[Place, int]
"""A slice's position and a checksum of its Hounsfield units: equal whatever its UIDs and transfer syntax."""

_LAST_IDENTIFYING_TAG = Tag("StudyID")
_MAX_SLICE_PIXELS = 4096**2


@dataclass(frozen=True, eq=False)
class Received:
    """A file of a CT series. The header of a `damaged` one holds only the patient and the UIDs."""

    image: Image
    series_uid: str
    damaged: bool = False

    @property
    def name(self) -> str:
        return name_in_study(self.image.path)

    @property
    def stamp_ns(self) -> int:
        return self.image.stamp[1]

    @cached_property
    def order(self) -> OrderIdentity:
        return order_of(self.image.header)

    @cached_property
    def frames(self) -> list[Frame]:
        return [] if self.damaged else frames_of(self.image)

    @cached_property
    def places(self) -> frozenset[Place]:
        return frozenset(map(_place, self.frames))

    @cached_property
    def slices(self) -> frozenset[SliceKey]:
        """Those that can be decoded. This reads the pixels, so it is asked only of images that have rivals."""
        sizes = [frame.shape[0] * frame.shape[1] for frame in self.frames]
        if max(sizes, default=0) > _MAX_SLICE_PIXELS or sum(sizes) > MAX_VOXELS:
            return frozenset()
        keys = set()
        for frame in self.frames:
            hu = decode_slice(frame)
            if not isinstance(hu, str):
                keys.add((_place(frame), zlib.crc32(hu.tobytes())))
        return frozenset(keys)


def name_in_study(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def read_received(
    paths: Iterable[Path], series_uid: str, stand_in: Dataset, known: Mapping[Path, Received] | None = None
) -> list[Received]:
    """The files of a series that was received as CT. `stand_in` names the patient of a file that does not even do that.

    Other objects under the series' UID are passed over, unless there is nothing else. A file that is `known` is read
    again only if it has been replaced.
    """
    received = []
    not_ct = []
    for path in paths:
        if known and path in known and known[path].image.is_unchanged:
            received.append(known[path])
            continue
        image = read_image(path)
        if isinstance(image, NotAnalyzed) and image.reason is Reason.NOT_CT:
            not_ct.append(path)
        elif isinstance(image, NotAnalyzed) or "Rows" not in image.header:  # An unclosed sequence swallows the rest.
            received.append(_read_damaged(path, series_uid, stand_in))
        else:
            received.append(Received(image, series_uid))
    return received or [_read_damaged(path, series_uid, stand_in) for path in not_ct]


def as_series(study_uid: str, received: Iterable[Received]) -> list[Series]:
    """A series that has no sound file is given its damaged ones, whose headers still say whose it is."""
    by_series = defaultdict(list)
    for file in received:
        by_series[file.series_uid].append(file)
    found = []
    for series_uid, files in by_series.items():
        sound = [file for file in files if not file.damaged]
        images = [file.image for file in sound or files[:1]]
        found.append(Series(study_uid, series_uid, images, damaged=len(files) - len(sound)))
    return found


def slices_of(received: Iterable[Received]) -> set[SliceKey]:
    return {key for file in received for key in file.slices}


def places_of(received: Iterable[Received]) -> set[Place]:
    return {place for file in received for place in file.places}


def is_volume(received: Iterable[Received]) -> bool:
    return len(places_of(received)) >= MIN_SLICES


def _place(frame: Frame) -> Place:
    return tuple(frame.position_mm.round(2).tolist())


def _read_damaged(path: Path, series_uid: str, stand_in: Dataset) -> Received:
    status = path.stat()
    try:
        with path.open("rb") as file:
            header: Dataset = read_partial(file, stop_when=lambda tag, *_: tag > _LAST_IDENTIFYING_TAG)
    except Exception as error:  # A damaged file can fail anywhere in the parser.
        if trouble_of(error):
            raise
        header = Dataset()
    if "SeriesInstanceUID" not in header:
        header = Dataset(dict(stand_in.items()))
        header.SeriesInstanceUID = series_uid
        header.SOPInstanceUID = instance_of(path)
    return Received(Image(path, header, 0, (status.st_ino, status.st_mtime_ns)), series_uid, damaged=True)
