"""Read the outlines of a Segmentation or an RT Structure Set. They are placed by position, not by UID."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.path import Path as Polygon
from numpy.typing import NDArray
from pydicom import Dataset, dcmread
from pydicom.pixels.utils import iter_pixels

from pulmonode.dicom_node.series.files import Image, text, value
from pulmonode.dicom_node.series.frames import read_frames
from pulmonode.dicom_node.series.numbers import Floats, UnreadableValue, number, whole_number
from pulmonode.dicom_node.series.spacing import SAME_PLACE_MM

MODALITIES = ("SEG", "RTSTRUCT")
_RASTER_MM = 0.25
_MAX_RASTER_PIXELS = 512
_LONE_PLANE_MM = 2.5


@dataclass(frozen=True)
class Structure:
    """`voxels` are indices into a grid of the structure's own, which `affine` takes to LPS millimetres."""

    name: str
    voxels: NDArray[np.intp]
    affine: Floats


@dataclass(frozen=True)
class StructureSet:
    header: Dataset
    series_uids: list[str]
    """Of the images that it was drawn on, as far as it says."""
    structures: list[Structure]
    other_names: list[str]
    """Of the structures that were not wanted."""


def read_structures(path: Path, is_wanted: Callable[[str], bool]) -> StructureSet:
    """A segment's name is its label and its type."""
    dataset = dcmread(path, force=True)
    is_seg = text(dataset, "Modality") == "SEG"
    names = _segment_names(dataset) if is_seg else _roi_names(dataset)
    wanted = {key: name for key, name in names.items() if is_wanted(name)}
    structures = _segments(path, dataset, wanted) if is_seg and wanted else _rois(dataset, wanted)
    referenced = list(value(dataset, "ReferencedSeriesSequence") or [])
    for frame_of_reference in value(dataset, "ReferencedFrameOfReferenceSequence") or []:
        for study in value(frame_of_reference, "RTReferencedStudySequence") or []:
            referenced += value(study, "RTReferencedSeriesSequence") or []
    series_uids = [text(series, "SeriesInstanceUID") for series in referenced]
    return StructureSet(dataset, series_uids, structures, [name for key, name in names.items() if key not in wanted])


def _segment_names(seg: Dataset) -> dict[int, str]:
    names = {}
    for segment in seg.SegmentSequence:
        label = text(segment, "SegmentLabel")
        kinds = [text(code, "CodeMeaning") for code in value(segment, "SegmentedPropertyTypeCodeSequence") or []]
        names[int(segment.SegmentNumber)] = f"{label} ({kinds[0]})" if kinds and kinds[0] not in label else label
    return names


def _roi_names(structure_set: Dataset) -> dict[int, str]:
    return {int(roi.ROINumber): text(roi, "ROIName") for roi in value(structure_set, "StructureSetROISequence") or []}


def _segments(path: Path, seg: Dataset, names: dict[int, str]) -> list[Structure]:
    frames, faults = read_frames(Image(path, seg, 0, (0, 0)))
    if faults:
        raise UnreadableValue(faults[0])
    first = frames[0]
    groups = first.attributes.groups
    measures = [item for group in groups for item in value(group, "PixelMeasuresSequence") or []]
    declared_mm = abs(number(measures[0], "SpacingBetweenSlices") or 0) if measures else 0
    depths_mm = np.array([frame.position_mm @ first.normal for frame in frames])
    affine = np.eye(4)
    affine[:3, 0] = first.normal * (declared_mm or _plane_step_mm(depths_mm, first.thickness_mm))
    affine[:3, 1] = first.orientation[3:] * first.pixel_mm[0]
    affine[:3, 2] = first.orientation[:3] * first.pixel_mm[1]
    affine[:3, 3] = first.position_mm
    kind = text(seg, "SegmentationType")
    threshold = whole_number(seg, "MaximumFractionalValue", 255) / 2 if kind == "FRACTIONAL" else 0
    voxels = defaultdict(list)
    for frame, plane in zip(frames, iter_pixels(seg), strict=True):
        corner = np.round(np.linalg.solve(affine, [*frame.position_mm, 1])[:3]).astype(np.intp)
        if kind == "LABELMAP":
            masks = {key: plane == key for key in names if key}
        else:
            identification = next(
                filter(None, (value(group, "SegmentIdentificationSequence") for group in frame.attributes.groups))
            )
            masks = {int(identification[0].ReferencedSegmentNumber): plane > threshold}
        for key in masks.keys() & names.keys():
            voxels[key].append(np.argwhere(masks[key][None]) + corner)
    return [Structure(names[key], np.concatenate(parts), affine) for key, parts in voxels.items()]


def _rois(structure_set: Dataset, names: dict[int, str]) -> list[Structure]:
    outlines = {}
    for roi in value(structure_set, "ROIContourSequence") or []:
        if (key := int(roi.ReferencedROINumber)) in names:
            contours = value(roi, "ContourSequence") or []
            closed = [contour for contour in contours if text(contour, "ContourGeometricType").startswith("CLOSED")]
            polygons = [np.reshape(np.array(contour.ContourData, float), (-1, 3)) for contour in closed]
            outlines[key] = [polygon for polygon in polygons if _area_vector(polygon).any()]
    return [_filled(names[key], polygons) for key, polygons in outlines.items() if polygons]


def _filled(name: str, polygons: list[Floats]) -> Structure:
    """A contour inside another, in the same plane, is a hole."""
    area = max(map(_area_vector, polygons), key=np.linalg.norm)
    normal = area / np.linalg.norm(area)
    across = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
    across /= np.linalg.norm(across)
    axes = np.column_stack([normal, across, np.cross(normal, across)])
    polygons = [polygon @ axes for polygon in polygons]
    depths_mm = np.array([polygon[:, 0].mean() for polygon in polygons])
    points = np.concatenate(polygons)
    pixel_mm = max(_RASTER_MM, np.ptp(points[:, 1:], axis=0).max() / _MAX_RASTER_PIXELS)
    steps_mm = np.array([_plane_step_mm(depths_mm, None), pixel_mm, pixel_mm])
    corner_mm = np.array([depths_mm.min(), *(points[:, 1:].min(axis=0) + pixel_mm / 2)])
    shape = (np.ptp(points[:, 1:], axis=0) / pixel_mm).astype(int) + 1
    pixels = np.argwhere(np.ones(shape, bool))
    planes: dict[int, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(len(pixels), bool))
    for polygon, depth_mm in zip(polygons, depths_mm, strict=True):
        level = round((depth_mm - corner_mm[0]) / steps_mm[0])
        planes[level] ^= Polygon((polygon[:, 1:] - corner_mm[1:]) / pixel_mm).contains_points(pixels)
    affine = np.eye(4)
    affine[:3, :3] = axes * steps_mm
    affine[:3, 3] = axes @ corner_mm
    voxels = [np.insert(pixels[inside], 0, level, axis=1) for level, inside in planes.items()]
    return Structure(name, np.concatenate(voxels), affine)


def _area_vector(polygon: Floats) -> Floats:
    centred = polygon - polygon.mean(axis=0)
    return np.asarray(np.cross(centred, np.roll(centred, -1, axis=0)).sum(axis=0) / 2)


def _plane_step_mm(depths_mm: Floats, thickness_mm: float | None) -> float:
    """Empty planes are left out, so the planes' distance is the shortest that is common."""
    steps_mm = np.diff(np.sort(depths_mm))
    steps_mm = steps_mm[steps_mm > 5 * SAME_PLACE_MM]
    if len(steps_mm) == 0:
        return thickness_mm or _LONE_PLANE_MM
    return float(steps_mm[steps_mm < 1.5 * steps_mm.min()].mean())
