"""The Fleischner Society's 2017 advice for incidental nodules, at their first detection."""

import math
from collections.abc import Sequence
from typing import Literal

from pulmonode.schema.change import IntervalChange
from pulmonode.schema.findings import Finding, Guidance

Risk = Literal["low", "high"] | None

SYSTEM = "Fleischner 2017"
MIN_AGE = 35
_MASS_MM = 30
_NONE = "no routine follow-up"
_WORK_UP = "consider CT at 3 months, PET/CT or tissue sampling"
_SCOPE = "not for screening, known cancer, immunosuppression or under 35"


def fleischner(findings: Sequence[Finding], age: int | None, risk: Risk) -> Guidance | None:
    """With the patient's risk unknown, both pieces of advice are given where they differ."""
    if not findings:
        return None
    if age is not None and age < MIN_AGE:
        return Guidance(SYSTEM, None, f"it does not apply under {MIN_AGE} years")
    if max(map(size_mm, findings)) > _MASS_MM:
        return Guidance(SYSTEM, None, f"it does not cover a mass of over {_MASS_MM} mm, which needs a reader's work-up")
    if any(finding.change and finding.change.course is IntervalChange.GROWN for finding in findings):
        return Guidance(SYSTEM, None, "its schedule is not for a nodule that has grown, which needs a reader's work-up")
    solid = [finding for finding in findings if finding.type == "solid"]
    subsolid = [finding for finding in findings if finding.type != "solid"]
    parts = []
    if solid:
        parts.append(f"Solid: {solid_advice(solid, risk)}")
    if subsolid:
        parts.append(f"Subsolid: {subsolid_advice(subsolid)}")
    return Guidance(SYSTEM, None, f"{'. '.join(parts)} (from first detection; {_SCOPE})")


def size_mm(finding: Finding) -> int:
    """The mean of the axes, rounded to the nearest millimetre."""
    return math.floor((finding.long_axis_mm + finding.short_axis_mm) / 2 + 0.5 + 1e-9)


def solid_advice(nodules: Sequence[Finding], risk: Risk) -> str:
    largest = max(map(size_mm, nodules))
    if largest > 8 and len(nodules) == 1:
        return _WORK_UP
    first = "CT at 6 to 12 months" if len(nodules) == 1 else "CT at 3 to 6 months"
    by_risk = {"low": f"{first}, then consider CT at 18 to 24 months", "high": f"{first}, then CT at 18 to 24 months"}
    if largest < 6:
        by_risk = {"low": _NONE, "high": "optional CT at 12 months"}
    advice = by_risk[risk] if risk else f"at low risk, {by_risk['low']}; at high risk, {by_risk['high']}"
    if largest > 8:
        advice += f"; the most suspicious nodule guides, and for one over 8 mm, {_WORK_UP}"
    return advice


def subsolid_advice(nodules: Sequence[Finding]) -> str:
    small = max(map(size_mm, nodules)) < 6
    first, *others = nodules
    if others:
        then = "if stable, consider CT at 2 and 4 years" if small else "then by the most suspicious nodule"
        return f"CT at 3 to 6 months; {then}"
    if small:
        return _NONE
    if first.type == "non-solid":
        return "CT at 6 to 12 months; if it persists, CT every 2 years until 5 years"
    if (first.solid_long_axis_mm or 0) >= 5.5:
        return "CT at 3 to 6 months; its solid part is 6 mm or more, so yearly CT is not enough if it persists"
    return "CT at 3 to 6 months; if unchanged with a solid part under 6 mm, yearly CT for 5 years"
