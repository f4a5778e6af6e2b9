"""Which findings matter most, and which are too small to list. Both hold whatever rule an exam falls under."""

from dataclasses import replace

from pulmonode.plugin.guidelines.lung_rads import concern, rate
from pulmonode.plugin.guidelines.progression import has_advanced, prior_of
from pulmonode.schema.findings import Finding, Findings
from pulmonode.schema.segment import Segment

_LEVELS = {"1": 1, "2": 2, "3": 3, "incomplete": 4, "4A": 5, "4B": 6, "mass": 7}


def by_importance(findings: Findings) -> list[Finding]:
    """Masses, then the nodules from the highest Lung-RADS category down. Verdicts play no part."""
    days = findings.days_since_prior
    return sorted(findings.all_nodules, key=lambda finding: (finding.is_mass, concern(finding, days)), reverse=True)


def renumbered(findings: Findings, segments: dict[int, Segment]) -> tuple[Findings, dict[int, Segment]]:
    """The nodules and their outlines, numbered by importance. The guidance must then be worked out again."""
    ranked = dict(enumerate(by_importance(findings), 1))
    nodules = [replace(finding, number=number) for number, finding in ranked.items()]
    return findings.with_nodules(nodules), {number: segments[finding.number] for number, finding in ranked.items()}


def urgency_of(findings: Findings) -> int:
    """What sorts a worklist, highest first: results to review, then the worst finding's level, sureness and size.

    It is stored with each revision, so a change to it needs a migration.
    """
    if findings.reason:
        return 0
    marks = [(_LEVELS["incomplete"], True, 0.0)] if findings.unassessed or not findings.lungs_whole else []
    for finding in findings.nodules:
        level = _LEVELS["mass" if finding.is_mass else rate(finding, findings.days_since_prior).category]
        marks.append((level, not finding.is_doubtful, finding.mean_diameter_mm))
    level, is_sure, size_mm = max(marks, default=(0, False, 0))
    to_review = 0 if findings.review else 100_000
    return to_review + 10_000 * level + (5000 if is_sure else 0) + round(10 * min(size_mm, 499))


def without_small_nodules(findings: Findings, min_diameter_mm: float) -> Findings:
    """Apply a site's least size. The result counts what it leaves out."""
    days = findings.days_since_prior
    listed = [
        finding
        for finding in findings.nodules
        if finding.mean_diameter_mm >= min_diameter_mm or _matters_though_small(finding, days)
    ]
    comparison = findings.comparison
    if comparison:
        absent = [nodule for nodule in comparison.absent if nodule.mean_diameter_mm >= min_diameter_mm]
        comparison = replace(comparison, absent=absent)
    unlisted = len(findings.nodules) - len(listed)
    return replace(findings, nodules=listed, comparison=comparison, min_diameter_mm=min_diameter_mm, unlisted=unlisted)


def _matters_though_small(finding: Finding, days: int) -> bool:
    """It is being followed, has advanced, or needs an early CT because it is new."""
    prior = prior_of(finding)
    is_followed = prior is not None and prior.category is not None
    return is_followed or has_advanced(finding) or rate(finding, days).category not in ("1", "2")
