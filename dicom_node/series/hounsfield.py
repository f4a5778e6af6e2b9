"""Turn stored values into Hounsfield units as the header declares, and check that the outcome is plausible."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.pixels.processing import apply_modality_lut
from scipy import ndimage

from pulmonode.dicom_node.series.files import value
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.dicom_node.series.numbers import whole_number
from pulmonode.schema.reasons import NotAnalyzed, Reason

AIR_HU = -1024
_MAX_HU = 32767
_BEYOND_METAL_HU = 30000
_OTHER_UNITS = re.compile(r"HU_MOD|Z_EFF|EDW?|MGML|PCT|OD|.*[/%].*", re.IGNORECASE)
_MIN_PADDING_HU = -900


def to_hu(stored: NDArray[Any], frame: Frame) -> NDArray[np.int16]:
    header = frame.image.header
    declared = (value(header, keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    padding = sorted(limit for limit in declared if isinstance(limit, int))
    values = stored
    if not frame.has_rescale and value(header, "ModalityLUTSequence"):
        values = apply_modality_lut(stored.astype(np.int32), header)
    hu = _rescale(values, frame.slope, frame.intercept)
    # Some files declare a padding value that they never pad with, and that tissue has too.
    if padding and padding[0] <= int(stored[0, 0]) <= padding[-1]:
        hu[(stored >= padding[0]) & (stored <= padding[-1])] = AIR_HU
    elif hu[0, 0] > _MIN_PADDING_HU:
        _clear_corners(hu)
    return hu


def find_other_unit(frame: Frame) -> NotAnalyzed | None:
    """A spectral map or a coloured picture. `US`, for unspecified, is common on true HU, and is left to the pixels."""
    unit = frame.attributes.text("RescaleType")
    if _OTHER_UNITS.fullmatch(unit):
        return NotAnalyzed(Reason.NOT_HOUNSFIELD, f"the RescaleType is {unit[:16]}, not HU")
    if whole_number(frame.image.header, "SamplesPerPixel", 1) != 1:
        return NotAnalyzed(Reason.NOT_HOUNSFIELD, "the images are in colour")
    return None


def find_misplaced(sample: NDArray[np.int16], declared: str) -> NotAnalyzed | None:
    """Whether air and tissue lie where they should in a sample of a scan. `declared` says how it was scaled."""
    measured = sample[sample > AIR_HU]
    matter = measured[measured > -500]
    if 3 * np.count_nonzero(np.abs(matter) <= 200) <= len(matter):
        fault = "no soft tissue lies near 0"
    elif (measured < -850).mean() < 0.01 and not _is_all_inside_the_body(measured):
        fault = "no air lies near -1000"
    else:
        return None
    return NotAnalyzed(Reason.NOT_HOUNSFIELD, f"the pixel values are not Hounsfield units: {fault}, {declared}")


def describe_scaling(frame: Frame) -> str:
    header = frame.image.header
    if frame.has_rescale:
        scaling = f"with RescaleSlope {frame.slope:g} and RescaleIntercept {frame.intercept:g}"
    elif value(header, "ModalityLUTSequence"):
        scaling = "with the Modality LUT"
    else:
        scaling = "with no rescale (RescaleIntercept is missing)"
    bits = (f"{key} {whole_number(header, key, 0)}" for key in ("BitsStored", "HighBit", "PixelRepresentation"))
    return ", ".join([scaling, *bits])


def _is_all_inside_the_body(measured: NDArray[np.int16]) -> bool:
    """A small field may show no air. It still has fat or noise below water, and is mostly neither gas nor bone.

    Nor do its lowest values pile up, as those of air do after a wrong slope or a window.
    """
    lowest, low, median, high = np.percentile(measured, (0.5, 10, 50, 90))
    return bool(lowest < -30 and low - lowest > 4 and median > -500 and high <= 700)


def _rescale(values: NDArray[Any], slope: float, intercept: float) -> NDArray[np.int16]:
    if values.dtype == np.uint16 and 2**15 * slope + intercept > _BEYOND_METAL_HU:
        values = values.view(np.int16)  # Nothing is so dense: the upper half of the range holds negative numbers.
    if slope != 1 or not intercept.is_integer() or abs(intercept) >= _BEYOND_METAL_HU or values.itemsize != 2:
        scaled = np.rint(values * np.float32(slope) + np.float32(intercept))
        return np.asarray(scaled.clip(AIR_HU, _MAX_HU).astype(np.int16))
    shift = int(intercept)
    limits = np.iinfo(values.dtype)
    hu = values.clip(max(AIR_HU - shift, limits.min), min(_MAX_HU - shift, limits.max)).astype(np.int16, copy=False)
    hu += np.int16(shift)  # What wrapped round in the cast wraps back.
    return np.asarray(hu)


def _clear_corners(hu: NDArray[np.int16]) -> None:
    """One exact value in all four corners is padding around a round field, whether or not it is declared."""
    corners = np.ix_([0, -1], [0, -1])
    if (hu[np.ix_([0, 1, -2, -1], [0, 1, -2, -1])] == hu[0, 0]).all():
        regions, _ = ndimage.label(hu == hu[0, 0])
        hu[np.isin(regions, regions[corners])] = AIR_HU
