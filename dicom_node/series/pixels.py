"""Decode a stack to Hounsfield units."""

import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.utils import iter_pixels

from pulmonode.dicom_node.series import codecs
from pulmonode.dicom_node.series.files import Image, text, value
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.schema.reasons import NotAnalyzed, Reason

AIR_HU = -1024
_THREADS = min(len(os.sched_getaffinity(0)), 16)
_BANDS = 8
_GARBLED_HU = 100
_LOSSY_SYNTAXES = {uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000}


@dataclass(frozen=True)
class Pixels:
    """HU by (slice, row, column). With a `fault`, they serve only to tell whether this is a chest."""

    hu: NDArray[np.int16]
    undecoded: int
    fault: NotAnalyzed | None


def decode(stack: Stack) -> Pixels:
    hu = np.empty((len(stack.frames), *stack.frames[0].shape), np.int16)
    filled = np.zeros(len(hu), bool)

    def take(slots: list[tuple[int, Frame]]) -> int:
        """Fill empty slices, and count those that are already filled with another image."""
        differing = 0
        with suppress(Exception):  # Each codec raises errors of its own. What is left empty is refused below.
            for (index, _), plane in zip(slots, _planes(slots), strict=True):
                if filled[index]:
                    differing += not np.array_equal(hu[index], plane)
                else:
                    hu[index], filled[index] = plane, True
        return differing

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(take, _by_image(list(enumerate(stack.frames)))))
    conflicts = sum(map(take, _by_image(stack.repeats)))
    hu[~filled] = AIR_HU
    undecoded = int((~filled).sum())
    fault = None
    if undecoded:
        fault = NotAnalyzed(Reason.CORRUPT_PIXELS, f"{undecoded} of {len(hu)} slices could not be decoded")
    elif garbled := _count_garbled(hu):
        fault = NotAnalyzed(Reason.CORRUPT_PIXELS, f"{garbled} of {len(hu)} slices do not fit between their neighbours")
    elif conflicts:
        fault = NotAnalyzed(Reason.IRREGULAR_GEOMETRY, f"{conflicts} slices share a position with a different image")
    return Pixels(hu, undecoded, fault)


def is_lossy(stack: Stack) -> bool:
    """Going by the header's flag, or where that is absent, by a transfer syntax that permits loss."""
    headers = [frame.image.header for frame in stack.frames]
    return any(
        (flag := text(header, "LossyImageCompression")) == "01"
        or (not flag and text(header.file_meta, "TransferSyntaxUID") in _LOSSY_SYNTAXES)
        for header in headers
    )


def _count_garbled(hu: NDArray[np.int16]) -> int:
    """JPEG has no checksum. A damaged stream decodes to a band of nonsense, unlike the slices on both sides."""
    sample = hu[:, ::4, ::4].clip(-1000, 500)
    garbled = np.zeros(max(len(hu) - 2, 0), bool)
    for band in np.array_split(sample, min(_BANDS, sample.shape[1]), axis=1):
        steps_hu, across_hu = (abs(band[apart:] - band[:-apart]).mean(axis=(1, 2)) for apart in (1, 2))
        garbled |= np.minimum(steps_hu[:-1], steps_hu[1:]) > 2 * across_hu + _GARBLED_HU
    return int(garbled.sum())


def _by_image(slots: list[tuple[int, Frame]]) -> list[list[tuple[int, Frame]]]:
    groups: dict[Image, list[tuple[int, Frame]]] = defaultdict(list)
    for slot in slots:
        groups[slot[1].image].append(slot)
    return [sorted(group, key=lambda slot: slot[1].index) for group in groups.values()]


def _planes(slots: list[tuple[int, Frame]]) -> Iterator[NDArray[np.int16]]:
    frames = [frame for _, frame in slots]
    dataset = frames[0].image.with_pixels()
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    syntax, indices = dataset.file_meta.TransferSyntaxUID, [frame.index for frame in frames]
    if syntax in uid.JPEGTransferSyntaxes:
        planes: Iterator[NDArray[Any]] = (_decode_jpeg(dataset, index) for index in indices)
    else:
        planes = iter_pixels(
            dataset, indices=indices, decoding_plugin=codecs.PLUGIN * (syntax in codecs.DECODER_DEPENDENCIES)
        )
    for frame, stored in zip(frames, planes, strict=True):
        yield _to_hu(stored.reshape(frame.shape), frame)


def _decode_jpeg(dataset: Dataset, index: int) -> NDArray[Any]:
    """Of pydicom's own JPEG codecs, one is under the GPL and the other ends the process on a damaged header."""
    stream = get_frame(dataset.PixelData, index, number_of_frames=int(value(dataset, "NumberOfFrames") or 1))
    unused = 16 - dataset.BitsStored
    bits = imagecodecs.jpeg8_decode(
        stream, out=np.empty((dataset.Rows, dataset.Columns), np.uint16 if dataset.BitsStored > 8 else np.uint8)
    )
    return np.asarray(
        (bits.astype(np.uint16) << unused).view(np.int16 if dataset.PixelRepresentation else np.uint16) >> unused
    )


def _to_hu(stored: NDArray[Any], frame: Frame) -> NDArray[np.int16]:
    if (
        frame.slope == 1
        and frame.intercept.is_integer()
        and abs(frame.intercept) < 30000
        and stored.dtype.itemsize == 2
    ):
        shift, limits = int(frame.intercept), np.iinfo(stored.dtype)
        hu = stored.clip(max(AIR_HU - shift, limits.min), min(32767 - shift, limits.max)).astype(np.int16, copy=False)
        hu += np.int16(shift)  # What wrapped round in the cast wraps back.
    else:
        hu = (
            np.rint(stored * np.float32(frame.slope) + np.float32(frame.intercept)).clip(AIR_HU, 32767).astype(np.int16)
        )
    padding = value(frame.image.header, "PixelPaddingValue")
    # Some files declare a padding value that they never pad with, and that tissue has too.
    if isinstance(padding, int) and stored[0, 0] == padding:
        hu[stored == padding] = AIR_HU
    return np.asarray(hu)
