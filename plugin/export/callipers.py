"""The two lines that show where a nodule's axes were measured."""

import numpy as np

from pulmonode.models.imaging.measure import axial_axes
from pulmonode.models.imaging.volume import Floats, Volume
from pulmonode.schema.findings import Finding
from pulmonode.schema.segment import Segment


def calliper_lines(finding: Finding, source: Volume, segment: Segment) -> Floats:
    """The ends of the long and of the short axis in the key slice, as (line, end, LPS). A reader's lines stand."""
    if finding.callipers:
        return np.array([finding.callipers.long_lps_mm, finding.callipers.short_lps_mm])
    return _of_outline(source, segment)


def _of_outline(source: Volume, segment: Segment) -> Floats:
    """The short axis is a width, and not a chord. Its line has that length, and lies where the outline is widest."""
    level = segment.key_slice - segment.box[0].start
    box = (slice(segment.key_slice, segment.key_slice + 1), *segment.box[1:])
    axes = axial_axes(source.crop(box), segment.mask[level : level + 1])
    start_mm, end_mm = axes.long_ends_lps_mm
    along = (end_mm - start_mm) / axes.long_mm
    across = np.cross(np.cross(source.affine[:3, 1], source.affine[:3, 2]), along)
    across /= np.linalg.norm(across)

    voxels = np.insert(segment.pixels_in(segment.key_slice), 0, segment.key_slice, axis=1)
    pixels_mm = source.to_lps(voxels)
    offsets_mm = pixels_mm @ across
    near_side_mm = pixels_mm[np.isclose(offsets_mm, offsets_mm.min())].mean(axis=0)
    far_side_mm = pixels_mm[np.isclose(offsets_mm, offsets_mm.max())].mean(axis=0)
    middle_mm = (near_side_mm + far_side_mm) / 2
    half_mm = across * axes.short_mm / 2
    return np.array([[start_mm, end_mm], [middle_mm - half_mm, middle_mm + half_mm]])
