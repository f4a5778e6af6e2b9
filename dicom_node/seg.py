"""Write the outlines as a binary Segmentation on the source's own grid."""

from copy import deepcopy

import highdicom as hd
import numpy as np
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes

from dicom_node.frames import Frame
from dicom_node.pixels import is_lossy
from dicom_node.report import PRODUCT, Finding, Report, frame_numbers, sop_uids

_COLORS = ((255, 196, 0), (0, 200, 255), (255, 96, 96), (96, 230, 120), (220, 130, 255))


def build_seg(report: Report) -> hd.seg.Segmentation:
    """One segment for each finding, in their order, with frames only where there is an outline."""
    assert report.stack
    levels = sorted(
        {level for finding in report.findings for level in range(finding.box[0].start, finding.box[0].stop)}
    )
    frames = [report.stack.frames[level] for level in levels]
    labels = np.zeros((len(frames), *frames[0].shape), np.uint8)
    for number, finding in enumerate(report.findings, 1):
        first = levels.index(finding.box[0].start)
        labels[first : first + len(finding.mask), finding.box[1], finding.box[2]][finding.mask] = number

    # Each frame goes in as a single-frame image of its own, so enhanced and classic CT take one path.
    sources = [report.source_slice(frame) for frame in frames]
    for source in sources:
        source.SOPClassUID, source.SOPInstanceUID = uid.CTImageStorage, uid.generate_uid(None)
    first_source = sources[0]
    seg = hd.seg.Segmentation(
        source_images=sources,
        pixel_array=labels,
        segmentation_type="BINARY",
        segment_descriptions=[_describe(report, *item) for item in enumerate(report.findings, 1)],
        pixel_measures=hd.PixelMeasuresSequence(
            first_source.PixelSpacing, first_source.SliceThickness, first_source.SpacingBetweenSlices
        ),
        content_label="LUNG_NODULES",
        content_description="Lung nodule candidates. Unverified research output.",
        **report.new_series(2, "outlines"),
    )
    _refer_to_real_images(seg, {source.SOPInstanceUID: frame for source, frame in zip(sources, frames, strict=True)})
    seg.LossyImageCompression = "01" if is_lossy(report.stack) else "00"
    return seg


def _describe(report: Report, number: int, finding: Finding) -> hd.seg.SegmentDescription:
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=f"Nodule {number}",
        segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
        segmented_property_type=codes.SCT.Nodule,
        algorithm_type="AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            PRODUCT, codes.DCM.ArtificialIntelligence, report.algorithm_version
        ),
        tracking_uid=finding.tracking_uid,
        tracking_id=f"Nodule {number}",
        anatomic_regions=[codes.SCT.Lung],
        display_color=hd.color.CIELabColor.from_rgb(*_COLORS[(number - 1) % len(_COLORS)]),
    )


def _refer_to_real_images(seg: Dataset, frames: dict[str, Frame]) -> None:
    def to_image(stand_in: Dataset) -> Dataset:
        header, reference = frames[stand_in.ReferencedSOPInstanceUID].image.header, deepcopy(stand_in)
        reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = sop_uids(header)
        return reference

    def to_images(stand_ins: list[Dataset]) -> list[Dataset]:
        return list({one.ReferencedSOPInstanceUID: one for one in map(to_image, stand_ins)}.values())

    # The segments of a slice share one derivation item.
    groups = seg.PerFrameFunctionalGroupsSequence
    for derivation in {id(item): item for group in groups for item in group.DerivationImageSequence}.values():
        (stand_in,) = derivation.SourceImageSequence
        derivation.SourceImageSequence = [reference := to_image(stand_in)]
        if numbers := frame_numbers(frames[stand_in.ReferencedSOPInstanceUID]):
            reference.ReferencedFrameNumber = numbers
    (series,) = seg.ReferencedSeriesSequence
    seg.SourceImageSequence = to_images(seg.SourceImageSequence)
    series.ReferencedInstanceSequence = to_images(series.ReferencedInstanceSequence)
