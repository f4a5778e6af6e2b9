"""The Fleischner Society's 2017 advice for incidental nodules."""

import math
from collections.abc import Sequence
from typing import Literal

from pulmonode.plugin.guidelines.progression import (
    core_long_axis_gain_mm,
    gain_mm,
    has_course,
    has_new_solid_part,
    is_granuloma,
)
from pulmonode.plugin.guidelines.suggestion import Suggestion, in_words, named
from pulmonode.schema.change import IntervalChange
from pulmonode.schema.findings import Finding

Risk = Literal["low", "high"] | None

SYSTEM = "Fleischner 2017"
MIN_AGE = 35
_GROWTH_MM = 2
_NONE = "no routine follow-up"
_WORK_UP = "consider CT at 3 months, PET/CT or tissue sampling"
_INVASIVE = "PET/CT, biopsy or resection"
_GROWN = "its schedule is not for a nodule that has grown, which needs a reader's work-up"
_SCOPE = "not for screening, known cancer, immunosuppression or under 35"


def fleischner(findings: Sequence[Finding], age: int | None, risk: Risk) -> Suggestion | None:
    """With the patient's risk unknown, both pieces of advice are given where they differ."""
    if not findings:
        return None
    if age is not None and age < MIN_AGE:
        return Suggestion(f"it does not apply under {MIN_AGE} years")
    nodules = [finding for finding in findings if not is_granuloma(finding)]
    nodules.sort(key=lambda finding: finding.mean_diameter_mm, reverse=True)
    if not nodules:
        return Suggestion("no follow-up for benign calcification")
    for finding in nodules:
        if reason := _why_invasive(finding):
            return Suggestion(_INVASIVE, finding=finding, reason=f"{in_words(finding)}, {reason}", is_work_up=True)
    for finding in nodules:
        if has_course(finding, IntervalChange.GROWN) or gain_mm(finding) >= _GROWTH_MM:
            return Suggestion(_GROWN, finding=finding, reason=f"{in_words(finding)}, grown", is_work_up=True)
    solid = [finding for finding in nodules if finding.type == "solid"]
    subsolid = [finding for finding in nodules if finding.type != "solid"]
    parts = []
    if solid:
        parts.append(f"Solid: {_solid_advice(solid, risk)}")
    if subsolid:
        parts.append(f"Subsolid: {_subsolid_advice(subsolid)}")
    spiculated = [finding for finding in nodules if finding.spiculated]
    remarks = [f"The spiculation of {named(spiculated)} is a mark of high risk"] if spiculated else []
    step = f"{'. '.join(parts)} (from first detection; {_SCOPE})"
    leading = solid[:1] + sorted(subsolid, key=lambda finding: _core_mm(finding) < 6)[:1]
    if len(leading) == 1:
        return Suggestion(step, finding=leading[0], reason=in_words(leading[0]), remarks=tuple(remarks))
    grounds = f"{leading[0].label} sets the solid schedule, and {named(leading[1:])} the subsolid one"
    return Suggestion(step, remarks=(grounds, *remarks))


def _why_invasive(finding: Finding) -> str | None:
    """What about a subsolid nodule calls for more than another CT."""
    if has_new_solid_part(finding):
        return "subsolid before" if finding.type == "solid" else "with a new solid part"
    if core_long_axis_gain_mm(finding) >= _GROWTH_MM:
        return f"its solid part grown by {core_long_axis_gain_mm(finding)} mm"
    if _core_mm(finding) > 8:
        return f"with a solid part of {_core_mm(finding)} mm"
    if _core_mm(finding) >= 6 and finding.spiculated:
        return f"spiculated, with a solid part of {_core_mm(finding)} mm"
    return None


def _solid_advice(nodules: Sequence[Finding], risk: Risk) -> str:
    largest = max(map(_size_mm, nodules))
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


def _subsolid_advice(nodules: Sequence[Finding]) -> str:
    is_small = max(map(_size_mm, nodules)) < 6
    if max(map(_core_mm, nodules)) >= 6:
        return "CT at 3 to 6 months; a solid part is 6 mm or more, so yearly CT is not enough if it persists"
    if len(nodules) > 1:
        then = "if stable, consider CT at 2 and 4 years" if is_small else "then by the most suspicious nodule"
        return f"CT at 3 to 6 months; {then}"
    if is_small:
        return _NONE
    if nodules[0].type == "non-solid":
        return "CT at 6 to 12 months; if it persists, CT every 2 years until 5 years"
    return "CT at 3 to 6 months; if unchanged with a solid part under 6 mm, yearly CT for 5 years"


def _size_mm(finding: Finding) -> int:
    return _nearest_mm((finding.long_axis_mm + finding.short_axis_mm) / 2)


def _core_mm(finding: Finding) -> int:
    return _nearest_mm(finding.solid_long_axis_mm or 0)


def _nearest_mm(length_mm: float) -> int:
    return math.floor(length_mm + 0.5 + 1e-9)
