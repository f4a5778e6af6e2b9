"""The slices of single-frame and enhanced CT images, each with its place in the patient."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from pulmonode.dicom_node.series.files import Image, value

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Frame:
    image: Image
    index: int
    shape: tuple[int, int]
    position_mm: Floats
    orientation: Floats
    """The directions in which the column index and the row index grow."""
    pixel_mm: Floats
    """The distances between rows and between columns."""
    thickness_mm: float | None
    slope: float
    intercept: float

    @property
    def normal(self) -> Floats:
        normal = np.cross(self.orientation[:3], self.orientation[3:])
        return np.asarray(normal / np.linalg.norm(normal))

    def same_plane_grid(self, other: "Frame") -> bool:
        return (
            self.shape == other.shape
            and np.abs(self.orientation - other.orientation).max() < 0.002
            and np.abs(self.pixel_mm - other.pixel_mm).max() < 0.002
        )


def frames_of(image: Image) -> list[Frame]:
    """The image's slices. One that lacks a usable position, orientation or pixel size is left out."""
    header = image.header
    shared = list(value(header, "SharedFunctionalGroupsSequence") or [])
    per_frame = value(header, "PerFrameFunctionalGroupsSequence")
    groups = [[own, *shared] for own in per_frame] if per_frame else [[]]
    frames = (_frame(image, index, group) for index, group in enumerate(groups))
    return [frame for frame in frames if frame]


def _frame(image: Image, index: int, groups: list[Dataset]) -> Frame | None:
    def numbers(macro: str, keyword: str, count: int = 1) -> Floats | None:
        for holder in [*(item for group in groups for item in value(group, macro) or []), image.header]:
            try:
                found = np.array(value(holder, keyword), dtype=float).reshape(count)
            except (TypeError, ValueError):
                continue
            if np.isfinite(found).all():
                return found
        return None

    position = numbers("PlanePositionSequence", "ImagePositionPatient", 3)
    orientation = numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    pixel_mm = numbers("PixelMeasuresSequence", "PixelSpacing", 2)
    shape = value(image.header, "Rows"), value(image.header, "Columns")
    if position is None or orientation is None or pixel_mm is None or not all(isinstance(n, int) and n for n in shape):
        return None
    directions = orientation.reshape(2, 3)
    if pixel_mm.min() <= 0 or np.abs(directions @ directions.T - np.eye(2)).max() > 0.02:
        return None
    thickness = numbers("PixelMeasuresSequence", "SliceThickness")
    slope = numbers("PixelValueTransformationSequence", "RescaleSlope")
    intercept = numbers("PixelValueTransformationSequence", "RescaleIntercept")
    return Frame(
        image=image,
        index=index,
        shape=shape,
        position_mm=position,
        orientation=orientation,
        pixel_mm=pixel_mm,
        thickness_mm=float(thickness[0]) if thickness is not None and thickness[0] > 0 else None,
        slope=1.0 if slope is None else float(slope[0]),
        intercept=0.0 if intercept is None else float(intercept[0]),
    )
