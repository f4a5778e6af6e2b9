"""How a nodule has changed between two measurements. No network is needed."""

from collections.abc import Iterable, Mapping
from typing import Literal

from pulmonode.models.imaging import growth
from pulmonode.schema.change import Change, IntervalChange, PriorMeasurement
from pulmonode.schema.edits import Aspect, Point
from pulmonode.schema.findings import Finding

Pairings = Mapping[int, Point | Literal["new"]]
"""Where a reader has found nodules in the prior, by their numbers."""


def pairings_of(findings: Iterable[Finding]) -> dict[int, Point | Literal["new"]]:
    pairings: dict[int, Point | Literal["new"]] = {}
    for finding in findings:
        if finding.change and finding.is_edited(Aspect.PAIRING):
            x_mm, y_mm, z_mm = finding.change.prior_center_lps_mm
            pairings[finding.number] = (x_mm, y_mm, z_mm) if finding.change.prior else "new"
    return pairings


def as_prior(finding: Finding) -> PriorMeasurement:
    """Without a history."""
    return PriorMeasurement(
        score=finding.score,
        volume_mm3=finding.volume_mm3,
        mean_diameter_mm=finding.mean_diameter_mm,
        long_axis_mm=finding.long_axis_mm,
        short_axis_mm=finding.short_axis_mm,
        type=finding.type,
        solid_long_axis_mm=finding.solid_long_axis_mm,
        solid_short_axis_mm=finding.solid_short_axis_mm,
    )


def change_since(
    prior: PriorMeasurement, prior_center_lps_mm: tuple[float, ...], finding: Finding, days: int, thickness_mm: float
) -> Change:
    """`thickness_mm` is that of the scan with the thicker slices."""
    course = growth.interval_change(prior.volume_mm3, finding.volume_mm3, thickness_mm)
    doubling_days = None
    if course is IntervalChange.GROWN and days:
        doubling_days = round(growth.doubling_days(prior.volume_mm3, finding.volume_mm3, days))
    return Change(
        course=course,
        prior_center_lps_mm=prior_center_lps_mm,
        prior=prior,
        volume_percent=round(100 * (finding.volume_mm3 / prior.volume_mm3 - 1), 1),
        diameter_mm=round(finding.mean_diameter_mm - prior.mean_diameter_mm, 1),
        doubling_days=doubling_days,
    )
