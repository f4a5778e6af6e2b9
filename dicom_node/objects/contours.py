"""The outline of a mask."""

import numpy as np
from contourpy import contour_generator
from numpy.typing import NDArray


def contours(mask: NDArray[np.bool_]) -> list[NDArray[np.float64]]:
    """Closed lines of (column, row), where the first pixel spans 0 to 1, as in DICOM's image coordinates."""
    lines = contour_generator(z=np.pad(mask, 1).astype(float), line_type="Separate").lines(0.5)
    return [np.asarray(line) - 0.5 for line in lines]
