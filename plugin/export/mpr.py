"""A scan as radiologists look at it: upright, in three planes, with the nodules' outlines."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pulmonode.dicom_node import LUNG_WINDOW_HU
from pulmonode.dicom_node.objects.contours import contours
from pulmonode.models.imaging.volume import Floats, Volume, regrid, upright
from pulmonode.plugin.export.callipers import calliper_lines
from pulmonode.schema.findings import Finding
from pulmonode.schema.segment import Segment


class Plane(StrEnum):
    """In the order of an upright volume's axes."""

    AXIAL = "axial"
    CORONAL = "coronal"
    SAGITTAL = "sagittal"

    @property
    def axis(self) -> int:
        return list(Plane).index(self)


class Window(StrEnum):
    LUNG = "lung"
    MEDIASTINUM = "mediastinum"
    BONE = "bone"


LEVEL_AND_WIDTH_HU = {Window.LUNG: LUNG_WINDOW_HU, Window.MEDIASTINUM: (40, 400), Window.BONE: (400, 1800)}
EDGES = {Plane.AXIAL: "RLAP", Plane.CORONAL: "RLHF", Plane.SAGITTAL: "APHF"}
"""What lies at the left, right, top and bottom of a picture."""


@dataclass(frozen=True)
class Shape:
    """A finding's mask, with the index of its first voxel in the view."""

    finding: Finding
    mask: NDArray[np.bool_]
    first: NDArray[np.intp]

    def slice_indices(self, plane: Plane) -> range:
        return range(self.first[plane.axis], self.first[plane.axis] + self.mask.shape[plane.axis])

    def outline(self, plane: Plane, slice_index: int) -> list[Floats]:
        """Closed lines of (x, y) in the picture's pixels."""
        if slice_index not in self.slice_indices(plane):
            return []
        corner = np.delete(self.first, plane.axis)[::-1]
        return [line + corner for line in contours(self.mask.take(slice_index - self.first[plane.axis], plane.axis))]


class MprView:
    """The axes run to the feet, the back and the patient's left, however the patient lay. No voxel is copied."""

    def __init__(self, source: Volume, findings: list[Finding], segments: dict[int, Segment]) -> None:
        self.volume = _head_first(source)
        self._source = source
        self._segments = segments
        self.shapes: list[Shape] = []
        self.centers: list[NDArray[np.intp]] = []
        for finding in findings:
            segment = segments[finding.number]
            part = _head_first(Volume(segment.mask.astype(np.int16), source.crop(segment.box).affine))
            self.shapes.append(Shape(finding, part.hu > 0, self._index_of(part.to_lps([0, 0, 0]))))
            # The voxel of the mask nearest to its middle, on the slice of the long axis.
            pixels = segment.pixels_in(segment.key_slice)
            middle = pixels[np.linalg.norm(pixels - pixels.mean(axis=0), axis=1).argmin()]
            self.centers.append(self._index_of(source.to_lps([segment.key_slice, *middle])))

    def _index_of(self, lps_mm: Floats) -> NDArray[np.intp]:
        return np.round(self.volume.to_index(lps_mm)).astype(np.intp)

    def picture(self, plane: Plane, slice_index: int, window: Window = Window.LUNG) -> Image.Image:
        return gray(np.moveaxis(self.volume.hu, plane.axis, 0)[slice_index], window)

    def callipers(self, index: int) -> list[Floats]:
        """A finding's axes, as lines of (x, y) in the axial picture's pixels."""
        finding = self.shapes[index].finding
        lines_lps_mm = calliper_lines(finding, self._source, self._segments[finding.number])
        return [self.volume.to_index(ends)[:, :0:-1] + 0.5 for ends in lines_lps_mm]

    def pixel_mm(self, plane: Plane) -> Floats:
        """A pixel's width and height."""
        return np.delete(self.volume.spacing_mm, plane.axis)[::-1]


def gray(hu: NDArray[np.int16], window: Window = Window.LUNG) -> Image.Image:
    return Image.fromarray(_grays(window)[hu.view(np.uint16)])


@cache
def _grays(window: Window) -> NDArray[np.uint8]:
    center_hu, width_hu = LEVEL_AND_WIDTH_HU[window]
    hu = np.arange(1 << 16, dtype=np.uint16).view(np.int16).astype(float)
    return np.asarray(np.rint(255 * ((hu - center_hu) / width_hu + 0.5).clip(0, 1)).astype(np.uint8))


def _head_first(volume: Volume) -> Volume:
    turned = upright(volume)
    return Volume(turned.hu[::-1], regrid(turned.affine, (-1, 1, 1), (len(turned.hu) - 1, 0, 0)))
