"""How the findings relate to those of the patient's earlier scan."""

from dataclasses import dataclass, field
from enum import StrEnum

GROWTH_MM = 1.5
"""A diameter that gains more than this has grown, by the least that any guideline counts."""


class IntervalChange(StrEnum):
    NEW = "new"
    STABLE = "stable"
    GROWN = "grown"
    SHRUNK = "shrunk"
    NOT_COMPARED = "not compared"
    """Its place lies outside the other scan."""
    FAINT = "seen only below the threshold"
    GONE = "no longer seen"
    NOT_FOUND = "marked by a reader, and not found again"
    """The model missed it in the prior too, so this does not say that it has gone."""


@dataclass(frozen=True, kw_only=True)
class NoduleHistory:
    """What was known of a nodule by the time of a scan."""

    stable_days: int = 0
    """How long it had been stable by then."""
    stable_gain_mm: float = 0
    """What its mean diameter gained in that time. Changes that are each too small to count may add up."""
    stable_volume_ratio: float = 1
    category: str | None = None
    """By Lung-RADS."""
    category_days: int = 0
    """How long it had been stable in that category."""
    has_grown: bool = False
    """Whether it had grown or become more solid at that scan or any before."""


@dataclass(frozen=True)
class PriorMeasurement(NoduleHistory):
    """A nodule as it is measured in the prior, with the history that the prior's result gives."""

    score: float
    volume_mm3: float
    mean_diameter_mm: float
    type: str
    solid_long_axis_mm: float | None
    solid_short_axis_mm: float | None = None
    long_axis_mm: float | None = None
    short_axis_mm: float | None = None


@dataclass(frozen=True)
class Change:
    """`prior_center_lps_mm` is the nodule in the prior, or the place where it would be."""

    course: IntervalChange
    prior_center_lps_mm: tuple[float, ...]
    prior: PriorMeasurement | None = None
    volume_percent: float | None = None
    diameter_mm: float | None = None
    doubling_days: int | None = None

    def __str__(self) -> str:
        if self.volume_percent is None:
            return self.course
        doubling = f", doubling time {self.doubling_days} days" if self.doubling_days else ""
        return f"{self.course}: {self.volume_percent:+.0f}% volume, {self.diameter_mm:+.1f} mm{doubling}"


@dataclass(frozen=True)
class UnmatchedPriorNodule:
    """A nodule of the prior that is not among the findings. `center_lps_mm` is its place in the current scan."""

    course: IntervalChange
    side: str | None
    mean_diameter_mm: float
    center_lps_mm: tuple[float, ...]
    prior_center_lps_mm: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.mean_diameter_mm} mm ({self.side})" if self.side else f"{self.mean_diameter_mm} mm"


@dataclass(frozen=True)
class Comparison:
    """Either `why_not`, or the prior's date and what became of its nodules."""

    why_not: str | None = None
    prior_study_uid: str | None = None
    prior_date: str | None = None
    days: int = 0
    absent: list[UnmatchedPriorNodule] = field(default_factory=list)

    def __str__(self) -> str:
        if self.why_not:
            return f"No comparison: {self.why_not}."
        sentences = [f"Compared with the CT of {self.prior_date}, {self.days} days earlier."]
        for course in IntervalChange:
            nodules = [str(nodule) for nodule in self.absent if nodule.course == course]
            if nodules:
                sentences.append(f"{course.capitalize()}: {', '.join(nodules)}.")
        return " ".join(sentences)
