"""Measure an outlined nodule as a radiologist would, on the scan's own slices."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from pulmonode.models.imaging.volume import Bools, Floats, Volume

NoduleType = Literal["non-solid", "part-solid", "solid"]

SOLID_HU = -300
CALCIUM_HU = 250
_CALCIUM_PERCENTILE = 75
_EDGE_MIDDLES = np.array([[0, -0.5, 0], [0, 0.5, 0], [0, 0, -0.5], [0, 0, 0.5]])


@dataclass(frozen=True)
class Axes:
    """The longest line across a mask in any slice, and the mask's width at right angles to it there."""

    long_ends_lps_mm: Floats
    long_mm: float
    short_mm: float


@dataclass(frozen=True)
class SolidCore:
    volume_mm3: float
    long_axis_mm: float


@dataclass(frozen=True)
class Measures:
    volume_mm3: float
    axes: Axes
    mean_hu: float
    type: NoduleType
    solid_core: SolidCore | None
    calcified: bool


def measure(volume: Volume, mask: Bools, nodule_type: NoduleType) -> Measures:
    hu = volume.hu[mask]
    calcified = bool(np.percentile(hu, _CALCIUM_PERCENTILE) >= CALCIUM_HU)
    return Measures(
        volume_mm3=len(hu) * volume.voxel_mm3,
        axes=axial_axes(volume, mask),
        mean_hu=float(hu.mean()),
        type=nodule_type,
        solid_core=_solid_core(volume, mask) if nodule_type == "part-solid" else None,
        calcified=calcified,
    )


def equivalent_diameter_mm(volume_mm3: float) -> float:
    return float((6 * volume_mm3 / np.pi) ** (1 / 3))


def axial_axes(volume: Volume, mask: Bools) -> Axes:
    levels = np.flatnonzero(mask.any(axis=(1, 2))).tolist()
    return max((_axes_in_slice(volume, mask, level) for level in levels), key=lambda axes: round(axes.long_mm, 3))


def _axes_in_slice(volume: Volume, mask: Bools, level: int) -> Axes:
    pixels = np.insert(np.argwhere(mask[level]), 0, level, axis=1)
    edge = (pixels[:, None] + _EDGE_MIDDLES).reshape(-1, 3)
    hull_mm = volume.to_lps(edge[ConvexHull(edge[:, 1:]).vertices])
    distances_mm = np.linalg.norm(hull_mm[:, None] - hull_mm, axis=2)
    ends_mm = hull_mm[list(np.unravel_index(distances_mm.argmax(), distances_mm.shape))]
    across = np.cross(np.cross(volume.affine[:3, 1], volume.affine[:3, 2]), ends_mm[1] - ends_mm[0])
    return Axes(ends_mm, float(distances_mm.max()), float(np.ptp(hull_mm @ across) / np.linalg.norm(across)))


def _solid_core(volume: Volume, mask: Bools) -> SolidCore | None:
    """The largest connected piece that is denser than ground glass."""
    pieces, count = ndimage.label(mask & (volume.hu > SOLID_HU))
    if not count:
        return None
    core = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
    return SolidCore(int(core.sum()) * volume.voxel_mm3, axial_axes(volume, core).long_mm)
