"""Change a nodule's outline by geometry alone. No network is needed."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from pulmonode.models.imaging.measure import axial_axes, equivalent_diameter_mm
from pulmonode.models.imaging.volume import Bools, Floats, Volume, bounding_box
from pulmonode.schema.segment import Segment

Box = tuple[slice, ...]

_LUNG_TO_TISSUE_HU = (-1000, 0)
_DENSITY_PULL_MM = 1.5


def segment_of(volume: Volume, box: Box, mask: Bools) -> Segment:
    """In the tightest box, and with the slice of the long axis as its key."""
    tight = bounding_box(mask)
    box = tuple(
        slice(side.start + inner.start, side.start + inner.stop) for side, inner in zip(box, tight, strict=True)
    )
    long_axis_end = axial_axes(volume.crop(box), mask[tight]).long_ends_lps_mm[0]
    return Segment(box, mask[tight], round(volume.to_index(long_axis_end)[0]))


def voxels_in(box: Box, segments: Iterable[Segment]) -> Bools:
    """The voxels of a box that belong to any of the segments."""
    mask = np.zeros([side.stop - side.start for side in box], bool)
    for segment in segments:
        low = np.maximum(_corner(box), _corner(segment.box))
        high = np.minimum(np.add(_corner(box), mask.shape), np.add(_corner(segment.box), segment.mask.shape))
        if (low < high).all():
            here = tuple(map(slice, low - _corner(box), high - _corner(box)))
            there = tuple(map(slice, low - _corner(segment.box), high - _corner(segment.box)))
            mask[here] |= segment.mask[there]
    return mask


def resized(volume: Volume, segment: Segment, by_mm: float, others: Iterable[Segment]) -> Segment:
    """The outline with the volume of a ball that is so much wider. It keeps one voxel, and takes none of the others'.

    Voxels join from the margin outwards and leave from it inwards. Denser ones join sooner and leave later.
    """
    diameter_mm = max(equivalent_diameter_mm(segment.mask.sum() * volume.voxel_mm3) + by_mm, 0)
    count = max(round(np.pi / 6 * diameter_mm**3 / volume.voxel_mm3), 1)
    box = _widened(segment.box, max(by_mm, 0) + _DENSITY_PULL_MM, volume)
    mask = voxels_in(box, [segment])
    if by_mm > 0:
        is_allowed = mask | ~voxels_in(box, others)
        depth_mm = -ndimage.distance_transform_edt(~mask, volume.spacing_mm)
        depth_mm[mask] = np.inf
    else:
        is_allowed = mask
        depth_mm = ndimage.distance_transform_edt(np.pad(mask, 1), volume.spacing_mm)[1:-1, 1:-1, 1:-1]
    hu = ndimage.uniform_filter(volume.hu[box].astype(np.float32), (1, 3, 3))
    priority = depth_mm + np.interp(hu, _LUNG_TO_TISSUE_HU, (0, _DENSITY_PULL_MM))
    allowed = np.flatnonzero(is_allowed)
    chosen = np.zeros_like(mask)
    chosen.flat[allowed[np.argsort(-priority.flat[allowed], kind="stable")[:count]]] = True
    return segment_of(volume, box, chosen)


def ball(volume: Volume, center_lps_mm: Floats, diameter_mm: float) -> Segment:
    """It holds at least the voxel at its centre, which must lie in the volume."""
    center = np.round(volume.to_index(center_lps_mm)).astype(int).tolist()
    box = _widened(tuple(slice(index, index + 1) for index in center), diameter_mm / 2, volume)
    indices = np.moveaxis(np.mgrid[box], 0, -1)
    distances_mm = np.linalg.norm(volume.to_lps(indices) - center_lps_mm, axis=-1)
    return segment_of(volume, box, distances_mm <= max(diameter_mm / 2, distances_mm.min()))


def contrast_hu(volume: Volume, segment: Segment) -> float:
    """How much denser an outline is than the lung around it."""
    box = _widened(segment.box, 5, volume)
    mask = voxels_in(box, [segment])
    hu = volume.hu[box]
    return float(hu[mask].mean() - np.percentile(hu, 30))


def centroid_lps_mm(volume: Volume, segment: Segment) -> Floats:
    return volume.to_lps(np.argwhere(segment.mask).mean(axis=0) + _corner(segment.box))


def distance_mm(volume: Volume, segment: Segment, point_lps_mm: Floats) -> float:
    """From a point to the nearest voxel of an outline, or 0 if it lies in one."""
    indices = np.argwhere(segment.mask) + _corner(segment.box)
    beyond = np.maximum(np.abs(indices - volume.to_index(point_lps_mm)) - 0.5, 0)
    return float(np.linalg.norm(beyond * volume.spacing_mm, axis=1).min())


def _corner(box: Box) -> list[int]:
    return [side.start for side in box]


def _widened(box: Box, margin_mm: float, volume: Volume) -> Box:
    margins = np.ceil(margin_mm / volume.spacing_mm).astype(int).tolist()
    sides = zip(box, margins, volume.hu.shape, strict=True)
    return tuple(slice(max(side.start - margin, 0), min(side.stop + margin, size)) for side, margin, size in sides)
