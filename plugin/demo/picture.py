"""Draw a Segmentation's outlines on the slices that they refer to."""

from pathlib import Path

import highdicom as hd
import numpy as np
from matplotlib.figure import Figure
from pydicom import dcmread

from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.pixels import decode_slice
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.dicom_node.series.stacks import build_stack
from pulmonode.schema import DISCLAIMER
from pulmonode.schema.findings import Findings

_SHOWN = 3


def draw(series: Series, seg_path: Path, findings: Findings, path: Path) -> None:
    stack = build_stack(series, findings.part)
    assert isinstance(stack, Stack)
    seg = hd.seg.Segmentation.from_dataset(dcmread(seg_path))
    shown = findings.reported[:_SHOWN]
    groups = seg.PerFrameFunctionalGroupsSequence
    masks = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    segments = np.array([group.SegmentIdentificationSequence[0].ReferencedSegmentNumber for group in groups])
    figure = Figure(figsize=(4 * max(len(shown), 2), 3.9), facecolor="black")
    figure.subplots_adjust(left=0.01, right=0.99, bottom=0.08, top=0.86, wspace=0.02)
    for number, nodule in enumerate(shown, 1):
        widest = int(np.where(segments == number, masks.sum(axis=(1, 2)), 0).argmax())
        position_mm = np.array(groups[widest].PlanePositionSequence[0].ImagePositionPatient, float)
        frame = min(stack.frames, key=lambda frame: float(np.linalg.norm(frame.position_mm - position_mm)))
        axes = figure.add_subplot(1, len(shown), number)
        axes.imshow(decode_slice(frame), cmap="gray", vmin=-1050, vmax=350, interpolation="bilinear")
        axes.contour(masks[widest], [0.5], colors=["#ffc400"], linewidths=1.2)
        axes.set_ylim(0.88 * seg.Rows, 0.12 * seg.Rows)
        size = f"{nodule.long_axis_mm} x {nodule.short_axis_mm} mm, {nodule.volume_mm3:.0f} mm³"
        axes.set_title(f"{nodule.label}: {nodule.type}, score {nodule.score:.2f}\n{size}", color="white")
        axes.set_axis_off()
    figure.supxlabel(DISCLAIMER, color="#bbbbbb", fontsize=10)
    figure.savefig(path, dpi=100)
