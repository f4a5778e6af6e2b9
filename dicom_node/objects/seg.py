"""Write the outlines as a binary Segmentation on the source's own grid."""

from copy import deepcopy
from pathlib import Path

import highdicom as hd
import numpy as np
from highdicom.base import is_attribute_in_iod  # type: ignore[attr-defined]
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, uid
from pydicom.pixels.utils import iter_pixels
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from pulmonode.dicom_node import PRODUCT
from pulmonode.dicom_node.objects.context import ResultContext, frame_numbers, sop_uids
from pulmonode.dicom_node.references import reference_to
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.dicom_node.series.pixels import is_lossy
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.schema.edits import Aspect, edits_in_words
from pulmonode.schema.findings import Finding

_REPLACED = Code("121360", "DCM", "Replaced report")
_COLORS = ((255, 196, 0), (0, 200, 255), (255, 96, 96), (96, 230, 120), (220, 130, 255))


def load_standard() -> None:
    """highdicom reads its tables of the standard on first use, which the first scan need not wait for."""
    is_attribute_in_iod("Rows", uid.SegmentationStorage)


def color_of(finding: Finding) -> tuple[int, int, int]:
    return _COLORS[(finding.number - 1) % len(_COLORS)]


def morphology_of(finding: Finding) -> Code:
    morphology: Code = codes.SCT.Mass if finding.is_mass else codes.SCT.Nodule
    return morphology


def read_masks(path: Path, stack: Stack) -> list[tuple[tuple[slice, ...], NDArray[np.bool_]]] | None:
    """Each segment of a file of ours as a box of the stack and a mask, or None if it was drawn on another grid."""
    seg = dcmread(path)
    if (seg.Rows, seg.Columns) != stack.frames[0].shape:
        return None
    positions_mm = np.array([frame.position_mm for frame in stack.slices])
    voxels: list[list[NDArray[np.intp]]] = [[] for _ in seg.SegmentSequence]
    (shared,) = seg.SharedFunctionalGroupsSequence
    for group, plane in zip(seg.PerFrameFunctionalGroupsSequence, iter_pixels(seg), strict=True):
        (place,) = group.get("PlanePositionSequence") or shared.PlanePositionSequence
        (segment,) = group.get("SegmentIdentificationSequence") or shared.SegmentIdentificationSequence
        off_mm = np.linalg.norm(positions_mm - np.array(place.ImagePositionPatient), axis=1)
        if off_mm.min() > 0.05:
            return None
        number = segment.ReferencedSegmentNumber
        voxels[number - 1].append(np.insert(np.argwhere(plane), 0, off_mm.argmin(), axis=1))
    masks = []
    for indices in map(np.concatenate, voxels):
        low = indices.min(axis=0)
        high = indices.max(axis=0) + 1
        mask = np.zeros(high - low, bool)
        mask[tuple((indices - low).T)] = True
        low[0], mask = stack.on_levels(int(low[0]), mask)
        masks.append((tuple(map(slice, low.tolist(), (low + mask.shape).tolist())), mask))
    return masks


def build_seg(report: ResultContext) -> hd.seg.Segmentation:
    """One segment for each finding, in their order, with frames only where there is an outline."""
    assert report.stack
    segments = [report.segments[finding.number] for finding in report.nodules]
    outlines = [report.stack.on_slices(segment.box[0].start, segment.mask) for segment in segments]
    slice_indices = sorted({index for planes in outlines for index in planes})
    frames = [report.stack.slices[index] for index in slice_indices]
    labels = np.zeros((len(frames), *frames[0].shape), np.uint8)
    for number, (segment, planes) in enumerate(zip(segments, outlines, strict=True), 1):
        for index, plane in planes.items():
            labels[slice_indices.index(index), segment.box[1], segment.box[2]][plane] = number

    # Each frame goes in as a single-frame image of its own, so enhanced and classic CT take one path.
    sources = [report.source_slice(frame) for frame in frames]
    for source in sources:
        source.SOPClassUID = uid.CTImageStorage
        source.SOPInstanceUID = uid.generate_uid(None)
    first_source = sources[0]
    seg = hd.seg.Segmentation(
        source_images=sources,
        pixel_array=labels,
        segmentation_type="BINARY",
        segment_descriptions=[_describe(report, *item) for item in enumerate(report.nodules, 1)],
        pixel_measures=hd.PixelMeasuresSequence(
            first_source.PixelSpacing, first_source.SliceThickness, first_source.SpacingBetweenSlices
        ),
        content_creator_name=report.reviewer_name,
        content_label="LUNG_NODULES",
        content_description="Lung nodule candidates. Unverified research output.",
        **report.new_series(2, "outlines"),
    )
    _refer_to_real_images(seg, {source.SOPInstanceUID: frame for source, frame in zip(sources, frames, strict=True)})
    seg.LossyImageCompression = "01" if is_lossy(report.stack) else "00"
    _name_predecessor(seg, report)
    return seg


def _name_predecessor(seg: Dataset, report: ResultContext) -> None:
    """A segmentation has no Predecessor Documents Sequence, so it points to the replaced series and instance."""
    if predecessor := report.predecessors.get("seg"):
        series = Dataset()
        instance = reference_to(seg.SOPClassUID, predecessor.sop_uid)
        series.StudyInstanceUID = seg.StudyInstanceUID
        series.SeriesInstanceUID = predecessor.series_uid
        for item in (series, instance):
            item.PurposeOfReferenceCodeSequence = [hd.sr.CodedConcept.from_code(_REPLACED)]
        seg.RelatedSeriesSequence = [series]
        seg.ReferencedInstanceSequence = [instance]


def _describe(report: ResultContext, number: int, finding: Finding) -> hd.seg.SegmentDescription:
    is_readers = finding.is_edited(Aspect.ADDED) or finding.is_edited(Aspect.OUTLINE)
    description = hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=finding.label,
        segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
        segmented_property_type=morphology_of(finding),
        algorithm_type="SEMIAUTOMATIC" if is_readers else "AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            PRODUCT, codes.DCM.ArtificialIntelligence, report.algorithm_version
        ),
        tracking_uid=finding.tracking_uid,
        tracking_id=finding.label,
        anatomic_regions=[codes.SCT.Lung],
        display_color=hd.color.CIELabColor.from_rgb(*color_of(finding)),
    )
    if finding.edits:
        description.SegmentDescription = edits_in_words(finding.edits)
    return description


def _refer_to_real_images(seg: Dataset, frames: dict[str, Frame]) -> None:
    def to_image(stand_in: Dataset) -> Dataset:
        header = frames[stand_in.ReferencedSOPInstanceUID].image.header
        reference = deepcopy(stand_in)
        reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = sop_uids(header)
        return reference

    def to_images(stand_ins: list[Dataset]) -> list[Dataset]:
        return list({image.ReferencedSOPInstanceUID: image for image in map(to_image, stand_ins)}.values())

    # The segments of a slice share one derivation item.
    groups = seg.PerFrameFunctionalGroupsSequence
    for derivation in {id(item): item for group in groups for item in group.DerivationImageSequence}.values():
        (stand_in,) = derivation.SourceImageSequence
        reference = to_image(stand_in)
        derivation.SourceImageSequence = [reference]
        if numbers := frame_numbers(frames[stand_in.ReferencedSOPInstanceUID]):
            reference.ReferencedFrameNumber = numbers
    (series,) = seg.ReferencedSeriesSequence
    seg.SourceImageSequence = to_images(seg.SourceImageSequence)
    series.ReferencedInstanceSequence = to_images(series.ReferencedInstanceSequence)
