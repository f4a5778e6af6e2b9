"""A nodule's outline and size."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Segment:
    """A nodule's voxels. `mask` covers `box` of the source's (slice, row, column) grid."""

    box: tuple[slice, ...]
    mask: NDArray[np.bool_]
    key_slice: int
    """The index of the slice that holds the long axis."""

    def pixels_in(self, slice_index: int) -> NDArray[np.intp]:
        """The source's (row, column) of each of the nodule's pixels in one slice."""
        corner = np.array([self.box[1].start, self.box[2].start], np.intp)
        return np.argwhere(self.mask[slice_index - self.box[0].start]) + corner


def mean_diameter_mm(long_axis_mm: float, short_axis_mm: float) -> float:
    """The mean of the axes as they are reported, to a tenth of a millimetre."""
    return round((round(long_axis_mm, 1) + round(short_axis_mm, 1)) / 2, 1)
