"""Label the lungs of a training scan by thresholds. The anatomy network learns from these labels.

The rules hold for the aerated chests of a training set. They fail on dense disease, which the network is there for.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pulmonode.models.imaging.lungs import LEFT, RIGHT, TISSUE_HU
from pulmonode.models.imaging.morphology import dilate, erode, geodesic_dilate
from pulmonode.models.imaging.volume import Bools, Volume, bounding_box

_IN_PLANE = (0, 1, 1)
_MIN_LUNG_ML = 100
_PARENCHYMA_HU = (-960, -500)
_MIN_PARENCHYMA_SHARE = 0.2  # Bowel gas and sinuses are plain air inside.
_AIRWAY_VOXELS = 90
_AIRWAY_ASIDE_VOXELS = 12
_CLOSING_VOXELS = 3.2  # Takes in the vessels, and leaves out the aorta.


def draft_lungs(coarse: Volume) -> NDArray[np.uint8]:
    """RIGHT, LEFT or 0 for each voxel of the coarse grid."""
    sides = np.zeros(coarse.hu.shape, np.uint8)
    air = _lung_air(coarse)
    if not air.any():
        return sides
    box = bounding_box(dilate(air, 5))
    for side, lung in _parted(_without_trachea(air[box])).items():
        outside = ndimage.distance_transform_edt(~lung) > _CLOSING_VOXELS
        closed = ndimage.distance_transform_edt(~outside) > _CLOSING_VOXELS
        sides[box][(closed & (sides[box] == 0)) | lung] = side
    return sides


def _lung_air(coarse: Volume) -> Bools:
    """The largest spongy spaces that the body encloses."""
    tissue = coarse.hu > TISSUE_HU
    trunk = dilate(_largest_parts(erode(tissue, _IN_PLANE), 1), _IN_PLANE)
    in_plane = ndimage.generate_binary_structure(2, 1)[None]
    enclosed = ndimage.binary_fill_holes(trunk | geodesic_dilate(trunk, tissue, 3), in_plane)
    cores, count = ndimage.label(erode(~tissue, _IN_PLANE))
    spongy = (coarse.hu > _PARENCHYMA_HU[0]) & (coarse.hu < _PARENCHYMA_HU[1])
    voxels = np.bincount(cores.ravel(), minlength=count + 1)
    is_lung = np.bincount(cores[enclosed], minlength=count + 1) > 0.4 * voxels
    is_lung &= np.bincount(cores[spongy], minlength=count + 1) > _MIN_PARENCHYMA_SHARE * voxels
    is_lung &= voxels * coarse.voxel_mm3 > 1000 * _MIN_LUNG_ML
    is_lung[0] = False
    if not is_lung.any():
        return np.zeros_like(tissue)
    is_lung &= voxels > 0.2 * voxels[is_lung].max()
    return geodesic_dilate(is_lung[cores], ~tissue, 8)


def _without_trachea(air: Bools) -> Bools:
    """Drop the small round spaces near the midline, above the lungs' lowest third."""
    air = air.copy()
    slices, _, columns = np.nonzero(air)
    midline = (columns.min() + columns.max()) / 2
    for index in range(int(np.percentile(slices, 33)), len(air)):
        spaces, _ = ndimage.label(air[index])
        for number, box in enumerate(ndimage.find_objects(spaces), 1):
            space = spaces[box] == number
            aside = abs((box[1].start + box[1].stop - 1) / 2 - midline)
            if space.sum() < _AIRWAY_VOXELS and aside < _AIRWAY_ASIDE_VOXELS:
                air[index][box] &= ~space
    return air


def _parted(air: Bools) -> dict[int, Bools]:
    """Wear the air down until it falls into two lungs, then let both grow back."""
    depth = ndimage.distance_transform_edt(air)
    for least_depth in (1.0, 1.5, 2.0, 3.0, 4.0, 6.0):
        parts, count = ndimage.label(_largest_parts(depth > least_depth, 2))
        sizes = np.bincount(parts.ravel())[1:]
        if count == 2 and sizes.min() > 0.15 * sizes.max():
            break
    else:
        return {}
    right, left = sorted((parts == 1, parts == 2), key=lambda part: np.nonzero(part)[2].mean())
    for _ in range(int(least_depth) + 7):
        right = geodesic_dilate(right, air & ~left, 1)
        left = geodesic_dilate(left, air & ~right, 1)
    return {RIGHT: right, LEFT: left}


def _largest_parts(mask: Bools, count: int) -> Bools:
    parts, _ = ndimage.label(mask)
    largest = np.argsort(-np.bincount(parts.ravel())[1:])[:count] + 1
    return np.isin(parts, largest)
