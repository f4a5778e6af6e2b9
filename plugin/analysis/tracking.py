"""What a result hands on to the comparison with the patient's next scan."""

from dataclasses import replace

from pulmonode.plugin.guidelines.lung_rads import rate
from pulmonode.plugin.guidelines.progression import gain_mm, grew_earlier, has_advanced, prior_of
from pulmonode.schema.change import NoduleHistory
from pulmonode.schema.findings import Finding, Findings
from pulmonode.schema.tracking import TrackedNodule


def tracked_nodules(findings: Findings) -> list[TrackedNodule]:
    """Each has its Lung-RADS category whatever rule the exam fell under, so that a diagnostic CT loses none."""
    return [_tracked(finding, findings.days_since_prior) for finding in findings.all_nodules]


def _tracked(finding: Finding, days_since_prior: int) -> TrackedNodule:
    if finding.accepted is False:
        return TrackedNodule(finding.center_lps_mm, finding.tracking_uid, rejected=True)
    return TrackedNodule(
        finding.center_lps_mm,
        finding.tracking_uid,
        history=_history(finding, days_since_prior),
        as_read=finding if finding.was_missed or finding.is_remeasured else None,
    )


def _history(finding: Finding, days_since_prior: int) -> NoduleHistory:
    rating = rate(finding, days_since_prior)
    has_grown = has_advanced(finding) or grew_earlier(finding)
    history = NoduleHistory(category=rating.category, category_days=rating.days, has_grown=has_grown)
    prior = prior_of(finding)
    if not prior or has_advanced(finding):
        return history
    return replace(
        history,
        stable_days=prior.stable_days + days_since_prior,
        stable_gain_mm=round(prior.stable_gain_mm + gain_mm(finding), 1),
        stable_volume_ratio=round(prior.stable_volume_ratio * finding.volume_mm3 / prior.volume_mm3, 3),
    )
