"""The slices of single-frame and enhanced CT images, each with its place in the patient."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydicom import Dataset

from pulmonode.dicom_node.series.files import Image, text, value
from pulmonode.dicom_node.series.numbers import Floats, UnreadableValue, number, numbers, whole_number

_MACROS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "RescaleType": "PixelValueTransformationSequence",
    "FrameType": "CTImageFrameTypeSequence",
    "ConvolutionKernel": "CTReconstructionSequence",
    "KVP": "CTXRayDetailsSequence",
    "MonoenergeticEnergyEquivalent": "MultienergyCTCharacteristicsSequence",
    "NominalPercentageOfCardiacPhase": "CardiacSynchronizationSequence",
    "NominalPercentageOfRespiratoryPhase": "RespiratorySynchronizationSequence",
    "StackID": "FrameContentSequence",
    "TemporalPositionIndex": "FrameContentSequence",
    "FrameAcquisitionNumber": "FrameContentSequence",
    "FrameAcquisitionDateTime": "FrameContentSequence",
}
"""The functional group in which an enhanced image keeps an attribute."""
_CONVERTED = ("UnassignedPerFrameConvertedAttributesSequence", "UnassignedSharedConvertedAttributesSequence")


@dataclass(frozen=True)
class Attributes:
    """What is said of one frame: by its own functional groups, else by the shared ones, else by the image."""

    header: Dataset
    groups: list[Dataset]

    def text(self, keyword: str) -> str:
        if not self.groups:
            return text(self.header, keyword)
        return next(filter(None, (text(holder, keyword) for holder in self._holders(keyword))), "")

    def numbers(self, keyword: str, count: int = 1) -> Floats | None:
        for holder in self._holders(keyword):
            if (found := numbers(holder, keyword, count)) is not None:
                return found
        return None

    def required(self, keyword: str, count: int) -> Floats:
        if (found := self.numbers(keyword, count)) is None:
            raise UnreadableValue(f"{keyword} is missing")
        return found

    def _holders(self, keyword: str) -> list[Dataset]:
        macros = [_MACROS[keyword], *_CONVERTED] if keyword in _MACROS else _CONVERTED
        items = [item for group in self.groups for macro in macros for item in value(group, macro) or []]
        return [*items, self.header]


@dataclass(frozen=True, eq=False)
class Frame:
    image: Image
    index: int
    attributes: Attributes
    shape: tuple[int, int]
    position_mm: Floats
    orientation: Floats
    """The directions in which the column index and the row index grow."""
    pixel_mm: Floats
    """The distances between rows and between columns."""
    thickness_mm: float | None
    slope: float
    intercept: float
    has_rescale: bool

    @cached_property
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
    """The image's slices, without those that cannot be placed."""
    return read_frames(image)[0]


def read_frames(image: Image) -> tuple[list[Frame], list[str]]:
    """The image's slices, and for each that cannot be placed or scaled, the reason."""
    header = image.header
    shared = list(value(header, "SharedFunctionalGroupsSequence") or [])
    per_frame = value(header, "PerFrameFunctionalGroupsSequence")
    count = whole_number(header, "NumberOfFrames", 1)
    if not per_frame and count > 1:
        return [], ["PerFrameFunctionalGroupsSequence is missing"] * min(count, 2**16)
    frames = []
    faults = []
    for index, groups in enumerate([[group, *shared] for group in per_frame] if per_frame else [shared]):
        try:
            frames.append(_frame(image, index, Attributes(header, groups)))
        except UnreadableValue as error:
            faults.append(str(error))
    return frames, faults


def _frame(image: Image, index: int, attributes: Attributes) -> Frame:
    position_mm = attributes.required("ImagePositionPatient", 3)
    orientation = attributes.required("ImageOrientationPatient", 6)
    directions = orientation.reshape(2, 3)
    if np.abs(directions @ directions.T - np.eye(2)).max() > 0.02:
        raise UnreadableValue("ImageOrientationPatient is not two unit vectors at right angles")
    pixel_mm = attributes.required("PixelSpacing", 2)
    if pixel_mm.min() <= 0:
        raise UnreadableValue("PixelSpacing is not above zero")
    slope = attributes.numbers("RescaleSlope")
    intercept = attributes.numbers("RescaleIntercept")
    return Frame(
        image=image,
        index=index,
        attributes=attributes,
        shape=(_side(image.header, "Rows"), _side(image.header, "Columns")),
        position_mm=position_mm,
        orientation=orientation,
        pixel_mm=pixel_mm,
        thickness_mm=_thickness_mm(attributes),
        slope=1.0 if slope is None else float(slope[0]),
        intercept=0.0 if intercept is None else float(intercept[0]),
        has_rescale=intercept is not None,
    )


def _side(header: Dataset, keyword: str) -> int:
    pixels = number(header, keyword)
    if pixels is None or pixels < 1:
        raise UnreadableValue(f"{keyword} is missing")
    return int(pixels)


def _thickness_mm(attributes: Attributes) -> float | None:
    """The distance between slices stands in for a thickness that cannot be read."""
    try:
        found = attributes.numbers("SliceThickness")
    except UnreadableValue:
        return None
    return float(found[0]) if found is not None and found[0] > 0 else None
