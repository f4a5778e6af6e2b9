"""Write the outlines and labels as a Grayscale Softcopy Presentation State on the source's slices."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset, uid

from pulmonode.dicom_node import LUNG_WINDOW_HU
from pulmonode.dicom_node.objects.common import new_object
from pulmonode.dicom_node.objects.context import ResultContext, decimals, frame_numbers, sop_uids
from pulmonode.dicom_node.objects.contours import contours
from pulmonode.dicom_node.references import reference_to
from pulmonode.dicom_node.series.files import Image, text
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.dicom_node.series.stack import Mask
from pulmonode.schema.findings import Finding
from pulmonode.schema.segment import Segment

_LAYER = "PULMONODE"
_GOLD = (255, 196, 0)
_LABEL_GAP_PIXELS = 6


def build_gsps(report: ResultContext) -> Dataset:
    """It covers every slice, so that it stays on while the reader scrolls."""
    assert report.stack
    frames = report.stack.slices
    state = new_object(report, uid.GrayscaleSoftcopyPresentationStateStorage, "PR", report.new_series(4, "overlay"))
    state.ContentLabel = "LUNG_NODULES"
    state.ContentDescription = state.SeriesDescription
    state.ContentCreatorName = None
    state.PresentationCreationDate = state.InstanceCreationDate
    state.PresentationCreationTime = state.InstanceCreationTime
    series_uid = text(report.header, "SeriesInstanceUID")
    state.ReferencedSeriesSequence = [_item(SeriesInstanceUID=series_uid, ReferencedImageSequence=_references(frames))]
    state.DisplayedAreaSelectionSequence = [
        _item(
            DisplayedAreaTopLeftHandCorner=[1, 1],
            DisplayedAreaBottomRightHandCorner=list(frames[0].shape[::-1]),
            PresentationSizeMode="SCALE TO FIT",
            PresentationPixelSpacing=decimals(frames[0].pixel_mm),
        )
    ]
    _set_window(state, frames)
    state.GraphicLayerSequence = [hd.pr.GraphicLayer(_LAYER, 1, display_color=hd.color.CIELabColor.from_rgb(*_GOLD))]
    notice = hd.pr.TextObject(
        report.stamp, "DISPLAY", bounding_box=(0.02, 0.94, 0.98, 0.99), text_justification="CENTER"
    )
    state.GraphicAnnotationSequence = [_item(GraphicLayer=_LAYER, TextObjectSequence=[notice])]
    for finding in report.nodules:
        segment = report.segments[finding.number]
        for index, plane in report.stack.on_slices(segment.box[0].start, segment.mask).items():
            state.GraphicAnnotationSequence.append(_annotation(finding, segment, plane, frames[index]))
    return state


def _set_window(state: Dataset, frames: list[Frame]) -> None:
    """A state has one rescale. Slices with another get a window that makes up for the difference."""
    slope = frames[0].slope
    intercept = frames[0].intercept
    state.RescaleSlope, state.RescaleIntercept = decimals(np.array([slope, intercept]))
    state.RescaleType = "HU"
    state.PresentationLUTShape = "IDENTITY"
    state.SoftcopyVOILUTSequence = []
    groups = defaultdict(list)
    for frame in frames:
        groups[frame.slope, frame.intercept].append(frame)
    center_hu, width_hu = LUNG_WINDOW_HU
    for (group_slope, group_intercept), group in groups.items():
        factor = slope / group_slope if group_slope else 1
        center, span = decimals(np.array([(center_hu - group_intercept) * factor + intercept, width_hu * abs(factor)]))
        window = _item(WindowCenter=center, WindowWidth=span)
        if len(groups) > 1:
            window.ReferencedImageSequence = _references(group)
        state.SoftcopyVOILUTSequence.append(window)


def _annotation(finding: Finding, segment: Segment, plane: Mask, frame: Frame) -> Dataset:
    corner = [segment.box[2].start, segment.box[1].start]
    lines = [line + corner for line in contours(plane)]
    tracking: dict[str, Any] = {"tracking_id": finding.label, "tracking_uid": finding.tracking_uid}
    words = f"{finding.label}: {finding.mean_diameter_mm} mm" + (f", {finding.change.course}" if finding.change else "")
    anchor = min(segment.box[2].stop + _LABEL_GAP_PIXELS, frame.shape[1]), float(segment.box[1].start)
    return _item(
        GraphicLayer=_LAYER,
        ReferencedImageSequence=_references([frame]),
        GraphicObjectSequence=[hd.pr.GraphicObject("POLYLINE", line, "PIXEL", **tracking) for line in lines],
        TextObjectSequence=[
            hd.pr.TextObject(words, "PIXEL", anchor_point=anchor, anchor_point_visible=False, **tracking)
        ],
    )


def _references(frames: Iterable[Frame]) -> list[Dataset]:
    numbers: dict[Image, list[int]] = defaultdict(list)
    for frame in frames:
        numbers[frame.image] += frame_numbers(frame) or []
    references = []
    for image, image_frames in numbers.items():
        reference = reference_to(*sop_uids(image.header))
        if image_frames:
            reference.ReferencedFrameNumber = sorted(image_frames)
        references.append(reference)
    return references


def _item(**values: Any) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item
