"""Decode a stack to a volume in Hounsfield units, and check that its slices fit together."""

import os
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from scipy import ndimage

from pulmonode.dicom_node.series.codecs import UndecodableFrame, read_stored
from pulmonode.dicom_node.series.files import text
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.dicom_node.series.hounsfield import AIR_HU, describe_scaling, find_misplaced, to_hu
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.schema.reasons import NotAnalyzed, Reason
from pulmonode.schema.trouble import trouble_of

MAX_PIXELS_AHEAD = 800 * 512**2
"""How much of a study may be decoded before it is analysed."""
_MAX_SIDE_AHEAD = 2048
_THREADS = min(len(os.sched_getaffinity(0)), 16)
_THUMBNAIL_PIXELS = 128
_BANDS = 8
_GARBLED_HU = 100
_MIN_ALTERNATING = 4
_MAX_CONTESTED = 4
_MAX_SCALINGS = 3  # With more, each slice has its own, and one slice may well show no tissue.
_LOSSY_SYNTAXES = {uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K}

Plane = NDArray[np.int16]


@dataclass(frozen=True)
class Pixels:
    """HU by (level, row, column). With a `fault`, they serve only to tell whether this is a chest.

    Of several images at one place, `stack` has the one that was used.
    """

    stack: Stack
    hu: NDArray[np.int16]
    undecoded: int
    fault: NotAnalyzed | None


def decode(stack: Stack) -> Pixels:
    rows, columns = stack.slices[0].shape
    stride = max(min(rows, columns) // _THUMBNAIL_PIXELS, 1)
    hu = np.empty((len(stack.levels.sources), rows, columns), np.int16)
    thumbnails: dict[int, Plane] = {}
    failures: dict[int, str] = {}

    def read(index: int) -> Plane:
        plane = decode_slice(stack.slices[index])
        if isinstance(plane, str):
            failures[index] = plane
            return np.full((rows, columns), AIR_HU, np.int16)
        thumbnails[index] = plane[::stride, ::stride].copy()
        return plane

    def fill(level: int) -> None:
        weights = stack.levels.sources[level]
        if len(weights) == 1:
            hu[level] = read(*weights)
        else:
            hu[level] = np.rint(sum(read(index) * np.float32(weight) for index, weight in weights.items()))

    with ThreadPoolExecutor(_THREADS) as pool:
        stack, contested = _settle_repeats(stack, pool)
        list(pool.map(fill, range(len(hu))))
    if failures:
        ((why, _),) = Counter(failures.values()).most_common(1)
        detail = f"{len(failures)} of {len(stack.slices)} slices could not be decoded: {why}"
        return Pixels(stack, hu, len(failures), NotAnalyzed(Reason.CORRUPT_PIXELS, detail))
    if contested > _MAX_CONTESTED:
        detail = f"{contested} slices share a position with a different image, and no attribute tells them apart"
        return Pixels(stack, hu, 0, NotAnalyzed(Reason.IRREGULAR_GEOMETRY, detail))
    sample = np.stack([thumbnails[index] for index in sorted(thumbnails)])
    return Pixels(stack, hu, 0, _find_not_hu(stack, thumbnails) or _find_misfit(sample))


def decode_slice(frame: Frame) -> Plane | str:
    """The slice in HU, or why it cannot be decoded."""
    ahead = frame.image.decoded.pop(frame.index, None)
    if ahead is not None:
        return ahead
    try:
        return to_hu(read_stored(frame), frame)
    except UndecodableFrame as error:
        return str(error)
    except Exception as error:  # Each codec raises errors of its own.
        if trouble_of(error):
            raise
        return "the data is damaged"


def decode_ahead(frame: Frame) -> None:
    """Keep the slice with its image, until `decode_slice` is next asked for it."""
    if max(frame.shape) > _MAX_SIDE_AHEAD:  # Its stack has yet to be checked, and may be refused for its size.
        return
    plane = decode_slice(frame)
    if not isinstance(plane, str):
        frame.image.decoded[frame.index] = plane


def is_lossy(stack: Stack) -> bool:
    """Going by the header's flag, or where that is absent, by a transfer syntax that permits loss."""
    for frame in stack.slices:
        header = frame.image.header
        flag = text(header, "LossyImageCompression")
        if flag == "01" or (not flag and text(header.file_meta, "TransferSyntaxUID") in _LOSSY_SYNTAXES):
            return True
    return False


def _settle_repeats(stack: Stack, pool: ThreadPoolExecutor) -> tuple[Stack, int]:
    """Keep at each place the image that is most like its neighbours, and count the places where they differ."""
    if not stack.repeats:
        return stack, 0
    rivals: dict[int, list[Frame]] = defaultdict(list)
    for index, frame in stack.repeats:
        rivals[index].append(frame)

    def settle(index: int) -> tuple[Frame, bool]:
        planes = _decodable([stack.slices[index], *rivals[index]])
        first = next(iter(planes), stack.slices[index])
        if all(np.array_equal(plane, planes[first]) for plane in planes.values()):
            return first, False
        around = _decodable([*stack.slices[max(index - 1, 0) : index], *stack.slices[index + 1 : index + 2]]).values()
        misfit = {frame: sum(np.abs(planes[frame].astype(int) - other).sum() for other in around) for frame in planes}
        return min(misfit, key=misfit.__getitem__), True

    slices = list(stack.slices)
    contested = 0
    for index, (frame, differ) in zip(rivals, pool.map(settle, rivals), strict=True):
        slices[index] = frame
        contested += differ
    left_out = [f"other images at {contested} of its positions"] if contested else []
    return replace(stack, slices=slices, repeats=[], left_out=stack.left_out + left_out), contested


def _decodable(frames: list[Frame]) -> dict[Frame, Plane]:
    planes = {frame: decode_slice(frame) for frame in frames}
    return {frame: plane for frame, plane in planes.items() if not isinstance(plane, str)}


def _find_not_hu(stack: Stack, thumbnails: dict[int, Plane]) -> NotAnalyzed | None:
    """Slices that are scaled alike are judged together, so that sound ones do not hide the others."""
    alike = defaultdict(list)
    for index in thumbnails:
        frame = stack.slices[index]
        alike[frame.slope, frame.intercept].append(index)
    groups = list(alike.values()) if len(alike) <= _MAX_SCALINGS else [list(thumbnails)]
    for group in groups:
        sample = np.stack([thumbnails[index] for index in group])
        if fault := find_misplaced(sample, describe_scaling(stack.slices[min(group)])):
            return fault
    return None


def _find_misfit(sample: NDArray[np.int16]) -> NotAnalyzed | None:
    """A slice of a true volume is more like each of its neighbours than they are like each other."""
    clipped = sample.clip(-1000, 500)
    bands = np.array_split(clipped, min(_BANDS, clipped.shape[1]), axis=1)
    steps_hu, across_hu = (
        np.array([np.abs(band[apart:] - band[:-apart]).mean(axis=(1, 2)) for band in bands]) for apart in (1, 2)
    )
    nearer_hu = np.minimum(steps_hu[:, :-1], steps_hu[:, 1:])
    alternating = nearer_hu.mean(axis=0) > 1.1 * across_hu.mean(axis=0) + 1
    if ndimage.binary_erosion(alternating, np.ones(_MIN_ALTERNATING)).any():
        detail = "the slices alternate between two acquisitions, and no attribute tells them apart"
        return NotAnalyzed(Reason.IRREGULAR_GEOMETRY, detail)
    # JPEG has no checksum. A damaged stream decodes to a band of nonsense.
    if garbled := int((nearer_hu > 2 * across_hu + _GARBLED_HU).any(axis=0).sum()):
        detail = f"{garbled} of {len(sample)} slices do not fit between their neighbours"
        return NotAnalyzed(Reason.CORRUPT_PIXELS, detail)
    return None
