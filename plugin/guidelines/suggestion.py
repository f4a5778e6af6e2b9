"""What every rule gives, before it is put into words."""

from collections.abc import Sequence
from dataclasses import dataclass

from pulmonode.schema.findings import Finding

# In days. A follow-up is seldom on the day, so months count as four weeks.
THREE_MONTHS = 84
SIX_MONTHS = 168
TWELVE_MONTHS = 336

WORK_UP = "diagnostic work-up"


@dataclass(frozen=True)
class Suggestion:
    """`finding` is the nodule that sets the step, and `reason` what it is about that nodule.

    `is_work_up` says that the step is to act now, and not to wait.
    """

    step: str
    category: str | None = None
    finding: Finding | None = None
    reason: str = ""
    remarks: tuple[str, ...] = ()
    is_work_up: bool = False


def named(findings: Sequence[Finding]) -> str:
    return ", ".join(finding.label.lower() for finding in sorted(findings, key=lambda finding: finding.number))


def in_words(finding: Finding) -> str:
    return f"{finding.type}, {finding.mean_diameter_mm} mm"
