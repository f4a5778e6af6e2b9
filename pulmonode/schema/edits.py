"""What a reader has made or changed in a nodule."""

import math
from dataclasses import dataclass
from enum import StrEnum

Point = tuple[float, float, float]
"""In DICOM patient coordinates, in millimetres."""


class Aspect(StrEnum):
    ADDED = "added"
    OUTLINE = "outline"
    AXES = "axes"
    SOLID_AXES = "solid axes"
    TYPE = "type"
    LOBE = "lobe"
    CALCIFICATION = "calcification"
    SPICULATION = "spiculation"
    PAIRING = "pairing"


@dataclass(frozen=True)
class Edit:
    """`by` is the reader who last set this aspect."""

    aspect: Aspect
    by: str


@dataclass(frozen=True)
class Callipers:
    """The ends of two lines that a reader drew on one slice."""

    long_lps_mm: tuple[Point, Point]
    short_lps_mm: tuple[Point, Point]

    @property
    def long_mm(self) -> float:
        return math.dist(*self.long_lps_mm)

    @property
    def short_mm(self) -> float:
        return math.dist(*self.short_lps_mm)


@dataclass(frozen=True)
class FaintMark:
    """A place that the search has scored. Its diameter is the detector's estimate."""

    center_lps_mm: tuple[float, ...]
    diameter_mm: float
    score: float


def edits_in_words(edits: list[Edit]) -> str:
    """Such as "added by ada; outline and type set by bob"."""
    clauses = [f"added by {edit.by}" for edit in edits if edit.aspect is Aspect.ADDED]
    corrections = [edit for edit in edits if edit.aspect is not Aspect.ADDED]
    for reader in dict.fromkeys(edit.by for edit in corrections):
        *others, last = (edit.aspect for edit in corrections if edit.by == reader)
        aspects = f"{', '.join(others)} and {last}" if others else last
        clauses.append(f"{aspects} set by {reader}")
    return "; ".join(clauses)
