"""Measure an outlined nodule as a radiologist would, on the scan's own slices."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull

from pulmonode.models.imaging.volume import Bools, Floats, Volume, bounding_box

NoduleType = Literal["non-solid", "part-solid", "solid"]
TYPES: tuple[NoduleType, ...] = get_args(NoduleType)

Calcification = Literal["benign pattern", "other"]

SOLID_HU = -300
CALCIUM_HU = 250
_CALCIFIED_SHARE = 0.05
_CORE_DEPTH = 0.6
_CAVITY_HU = -500
# Nearer to a pixel's centre than its edge: an outline's outermost pixels stand out of the true margin.
_PIXEL_REACH = 0.15
_PIXEL_ENDS = _PIXEL_REACH * np.array([[0, -1, 0], [0, 1, 0], [0, 0, -1], [0, 0, 1]])


@dataclass(frozen=True)
class Outline:
    """A mask over a box of the source's voxels."""

    box: tuple[slice, ...]
    mask: Bools

    @classmethod
    def around(cls, mask: Bools, first: NDArray[np.intp]) -> "Outline":
        """The tightest outline of a mask whose first voxel is the source's `first`."""
        tight = bounding_box(mask)
        starts = first.tolist()
        box = tuple(slice(side.start + start, side.stop + start) for side, start in zip(tight, starts, strict=True))
        return cls(box, mask[tight])

    def voxels_shared_with(self, other: "Outline") -> int:
        voxels = np.argwhere(self.mask) + [side.start for side in self.box] - [side.start for side in other.box]
        is_in_box = ((voxels >= 0) & (voxels < other.mask.shape)).all(axis=1)
        return int(other.mask[tuple(voxels[is_in_box].T)].sum())


@dataclass(frozen=True)
class Axes:
    """The longest line across a mask in any slice, and the mask's width at right angles to it there."""

    long_ends_lps_mm: Floats
    long_mm: float
    short_mm: float


@dataclass(frozen=True)
class Appearance:
    """What a network judged of a nodule. None is not judged."""

    type: NoduleType
    spiculated: bool | None = None
    benign_pattern: bool | None = None


@dataclass(frozen=True)
class SolidCore:
    volume_mm3: float
    long_axis_mm: float
    short_axis_mm: float


@dataclass(frozen=True)
class Measures:
    """`core_hu` is the density away from the edge, which partial volume thins."""

    volume_mm3: float
    axes: Axes
    core_hu: float
    type: NoduleType
    solid_core: SolidCore | None
    calcification: Calcification | None
    spiculated: bool | None


def measure(volume: Volume, mask: Bools, appearance: Appearance) -> Measures:
    return Measures(
        volume_mm3=int(mask.sum()) * volume.voxel_mm3,
        axes=axial_axes(volume, mask),
        core_hu=_core_hu(volume, mask, appearance.type),
        type=appearance.type,
        solid_core=_solid_core(volume, mask) if appearance.type == "part-solid" else None,
        calcification=_calcification(volume, mask, appearance),
        spiculated=appearance.spiculated,
    )


def equivalent_diameter_mm(volume_mm3: float) -> float:
    return float((6 * volume_mm3 / np.pi) ** (1 / 3))


def axial_axes(volume: Volume, mask: Bools) -> Axes:
    slices = np.flatnonzero(mask.any(axis=(1, 2))).tolist()
    return max((_axes_in_slice(volume, mask, index) for index in slices), key=lambda axes: round(axes.long_mm, 3))


def _axes_in_slice(volume: Volume, mask: Bools, slice_index: int) -> Axes:
    plane = mask[slice_index]
    pixels = np.insert(np.argwhere(plane & ~ndimage.binary_erosion(plane)), 0, slice_index, axis=1)
    edge = (pixels[:, None] + _PIXEL_ENDS).reshape(-1, 3)
    hull_mm = volume.to_lps(edge[ConvexHull(edge[:, 1:]).vertices])
    distances_mm = np.linalg.norm(hull_mm[:, None] - hull_mm, axis=2)
    ends_mm = hull_mm[list(np.unravel_index(distances_mm.argmax(), distances_mm.shape))]
    across = np.cross(np.cross(volume.affine[:3, 1], volume.affine[:3, 2]), ends_mm[1] - ends_mm[0])
    return Axes(ends_mm, float(distances_mm.max()), float(np.ptp(hull_mm @ across) / np.linalg.norm(across)))


def _core_hu(volume: Volume, mask: Bools, nodule_type: NoduleType) -> float:
    """The mean of the inner voxels, on the slices through the middle. A solid lesion's cavities do not count."""
    if nodule_type == "solid":
        is_dense = mask & (volume.hu > _CAVITY_HU)
        mask = is_dense if is_dense.any() else mask
    step = max(min(mask.shape[1:]) // 32, 1)  # A mass has voxels to spare.
    hu = volume.hu[:, ::step, ::step]
    mask = mask[:, ::step, ::step]
    spacing_mm = volume.spacing_mm * (1, step, step)
    depth_mm = ndimage.distance_transform_edt(np.pad(mask, 1), spacing_mm)[1:-1, 1:-1, 1:-1]
    is_inner = depth_mm >= _CORE_DEPTH * depth_mm.max()
    counts = is_inner.sum(axis=(1, 2))
    fullest = counts >= counts.max() / 2
    slice_hu = (hu * is_inner).sum(axis=(1, 2))[fullest] / counts[fullest]
    return float(slice_hu.max() if nodule_type == "solid" and len(slice_hu) <= 3 else np.median(slice_hu))


def _calcification(volume: Volume, mask: Bools, appearance: Appearance) -> Calcification | None:
    """Calcium must be there in HU. Whether its pattern is a benign one is the network's to say."""
    if appearance.benign_pattern and volume.hu[mask].max() >= CALCIUM_HU:
        return "benign pattern"
    hu = ndimage.uniform_filter(volume.hu, (1, 3, 3))[mask]  # A sharp kernel's noise is not calcium.
    return "other" if (hu >= CALCIUM_HU).mean() >= _CALCIFIED_SHARE else None


def _solid_core(volume: Volume, mask: Bools) -> SolidCore | None:
    """The largest connected piece that is denser than ground glass."""
    pieces, count = ndimage.label(mask & (volume.hu > SOLID_HU))
    if not count:
        return None
    core = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
    axes = axial_axes(volume, core)
    return SolidCore(int(core.sum()) * volume.voxel_mm3, axes.long_mm, axes.short_mm)
