"""A nodule's measures, rounded as a result reports them."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydicom import uid

from pulmonode.models.imaging.measure import Appearance, Measures, measure
from pulmonode.models.imaging.volume import Bools, Volume
from pulmonode.schema.edits import Aspect
from pulmonode.schema.findings import Finding
from pulmonode.schema.segment import mean_diameter_mm

if TYPE_CHECKING:
    from pulmonode.models.pipeline import Nodule


def finding_of(nodule: "Nodule", number: int = 0) -> Finding:
    """Under a new tracking UID."""
    return Finding(
        number=number,
        tracking_uid=new_tracking_uid(),
        score=round(nodule.score, 6),
        center_lps_mm=tuple(nodule.center_lps_mm.round(2).tolist()),
        side=nodule.side,
        **_fields_of(nodule.measures),
    )


def measured_again(finding: Finding, volume: Volume, mask: Bools) -> Finding:
    """On another outline, or as another type. What a reader has said of its calcification stands."""
    appearance = Appearance(finding.type, finding.spiculated, finding.calcification == "benign pattern")
    fields = _fields_of(measure(volume, mask, appearance))
    if finding.is_edited(Aspect.CALCIFICATION):
        fields |= {"calcified": finding.calcified, "calcification": finding.calcification}
    return replace(finding, **fields)


def new_tracking_uid() -> str:
    return str(uid.generate_uid(None))


def _fields_of(measures: Measures) -> dict[str, Any]:
    core = measures.solid_core
    return {
        "volume_mm3": round(measures.volume_mm3, 1),
        "long_axis_mm": round(measures.axes.long_mm, 1),
        "short_axis_mm": round(measures.axes.short_mm, 1),
        "mean_diameter_mm": mean_diameter_mm(measures.axes.long_mm, measures.axes.short_mm),
        "mean_hu": float(round(measures.core_hu)),
        "type": measures.type,
        "solid_volume_mm3": round(core.volume_mm3, 1) if core else None,
        "solid_long_axis_mm": round(core.long_axis_mm, 1) if core else None,
        "solid_short_axis_mm": round(core.short_axis_mm, 1) if core else None,
        "calcified": measures.calcification is not None,
        "calcification": measures.calcification,
        "spiculated": measures.spiculated,
    }
