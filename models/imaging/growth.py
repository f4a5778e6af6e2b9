"""Pair nodules across two scans, and tell change from measurement error."""

import math

import numpy as np
from scipy.spatial.distance import cdist

from pulmonode.models.imaging.measure import equivalent_diameter_mm
from pulmonode.models.imaging.volume import Floats
from pulmonode.schema.change import IntervalChange

# The repeat error of a volume, by diameter in mm: QIBA's small nodule profile to 12 mm, then the BTS guideline's 25%.
_REPEAT_ERROR = {6: 0.80, 8: 0.53, 10: 0.39, 12: 0.30, 15: 0.25}
_MIN_CHANGE_MM = 0.7
_BLUR_PER_SLICE_MM = 0.4
_REACH_MM = 6.0


def reach_mm(diameter_mm: float) -> float:
    """How far from its registered place a nodule may be found."""
    return max(_REACH_MM, diameter_mm / 2)


def pair(first: Floats, second: Floats) -> dict[int, int]:
    """Rows are (x, y, z, diameter) in one space. The pairs with the least distance in all, each nodule used once."""
    if not (len(first) and len(second)):
        return {}
    from scipy.optimize import linear_sum_assignment  # It is slow to import, and a first scan does without it.

    distances_mm = cdist(first[:, :3], second[:, :3])
    reaches_mm = np.vectorize(reach_mm, otypes=[float])(np.maximum.outer(first[:, 3], second[:, 3]))
    # A pair is worth as much as it is inside its reach, so no close pair is broken up to make two loose ones.
    gains = np.maximum(1 - distances_mm / reaches_mm, 0)
    rows, columns = linear_sum_assignment(gains, maximize=True)
    return {int(row): int(column) for row, column in zip(rows, columns, strict=True) if gains[row, column] > 0}


def repeat_error(volume_mm3: float) -> float:
    """The share by which a second measurement of an unchanged nodule may exceed the first."""
    return float(np.interp(equivalent_diameter_mm(volume_mm3), list(_REPEAT_ERROR), list(_REPEAT_ERROR.values())))


def interval_change(before_mm3: float, after_mm3: float, thickness_mm: float) -> IntervalChange:
    """Grown or shrunk only where the change is beyond the repeat error, and what the thicker slices can blur."""
    smaller_mm3, larger_mm3 = sorted([before_mm3, after_mm3])
    change_mm = equivalent_diameter_mm(after_mm3) - equivalent_diameter_mm(before_mm3)
    blur_mm = max(_MIN_CHANGE_MM, _BLUR_PER_SLICE_MM * thickness_mm)
    if larger_mm3 < smaller_mm3 * (1 + repeat_error(smaller_mm3)) or abs(change_mm) < blur_mm:
        return IntervalChange.STABLE
    return IntervalChange.GROWN if change_mm > 0 else IntervalChange.SHRUNK


def doubling_days(before_mm3: float, after_mm3: float, days: int) -> float:
    return days * math.log(2) / math.log(after_mm3 / before_mm3)
