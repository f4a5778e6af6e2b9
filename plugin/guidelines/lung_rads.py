"""The part of Lung-RADS v2022 that follows from size, type and change."""

from bisect import bisect_right
from collections.abc import Sequence

from pulmonode.schema.change import IntervalChange, PriorMeasurement
from pulmonode.schema.findings import Finding, Guidance

SYSTEM = "Lung-RADS v2022"
GROWTH_MM = 1.5
# In days. A follow-up is seldom on the day, so months count as four weeks.
THREE_MONTHS = 84
SIX_MONTHS = 168
YEAR = 365
_ORDER = ("1", "2", "3", "4A", "4B")
_MANY_NEW = 6
_ADVICE = {
    "1": "screening CT in 12 months",
    "2": "screening CT in 12 months",
    "3": "CT in 6 months",
    "4A": "CT in 3 months; PET/CT may be considered for a solid part of 8 mm or more",
    "4B": "diagnostic work-up",
}


def lung_rads(findings: Sequence[Finding], days: int, lungs_whole: bool, has_unassessed: bool = False) -> Guidance:
    """The exam takes its most suspicious nodule. `days` is the time since the prior."""
    worst = max((category(finding, days) for finding in findings), key=_ORDER.index, default="1")
    advice = _ADVICE[worst]
    if len(_with_course(findings, IntervalChange.NEW)) > _MANY_NEW:
        advice += "; more than six new nodules may be infection, which is category 0 with CT in 1 to 3 months"
    if any(not _grows(finding, days) for finding in _with_course(findings, IntervalChange.GROWN)):
        advice += "; a nodule has grown by less than 1.5 mm a year, and slow growth over several rounds may be 4B"
    if has_unassessed and worst != "4B":
        return Guidance(SYSTEM, "0", f"part of the lungs could not be assessed; the rest would be category {worst}")
    if not lungs_whole:
        return Guidance(SYSTEM, "0", f"part of the lungs is not covered; what is seen would be category {worst}")
    return Guidance(SYSTEM, worst, advice)


def category(finding: Finding, days: int) -> str:
    change = finding.change
    size_mm = finding.mean_diameter_mm
    solid_mm = _solid_mm(finding)
    by_size = _baseline(finding)
    if not change or change.course == IntervalChange.NOT_COMPARED:
        return by_size
    prior = change.prior
    grows = _grows(finding, days)
    if finding.type == "solid" and not prior:
        return _band(size_mm, (4, 6, 8), _ORDER[1:])
    if finding.type == "solid" and grows:
        return _band(size_mm, (8,), _ORDER[3:])
    if finding.type == "part-solid" and not prior and size_mm < 6:
        return "3"
    if finding.type == "part-solid" and (not prior or _solid_part_advances(solid_mm, _solid_mm(prior), days)):
        return _band(solid_mm, (4,), _ORDER[3:])
    if not prior or grows or _ORDER.index(by_size) > _ORDER.index(_baseline(prior)):
        return by_size
    if finding.type == "non-solid":
        return "2" if days + prior.stable_days >= SIX_MONTHS else by_size
    return by_size if change.course == IntervalChange.GROWN else _stepped_down(by_size, days, prior.stable_days)


def _with_course(findings: Sequence[Finding], course: IntervalChange) -> list[Finding]:
    return [finding for finding in findings if finding.change and finding.change.course is course]


def _baseline(nodule: Finding | PriorMeasurement) -> str:
    if nodule.type == "solid":
        return _band(nodule.mean_diameter_mm, (6, 8, 15), _ORDER[1:])
    if nodule.type == "non-solid":
        return _band(nodule.mean_diameter_mm, (30,), _ORDER[1:3])
    return "2" if nodule.mean_diameter_mm < 6 else _band(_solid_mm(nodule), (6, 8), _ORDER[2:])


def _stepped_down(by_size: str, days: int, stable_before: int) -> str:
    """One step at a follow-up: 4A to 3 after three stable months, and 3 to 2 after six. 4B needs a work-up."""
    stable = days + stable_before
    if by_size == "4A" and stable >= THREE_MONTHS:
        return "2" if stable_before >= THREE_MONTHS and stable >= THREE_MONTHS + SIX_MONTHS else "3"
    return "2" if by_size == "3" and stable >= SIX_MONTHS else by_size


def _grows(finding: Finding, days: int) -> bool:
    change = finding.change
    return bool(
        change and change.course == IntervalChange.GROWN and _beyond_a_years_growth(change.diameter_mm or 0, days)
    )


def _solid_part_advances(now_mm: float, before_mm: float, days: int) -> bool:
    return now_mm > 0 if not before_mm else _beyond_a_years_growth(now_mm - before_mm, days)


def _beyond_a_years_growth(gain_mm: float, days: int) -> bool:
    return round(gain_mm * YEAR / max(days, YEAR), 3) > GROWTH_MM


def _solid_mm(nodule: Finding | PriorMeasurement) -> float:
    return nodule.mean_diameter_mm if nodule.type == "solid" else nodule.solid_long_axis_mm or 0


def _band(size_mm: float, edges_mm: tuple[float, ...], names: Sequence[str]) -> str:
    return names[bisect_right(edges_mm, size_mm)]
