"""The British Thoracic Society's 2015 guideline, for screening and incidental nodules alike."""

import math
from collections.abc import Sequence
from enum import StrEnum

from pulmonode.plugin.guidelines.progression import (
    has_advanced,
    has_course,
    has_new_solid_part,
    is_granuloma,
    prior_of,
)
from pulmonode.plugin.guidelines.suggestion import THREE_MONTHS, TWELVE_MONTHS, WORK_UP, Suggestion
from pulmonode.schema.change import IntervalChange, PriorMeasurement
from pulmonode.schema.findings import Finding

SYSTEM = "BTS 2015"
_GROWTH_RATIO = 1.25
_FAST_DOUBLING_DAYS = 400
_SLOW_DOUBLING_DAYS = 600
_HIGH_RISK_PERCENT = 10


class Step(StrEnum):
    """From the least to the most urgent."""

    NONE = "no follow-up"
    DISCHARGE = "discharge, as the volume has been stable for a year"
    CONSIDER_DISCHARGE = "consider discharge, or yearly CT"
    SUBSOLID_SURVEILLANCE = "CT at 1, 2 and 4 years from first detection"
    ONE_YEAR = "CT at 1 year from first detection"
    YEARLY_OR_BIOPSY = "yearly CT or biopsy"
    SUBSOLID_THREE_MONTHS = "thin-section CT at 3 months"
    THREE_MONTHS = "CT at 3 months, then at 1 year"
    SUBSOLID_BY_RISK = "at a Brock risk of 10% or more, consider biopsy or resection; else CT at 1, 2 and 4 years"
    SUBSOLID_HIGH_RISK = "consider biopsy, resection or further CT"
    BY_RISK = "PET/CT at a Brock risk of 10% or more; else CT at 3 months, then at 1 year"
    PET = "PET/CT"
    DIAGNOSIS = WORK_UP


def bts(findings: Sequence[Finding], days: int) -> Suggestion | None:
    """The most urgent step of any nodule. The findings bear their Brock risks."""
    if not findings:
        return None
    steps = [(*_step(finding, days), finding) for finding in findings]
    step, reason, finding = max(steps, key=lambda found: (list(Step).index(found[0]), found[2].volume_mm3))
    size = f"{finding.type}, {finding.long_axis_mm} mm long, {finding.volume_mm3:.0f} mm3"
    reason = ", ".join(filter(None, [size, reason]))
    return Suggestion(step.value, finding=finding, reason=reason, is_work_up=step in (Step.PET, Step.DIAGNOSIS))


def _step(finding: Finding, days: int) -> tuple[Step, str]:
    if is_granuloma(finding):
        return Step.NONE, "with benign calcification"
    prior = prior_of(finding)
    if has_new_solid_part(finding):
        return Step.DIAGNOSIS, "more solid than before"
    if finding.type != "solid":
        return _subsolid_step(finding, days + prior.stable_days if prior else 0)
    first_step = _first_solid_step(finding)
    if not prior or (first_step is Step.NONE and not has_advanced(finding)):
        return first_step, ""
    followed_days = days + prior.stable_days
    if (doubling_days := _doubling_days(finding, prior, days)) is not None:
        reason = f"doubling time {doubling_days} days"
        if not has_course(finding, IntervalChange.GROWN):
            reason += ", though the change since the prior is within the repeat error"
        return _growing_step(doubling_days, followed_days), reason
    if has_advanced(finding):
        return max(first_step, Step.THREE_MONTHS, key=list(Step).index), "wider than before at much the same volume"
    if followed_days < THREE_MONTHS:
        return first_step, ""
    return (Step.DISCHARGE if followed_days >= TWELVE_MONTHS else Step.ONE_YEAR), f"not grown in {followed_days} days"


def _first_solid_step(finding: Finding) -> Step:
    """Where diameter and volume disagree, the larger decides."""
    if finding.long_axis_mm >= 8 or finding.volume_mm3 >= 300:
        return _by_risk(finding, low=Step.THREE_MONTHS, unsure=Step.BY_RISK, high=Step.PET)
    if finding.long_axis_mm >= 6 or finding.volume_mm3 >= 80:
        return Step.THREE_MONTHS
    return Step.ONE_YEAR if finding.long_axis_mm >= 5 else Step.NONE


def _subsolid_step(finding: Finding, followed_days: int) -> tuple[Step, str]:
    if finding.long_axis_mm < 5:
        return Step.NONE, ""
    if has_advanced(finding):
        return Step.SUBSOLID_HIGH_RISK, "larger or more solid than before"
    if followed_days < THREE_MONTHS:
        return Step.SUBSOLID_THREE_MONTHS, ""
    step = _by_risk(finding, low=Step.SUBSOLID_SURVEILLANCE, unsure=Step.SUBSOLID_BY_RISK, high=Step.SUBSOLID_HIGH_RISK)
    return step, f"not grown in {followed_days} days"


def _growing_step(doubling_days: int, followed_days: int) -> Step:
    if doubling_days <= _FAST_DOUBLING_DAYS:
        return Step.DIAGNOSIS
    if followed_days < TWELVE_MONTHS:
        return Step.ONE_YEAR
    return Step.YEARLY_OR_BIOPSY if doubling_days <= _SLOW_DOUBLING_DAYS else Step.CONSIDER_DISCHARGE


def _doubling_days(finding: Finding, prior: PriorMeasurement, days: int) -> int | None:
    """The shorter of that since the prior and that since it was first stable. None without growth of 25%."""
    ratio = finding.volume_mm3 / prior.volume_mm3
    spans = [(ratio, days), (ratio * prior.stable_volume_ratio, days + prior.stable_days)]
    doublings = [span_days / math.log2(span_ratio) for span_ratio, span_days in spans if span_ratio >= _GROWTH_RATIO]
    return round(min(doublings)) if doublings else None


def _by_risk(finding: Finding, low: Step, unsure: Step, high: Step) -> Step:
    risk = finding.brock
    if risk and risk.high_percent < _HIGH_RISK_PERCENT:
        return low
    return high if risk and risk.low_percent >= _HIGH_RISK_PERCENT else unsure
