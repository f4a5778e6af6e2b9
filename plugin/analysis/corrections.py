"""Apply a reader's correction to one nodule, and measure it again. No network is needed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np

from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.analysis.measured import measured_again
from pulmonode.plugin.analysis.outlines import distance_mm, resized, segment_of
from pulmonode.plugin.config.errors import UserError
from pulmonode.schema.edits import Aspect, Callipers, Edit
from pulmonode.schema.findings import Finding
from pulmonode.schema.review_request import Correction
from pulmonode.schema.segment import Segment, mean_diameter_mm

_AXIS_RANGE_MM = (0.5, 300)
_CALLIPER_REACH_MM = 3


class EditError(UserError):
    """A correction or an addition that cannot be made."""


def corrected(
    finding: Finding, segment: Segment, correction: Correction, volume: Volume, others: Iterable[Segment], reader: str
) -> tuple[Finding, Segment]:
    """`others` are the outlines that it must not grow into. The pairing is only noted here."""
    finding = _with_choices(finding, correction, reader)
    if correction.resize_mm:
        segment = resized(volume, segment, correction.resize_mm, others)
        finding = noted(finding, Aspect.OUTLINE, reader)
    if correction.resize_mm or correction.type or correction.callipers or correction.solid_callipers:
        segment = segment_of(volume, segment.box, segment.mask)
        finding = measured_again(finding, volume.crop(segment.box), segment.mask)
        finding, segment = _with_callipers(finding, segment, volume)
    return finding, segment


def noted(finding: Finding, aspect: Aspect, reader: str | None) -> Finding:
    """With who has set this aspect. With None, nobody has."""
    edits = [edit for edit in finding.edits if edit.aspect is not aspect]
    if reader:
        edits.append(Edit(aspect, reader))
    return replace(finding, edits=sorted(edits, key=lambda edit: list(Aspect).index(edit.aspect)))


def _with_choices(finding: Finding, correction: Correction, reader: str) -> Finding:
    if correction.type not in (None, finding.type):
        assert correction.type
        finding = noted(replace(finding, type=correction.type), Aspect.TYPE, reader)
    if correction.lobe:
        side: Literal["left", "right"] = "right" if correction.lobe.startswith("R") else "left"
        finding = noted(replace(finding, lobe=correction.lobe, side=side, near_fissure=False), Aspect.LOBE, reader)
    if correction.calcification:
        pattern = None if correction.calcification == "none" else correction.calcification
        finding = replace(finding, calcification=pattern, calcified=pattern is not None)
        finding = noted(finding, Aspect.CALCIFICATION, reader)
    if correction.spiculated is not None:
        finding = noted(replace(finding, spiculated=correction.spiculated), Aspect.SPICULATION, reader)
    if correction.prior:
        finding = noted(finding, Aspect.PAIRING, None if correction.prior == "auto" else reader)
    if correction.callipers:
        callipers = _longer_first(correction.callipers)
        finding = noted(replace(finding, callipers=callipers), Aspect.AXES, reader if callipers else None)
    if isinstance(correction.solid_callipers, Callipers) and finding.type != "part-solid" and not correction.type:
        raise EditError("only a part-solid nodule has a solid part to measure")
    if correction.solid_callipers or finding.type != "part-solid":
        callipers = _longer_first(correction.solid_callipers) if finding.type == "part-solid" else None
        finding = noted(replace(finding, solid_callipers=callipers), Aspect.SOLID_AXES, reader if callipers else None)
    return finding


def _longer_first(callipers: Callipers | Literal["none"] | None) -> Callipers | None:
    if not isinstance(callipers, Callipers):
        return None
    if callipers.long_mm >= callipers.short_mm:
        return callipers
    return Callipers(callipers.short_lps_mm, callipers.long_lps_mm)


def _with_callipers(finding: Finding, segment: Segment, volume: Volume) -> tuple[Finding, Segment]:
    """A reader's lines outrank the outline's axes. The volume stays the outline's."""
    if lines := finding.callipers:
        segment = replace(segment, key_slice=_slice_of(lines, segment, volume))
        finding = replace(
            finding,
            long_axis_mm=round(lines.long_mm, 1),
            short_axis_mm=round(lines.short_mm, 1),
            mean_diameter_mm=mean_diameter_mm(lines.long_mm, lines.short_mm),
        )
    if lines := finding.solid_callipers:
        _slice_of(lines, segment, volume)
        if round(lines.long_mm, 1) > finding.long_axis_mm:
            raise EditError("the solid part would be longer than the nodule")
        finding = replace(
            finding, solid_long_axis_mm=round(lines.long_mm, 1), solid_short_axis_mm=round(lines.short_mm, 1)
        )
    return finding, segment


def _slice_of(callipers: Callipers, segment: Segment, volume: Volume) -> int:
    """The slice that the lines were drawn on, once they are known to measure this nodule."""
    least_mm, most_mm = _AXIS_RANGE_MM
    if not least_mm <= callipers.short_mm <= callipers.long_mm <= most_mm:
        raise EditError(f"each calliper line must be from {least_mm} to {most_mm} mm long")
    ends_lps_mm = np.array([callipers.long_lps_mm, callipers.short_lps_mm])
    slice_indices = np.unique(np.round(volume.to_index(ends_lps_mm)[..., 0]))
    if len(slice_indices) > 1:
        raise EditError("the callipers must lie in one slice")
    slice_index = int(slice_indices[0])
    is_on_outline = segment.box[0].start <= slice_index < segment.box[0].stop and len(segment.pixels_in(slice_index))
    if not is_on_outline:
        raise EditError("the callipers must lie in a slice that the nodule's outline reaches")
    reach_mm = max(_CALLIPER_REACH_MM, callipers.short_mm / 2)
    if any(distance_mm(volume, segment, middle) > reach_mm for middle in ends_lps_mm.mean(axis=1)):
        raise EditError("the callipers must cross the nodule")
    return slice_index
