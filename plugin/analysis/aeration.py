"""How much air a scan's lungs hold, which tells an inspiration from an expiration."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pulmonode.dicom_node.series.pixels import decode_slice
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.models.imaging.lungs import Chest

_SAMPLED_MM = 20
_CELL_MM = 4
_TISSUE_HU = -400


def lung_air_ml(chest: Chest) -> float:
    hu = chest.coarse_on_host.hu[chest.lungs]
    return _air_share(hu) * chest.coarse.voxel_mm3 / 1000


def estimate_air_ml(stack: Stack) -> float:
    """The air inside the body, from a slice every 2 cm. It shows whether a stack is worth decoding whole."""
    depths_mm = np.arange(stack.depths_mm[0] + _SAMPLED_MM / 2, stack.depths_mm[-1], _SAMPLED_MM)
    pixel_mm = stack.slices[0].pixel_mm
    cell = np.maximum(np.round(_CELL_MM / pixel_mm), 1).astype(int)
    air = 0.0
    for index in np.searchsorted(stack.depths_mm, depths_mm):
        plane = decode_slice(stack.slices[index])
        if isinstance(plane, str):
            continue
        rows, columns = plane.shape // cell
        hu = plane[: rows * cell[0], : columns * cell[1]].reshape(rows, cell[0], columns, cell[1]).mean(axis=(1, 3))
        body = ndimage.binary_opening(hu > _TISSUE_HU)  # Without the table's thin shell.
        air += _air_share(hu[ndimage.binary_fill_holes(body) & (hu <= _TISSUE_HU)])
    return air * float((cell * pixel_mm).prod()) * _SAMPLED_MM / 1000


def _air_share(hu: NDArray[np.int16]) -> float:
    """Summed over the voxels."""
    return float(np.clip(hu / -1000, 0, 1).sum())
