"""Follow-up suggestions from published rules. They go by size alone, and a site's rule says which applies."""

import re
from dataclasses import replace

from pulmonode.dicom_node.identity import age_years
from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.dicom_node.series.files import text
from pulmonode.plugin.config.settings import GuidanceRule
from pulmonode.plugin.guidelines.fleischner import fleischner
from pulmonode.plugin.guidelines.lung_rads import lung_rads


def with_guidance(report: ResultContext, rules: list[GuidanceRule]) -> ResultContext:
    """The first rule that matches decides. With none, there is no suggestion."""
    labels = [text(report.header, keyword) for keyword in ("StudyDescription", "ProtocolName", "SeriesDescription")]
    for rule in rules:
        if any(re.search(rule.description, label, re.IGNORECASE) for label in labels):
            if rule.system == "lung-rads":
                days = report.comparison.days if report.comparison else 0
                return replace(report, guidance=lung_rads(report.findings, days, report.lungs_whole))
            if rule.system == "fleischner":
                return replace(report, guidance=fleischner(report.findings, age_years(report.header), rule.risk))
            break
    return report
