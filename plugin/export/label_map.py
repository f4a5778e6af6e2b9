"""The outlines as a NIfTI label map, in which a voxel holds its nodule's number."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from pulmonode.dicom_node.series.stack import Stack
from pulmonode.models.imaging.volume import Floats, Volume
from pulmonode.schema.segment import Segment


def write_label_map(segments: Mapping[int, Segment], analysed: Volume, source: Stack | Volume) -> bytes:
    """`source` is what `analysed` was made from: a series' slices, or the same voxels in another order of axes."""
    if isinstance(source, Stack) and source.is_even:
        return _encode(_on_slices(segments, source), source.affine_of_slices)
    grid = source if isinstance(source, Volume) else analysed  # NIfTI has no room for uneven slices.
    labels = np.zeros(grid.hu.shape, np.uint8)
    for number, segment in segments.items():
        voxels = np.argwhere(segment.mask) + np.array([side.start for side in segment.box])
        labels[tuple(np.round(grid.to_index(analysed.to_lps(voxels))).astype(int).T)] = number
    return _encode(labels, grid.affine)


def _on_slices(segments: Mapping[int, Segment], stack: Stack) -> NDArray[np.uint8]:
    labels = np.zeros((len(stack.slices), *stack.slices[0].shape), np.uint8)
    for number, segment in segments.items():
        for index, plane in stack.on_slices(segment.box[0].start, segment.mask).items():
            labels[index, segment.box[1], segment.box[2]][plane] = number
    return labels


def _encode(labels: NDArray[np.uint8], affine: Floats) -> bytes:
    steps_mm = affine[:3, 2::-1]
    spacing_mm = np.linalg.norm(steps_mm, axis=0)
    directions = steps_mm / spacing_mm
    # ITK reads a tilted series as if its slices were stacked upright, so that is the grid to overlay.
    normal = np.cross(directions[:, 0], directions[:, 1])
    directions[:, 2] = normal * np.sign(normal @ directions[:, 2])
    image = sitk.GetImageFromArray(labels)
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetSpacing(spacing_mm.tolist())
    image.SetDirection(directions.ravel().tolist())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "labels.nii.gz")
        sitk.WriteImage(image, path)
        return path.read_bytes()
