"""What a comparison reads back from stored results."""

from dataclasses import dataclass

from pulmonode.schema.change import IntervalChange
from pulmonode.schema.findings import Finding, Findings

NO_PRIOR = "no earlier chest CT of this patient was found"
SWITCHED_OFF = "it is switched off in the settings"


@dataclass(frozen=True)
class TrackedNodule:
    """A nodule that the prior's result lists. `stable_days` is how long it had been stable by then."""

    center_lps_mm: tuple[float, ...]
    tracking_uid: str
    rejected: bool = False
    stable_days: int = 0


def tracked_nodules(findings: Findings) -> list[TrackedNodule]:
    days = findings.comparison.days if findings.comparison else 0
    return [
        TrackedNodule(
            finding.center_lps_mm, finding.tracking_uid, finding.accepted is False, _stable_days(finding, days)
        )
        for finding in findings.all_nodules
    ]


def _stable_days(finding: Finding, days_since_prior: int) -> int:
    change = finding.change
    if change and change.prior and change.course in (IntervalChange.STABLE, IntervalChange.SHRUNK):
        return days_since_prior + change.prior.stable_days
    return 0
