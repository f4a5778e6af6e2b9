"""Follow-up suggestions from published rules. They go by size alone, and a site's rule says which applies."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pulmonode.plugin.config.settings import GuidanceRule
from pulmonode.plugin.guidelines.fleischner import SYSTEM as FLEISCHNER
from pulmonode.plugin.guidelines.fleischner import fleischner
from pulmonode.plugin.guidelines.lung_rads import lung_rads
from pulmonode.schema.findings import Findings, Guidance


def with_guidance(
    findings: Findings, rules: Sequence[GuidanceRule], descriptions: Sequence[str], age_years: int | None
) -> Findings:
    """The first rule that matches one of the exam's descriptions decides. With none, there is no suggestion."""
    rule = next((rule for rule in rules if _matches(rule, descriptions)), None)
    guidance = None
    if rule and rule.system == "lung-rads":
        days = findings.comparison.days if findings.comparison else 0
        guidance = lung_rads(findings.nodules, days, findings.lungs_whole, bool(findings.unassessed))
    elif rule and rule.system == "fleischner" and findings.unassessed:
        guidance = Guidance(FLEISCHNER, None, "it does not cover lung that could not be assessed, which needs a reader")
    elif rule and rule.system == "fleischner":
        guidance = fleischner(findings.nodules, age_years, rule.risk)
    return replace(findings, guidance=guidance)


def _matches(rule: GuidanceRule, descriptions: Sequence[str]) -> bool:
    return any(re.search(rule.description, description, re.IGNORECASE) for description in descriptions)
