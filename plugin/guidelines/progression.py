"""How a nodule has changed since the prior, in the terms that the rules share."""

from pulmonode.schema.change import GROWTH_MM, IntervalChange, PriorMeasurement
from pulmonode.schema.findings import Finding
from pulmonode.schema.segment import mean_diameter_mm

_SOLIDITY = ("non-solid", "part-solid", "solid")


def prior_of(finding: Finding) -> PriorMeasurement | None:
    return finding.change.prior if finding.change else None


def has_course(finding: Finding, course: IntervalChange) -> bool:
    return finding.change is not None and finding.change.course is course


def gain_mm(finding: Finding) -> float:
    """In mean diameter."""
    prior = prior_of(finding)
    return round(finding.mean_diameter_mm - prior.mean_diameter_mm, 1) if prior else 0


def is_more_solid(finding: Finding) -> bool:
    prior = prior_of(finding)
    return prior is not None and _SOLIDITY.index(finding.type) > _SOLIDITY.index(prior.type)


def has_new_solid_part(finding: Finding) -> bool:
    """A subsolid nodule has gained a core, or has turned wholly solid."""
    prior = prior_of(finding)
    if not prior or prior.type == "solid":
        return False
    return finding.type == "solid" or bool(finding.solid_long_axis_mm and not prior.solid_long_axis_mm)


def core_long_axis_gain_mm(finding: Finding) -> float:
    prior = prior_of(finding)
    if not (prior and prior.solid_long_axis_mm and finding.solid_long_axis_mm):
        return 0
    return round(finding.solid_long_axis_mm - prior.solid_long_axis_mm, 1)


def is_granuloma(finding: Finding) -> bool:
    """A benign pattern of calcification excuses neither a mass nor a nodule that is advancing."""
    if finding.calcification != "benign pattern" or finding.is_mass:
        return False
    return not has_advanced(finding)


def has_advanced(finding: Finding) -> bool:
    """Whether it is larger or more solid than it was, by the least that any rule counts."""
    prior = prior_of(finding)
    if not prior:
        return False
    if has_course(finding, IntervalChange.GROWN) or is_more_solid(finding) or has_new_solid_part(finding):
        return True
    since_stable_mm = round(gain_mm(finding) + prior.stable_gain_mm, 1)
    return max(gain_mm(finding), since_stable_mm, core_gain_mm(finding)) > GROWTH_MM


def grew_earlier(finding: Finding) -> bool:
    prior = prior_of(finding)
    return prior is not None and prior.has_grown


def core_gain_mm(finding: Finding) -> float:
    """In mean diameter, or in long axis where a stored result has no more."""
    prior = prior_of(finding)
    if prior and prior.solid_short_axis_mm and finding.solid_short_axis_mm:
        return round(solid_part_mm(finding) - solid_part_mm(prior), 1)
    return core_long_axis_gain_mm(finding)


def solid_part_mm(nodule: Finding | PriorMeasurement) -> float:
    """Its mean diameter. Where only the long axis is known, that stands in, up to the size of the whole nodule."""
    if nodule.type == "solid":
        return nodule.mean_diameter_mm
    long_axis_mm = nodule.solid_long_axis_mm or 0
    return min(mean_diameter_mm(long_axis_mm, nodule.solid_short_axis_mm or long_axis_mm), nodule.mean_diameter_mm)
