"""Follow-up suggestions from published rules. A site's settings say which applies to an exam."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pulmonode.plugin.config.settings import GuidanceRule
from pulmonode.plugin.guidelines import bts, fleischner, lung_rads
from pulmonode.plugin.guidelines.brock import brock_risk
from pulmonode.plugin.guidelines.progression import grew_earlier, is_granuloma
from pulmonode.plugin.guidelines.suggestion import WORK_UP, Suggestion, in_words, named
from pulmonode.schema.findings import Finding, Findings, Guidance
from pulmonode.schema.tracking import NO_PRIOR

_SYSTEMS = {"lung-rads": lung_rads.SYSTEM, "fleischner": fleischner.SYSTEM, "bts": bts.SYSTEM}
_UNASSESSED = "part of the lungs could not be assessed"
_NOT_COVERED = "part of the lungs is not covered"


def with_guidance(
    findings: Findings,
    rules: Sequence[GuidanceRule],
    descriptions: Sequence[str],
    age_years: int | None,
    sex: str | None = None,
) -> Findings:
    """The exam's suggestion and each nodule's category and risk, all worked out anew. `sex` is DICOM's letter.

    The first rule that matches one of the exam's descriptions decides. With none, there is no suggestion.
    """
    findings = findings.without_guidance()
    rule = next((rule for rule in rules if _matches(rule, descriptions)), None)
    if not rule or rule.system == "none":
        return findings
    nodules = findings.nodules
    if rule.system == "lung-rads":
        days = findings.days_since_prior
        nodules = [replace(finding, category=_category(finding, days)) for finding in nodules]
    if rule.system != "fleischner":
        nodules = [replace(finding, brock=brock_risk(finding, nodules, age_years, sex)) for finding in nodules]
    findings = replace(findings, nodules=nodules)

    suggestion = _suggest(findings, rule, age_years)
    if not suggestion:
        return findings
    sure = replace(findings, nodules=[finding for finding in nodules if not finding.is_doubtful])
    doubt = _doubt(suggestion, _suggest(sure, rule, age_years))
    guidance = Guidance(
        system=_SYSTEMS[rule.system],
        category=suggestion.category,
        advice=". ".join([suggestion.step, *_grounds(suggestion), *doubt, *suggestion.remarks, *_limits(findings)]),
        nodule=suggestion.finding.number if suggestion.finding else None,
    )
    return replace(findings, guidance=guidance)


def with_guidance_again(
    findings: Findings, system: str, rules: Sequence[GuidanceRule], age_years: int | None, sex: str | None
) -> Findings:
    """By the system that an earlier `Guidance` names, for an exam whose descriptions are no longer at hand."""
    alike = [rule for rule in rules if _SYSTEMS.get(rule.system) == system]
    if not alike:
        return findings.without_guidance()
    risks = {rule.risk for rule in alike}
    rule = GuidanceRule(system=alike[0].system, risk=risks.pop() if len(risks) == 1 else None)
    return with_guidance(findings, [rule], [""], age_years, sex)


def _matches(rule: GuidanceRule, descriptions: Sequence[str]) -> bool:
    return any(re.search(rule.description, description, re.IGNORECASE) for description in descriptions)


def _category(finding: Finding, days: int) -> str | None:
    """A mass is never given a category that means waiting."""
    category = lung_rads.rate(finding, days).category
    return None if finding.is_mass and category != "4B" else category


def _suggest(findings: Findings, rule: GuidanceRule, age_years: int | None) -> Suggestion | None:
    """What the rule says, except that waiting is never suggested over a mass or over lung that was not assessed."""
    suggestion: Suggestion | None
    if rule.system == "lung-rads":
        suggestion = lung_rads.lung_rads(findings.nodules, findings.days_since_prior)
    elif rule.system == "bts":
        suggestion = bts.bts(findings.nodules, findings.days_since_prior)
    else:
        suggestion = fleischner.fleischner(findings.nodules, age_years, rule.risk)
    grown = [finding for finding in findings.nodules if grew_earlier(finding) and not is_granuloma(finding)]
    if suggestion and grown and not suggestion.is_work_up and rule.system != "lung-rads":
        remark = f"The schedule does not allow for the growth of {named(grown)} at an earlier scan"
        suggestion = replace(suggestion, remarks=(*suggestion.remarks, remark))
    masses = [finding for finding in findings.nodules if finding.is_mass]
    if masses:
        suggestion = _for_mass(max(masses, key=lambda finding: finding.mean_diameter_mm), suggestion)

    if findings.unassessed:
        gap = _UNASSESSED
    elif rule.system == "lung-rads" and not findings.lungs_whole:
        gap = _NOT_COVERED
    else:
        return suggestion
    if suggestion and suggestion.is_work_up:
        return replace(suggestion, remarks=(*suggestion.remarks, gap.capitalize()))
    if suggestion and suggestion.category:
        step = f"{gap}, which needs a reader; the rest would be category {suggestion.category}"
        return replace(suggestion, step=step, category="0")
    step = f"{gap}, which needs a reader, so no schedule is suggested"
    largest = max(findings.nodules, key=lambda finding: finding.mean_diameter_mm, default=None)
    remarks = (f"{largest.label} is the largest in the rest: {in_words(largest)}",) if largest else ()
    return Suggestion(step, remarks=remarks)


def _for_mass(mass: Finding, by_rule: Suggestion | None) -> Suggestion:
    """Lung-RADS would wait over a mass with little or no solid part, so such an exam is given no category."""
    reason = f"a mass, {in_words(mass)}"
    if by_rule and by_rule.category == "4B":
        return replace(by_rule, finding=mass, reason=reason) if mass.category == "4B" else by_rule
    step = f"{WORK_UP}, as its schedule does not cover a mass"
    return Suggestion(step, finding=mass, reason=reason, is_work_up=True)


def _grounds(suggestion: Suggestion) -> list[str]:
    finding = suggestion.finding
    if not finding:
        return []
    sentences = [f"{finding.label} sets that: {suggestion.reason}"]
    if finding.brock:
        sentences.append(f"Its Brock risk is {finding.brock}")
    return sentences


def _limits(findings: Findings) -> list[str]:
    """What the suggestion had to do without."""
    sentences = []
    if findings.nodules and findings.comparison and findings.comparison.why_not not in (None, NO_PRIOR):
        sentences.append("Without a comparison, it judges as at a first scan")
    if findings.unlisted:
        sentences.append(f"Marks under {findings.min_diameter_mm:g} mm that are not listed are not counted")
    return sentences


def _doubt(suggestion: Suggestion, if_sure: Suggestion | None) -> list[str]:
    """A sentence, if the suggestion would be another without the doubtful marks."""
    if if_sure and (if_sure.step, if_sure.category) == (suggestion.step, suggestion.category):
        return []
    doubt = "The suggestion hangs on a doubtful mark"
    if suggestion.finding and suggestion.finding.is_doubtful:
        doubt += f", with a score of {suggestion.finding.score:.2f}"
    if if_sure and if_sure.category and if_sure.category != suggestion.category:
        return [f"{doubt}: without such marks the category is {if_sure.category}"]
    return [doubt]
