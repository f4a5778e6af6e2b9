"""The part of Lung-RADS v2022 that follows from size, type, calcification and change."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from pulmonode.plugin.guidelines.progression import (
    core_gain_mm,
    gain_mm,
    has_advanced,
    has_course,
    has_new_solid_part,
    is_granuloma,
    prior_of,
    solid_part_mm,
)
from pulmonode.plugin.guidelines.suggestion import SIX_MONTHS, THREE_MONTHS, WORK_UP, Suggestion, in_words, named
from pulmonode.schema.change import GROWTH_MM, IntervalChange, PriorMeasurement
from pulmonode.schema.findings import Finding

SYSTEM = "Lung-RADS v2022"
CATEGORIES = ("1", "2", "3", "4A", "4B")
_LATE_ANNUAL_DAYS = 456  # An annual scan that is up to three months late still counts as within a year.
_MANY_NEW = 6
_STEPS = {
    "1": "screening CT in 12 months",
    "2": "screening CT in 12 months",
    "3": "CT in 6 months",
    "4A": "CT in 3 months; PET/CT may be considered for a solid part of 8 mm or more",
    "4B": WORK_UP,
}
_STEP_DOWN = {"4A": ("3", THREE_MONTHS), "3": ("2", SIX_MONTHS)}


@dataclass(frozen=True)
class Rating:
    """A nodule's category and why. `days` is how long it has been stable in that category."""

    category: str
    reason: str = ""
    days: int = 0

    @property
    def rank(self) -> int:
        return CATEGORIES.index(self.category)


def lung_rads(findings: Sequence[Finding], days: int) -> Suggestion:
    """The exam takes its most suspicious nodule. `days` is the time since the prior."""
    if not findings:
        return Suggestion(_STEPS["1"], "1")
    worst = max(findings, key=lambda finding: concern(finding, days))
    rating = rate(worst, days)
    reason = ", ".join(filter(None, [in_words(worst), rating.reason]))
    remarks = _remarks(findings, days)
    return Suggestion(_STEPS[rating.category], rating.category, worst, reason, remarks, rating.category == "4B")


def concern(finding: Finding, days: int) -> tuple[float, ...]:
    """Sorts by category, then sure marks above doubtful ones, changing above quiet ones, and then by size."""
    is_changing = has_advanced(finding) or has_course(finding, IntervalChange.NEW)
    sizes = (solid_part_mm(finding), finding.mean_diameter_mm, finding.volume_mm3)
    return (rate(finding, days).rank, not finding.is_doubtful, is_changing, *sizes)


def rate(finding: Finding, days: int) -> Rating:
    """At a follow-up, the highest of the category that it had and those that its change gives."""
    if is_granuloma(finding):
        return Rating("1", "with benign calcification")
    if has_course(finding, IntervalChange.NEW):
        return Rating(_when_new(finding), "new")
    prior = prior_of(finding)
    if not prior:
        return Rating(_at_baseline(finding))
    earlier = _earlier_rating(prior)
    ratings = _for_growth(finding, prior, days)
    if CATEGORIES.index(_at_baseline(finding)) > CATEGORIES.index(_at_baseline(prior)):
        ratings.append(Rating(_at_baseline(finding), "now past a size limit"))
    if not has_advanced(finding):
        ratings.append(_after_stable_days(earlier, days))
    else:
        ratings.append(Rating(earlier.category, f"category {earlier.category} before, and not stable"))
        if finding.type != "non-solid":
            ratings.append(Rating(_at_baseline(finding), "not stable"))
    return max(ratings, key=lambda rating: rating.rank)


def _at_baseline(nodule: Finding | PriorMeasurement) -> str:
    if nodule.type == "solid":
        return _band(nodule.mean_diameter_mm, (6, 8, 15), ("2", "3", "4A", "4B"))
    if nodule.type == "non-solid":
        return _band(nodule.mean_diameter_mm, (30,), ("2", "3"))
    return "2" if nodule.mean_diameter_mm < 6 else _band(solid_part_mm(nodule), (6, 8), ("3", "4A", "4B"))


def _when_new(finding: Finding) -> str:
    if finding.type == "solid":
        return _band(finding.mean_diameter_mm, (4, 6, 8), ("2", "3", "4A", "4B"))
    if finding.type == "non-solid":
        return _at_baseline(finding)
    return "3" if finding.mean_diameter_mm < 6 else _for_advancing_core(finding)


def _for_growth(finding: Finding, prior: PriorMeasurement, days: int) -> list[Rating]:
    ratings = []
    if has_new_solid_part(finding):
        reason = f"{prior.type} before" if finding.type == "solid" else "with a new solid part"
        ratings.append(Rating(_for_advancing_core(finding), reason))
    if _is_growth(core_gain_mm(finding), days):
        ratings.append(Rating(_for_advancing_core(finding), f"its solid part grown by {core_gain_mm(finding)} mm"))
    if _is_growth(gain_mm(finding), days):
        is_solid = "solid" in (prior.type, finding.type) and finding.type != "non-solid"
        category = _band(finding.mean_diameter_mm, (8,), ("4A", "4B")) if is_solid else _at_baseline(finding)
        ratings.append(Rating(category, f"grown by {gain_mm(finding)} mm"))
    return ratings


def _for_advancing_core(finding: Finding) -> str:
    return _band(solid_part_mm(finding), (4,), ("4A", "4B"))


def _is_growth(gained_mm: float, days: int) -> bool:
    return round(gained_mm * _LATE_ANNUAL_DAYS / max(days, _LATE_ANNUAL_DAYS), 3) > GROWTH_MM


def _earlier_rating(prior: PriorMeasurement) -> Rating:
    """Where the prior's result did not list the nodule, or took it for a granuloma, its size there decides."""
    if prior.category and prior.category != "1":
        return Rating(prior.category, days=prior.category_days)
    return _after_stable_days(Rating(_at_baseline(prior)), prior.stable_days)


def _after_stable_days(earlier: Rating, days: int) -> Rating:
    """One step down at a follow-up at most. 4B stays until a work-up has shown it benign."""
    stable_days = earlier.days + days
    reason = f"category {earlier.category} before, and not grown"
    if earlier.category in _STEP_DOWN:
        lower, after_days = _STEP_DOWN[earlier.category]
        if stable_days >= after_days:
            return Rating(lower, reason)
    return Rating(earlier.category, reason, stable_days)


def _remarks(findings: Sequence[Finding], days: int) -> tuple[str, ...]:
    remarks = []
    if sum(has_course(finding, IntervalChange.NEW) for finding in findings) > _MANY_NEW:
        remarks.append("More than six new nodules may be infection, which is category 0 with CT in 1 to 3 months")
    positive = [finding for finding in findings if rate(finding, days).category in ("3", "4A", "4B")]
    if spiculated := [finding for finding in positive if finding.spiculated]:
        remarks.append(f"If a reader confirms the spiculation of {named(spiculated)}, it is 4X, with a {WORK_UP}")
    if slow := [finding for finding in findings if _grows_slowly(finding, days)]:
        remarks.append(f"There is slow growth in {named(slow)}, which over several rounds may be 4B")
    return tuple(remarks)


def _grows_slowly(finding: Finding, days: int) -> bool:
    prior = prior_of(finding)
    if not prior or finding.type == "non-solid" or finding.type != prior.type:
        return False
    return has_advanced(finding) and not _for_growth(finding, prior, days)


def _band(size_mm: float, edges_mm: tuple[float, ...], names: Sequence[str]) -> str:
    return names[bisect_right(edges_mm, size_mm)]
