"""Revisions that are made from a stored one, without the model's search."""

from dataclasses import asdict, replace

from pulmonode.dicom_node.identity import age_years, sex_of
from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.models.config import SIZE_RANGE_MM
from pulmonode.plugin.analysis.analyzer import Analyzer, OpenPrior
from pulmonode.plugin.analysis.change import pairings_of
from pulmonode.plugin.analysis.dicom_scan import DicomScan
from pulmonode.plugin.analysis.measured import new_tracking_uid
from pulmonode.plugin.export.outputs import History, Result, written
from pulmonode.plugin.guidelines import with_guidance, with_guidance_again
from pulmonode.plugin.workflow.results.priors import COMPARED_LATER, UNLINKED
from pulmonode.plugin.workflow.results.stored import StoredRevision
from pulmonode.schema.findings import Findings, Provenance
from pulmonode.schema.reasons import NotAnalyzed, Reason

SHARED_UID = "another patient's images bear the same study UID, and only this patient's were analysed"
WITHDRAWN = NotAnalyzed(Reason.WITHDRAWN, "the images are not this patient's, so every earlier result is withdrawn")

_WITHOUT_IMAGES = "the images had been purged, so this revision has no outlines: send the study again to restore them"


def reissue(
    review: StoredRevision,
    scan: DicomScan,
    analyzer: Analyzer,
    history: History,
    open_prior: OpenPrior,
    same_prior: bool,
) -> Result:
    """A review's nodules, outlines and verdicts, under the identity that the scan bears now, and with today's prior."""
    findings = review.findings
    if not same_prior:
        findings = _with_new_tracking_uids(findings.without_comparison(UNLINKED))
    uncompared = [replace(finding, change=None) for finding in findings.all_nodules]
    nodules, comparison = analyzer.compare(scan, uncompared, open_prior, pairings_of(findings.all_nodules))
    warnings = [warning for warning in review.findings.warnings if warning not in (SHARED_UID, _WITHOUT_IMAGES)]
    changes = [finding.change for finding in nodules]
    as_reviewed = (review.findings.comparison, [finding.change for finding in review.findings.all_nodules])
    if not comparison.why_not and (comparison, changes) != as_reviewed and COMPARED_LATER not in warnings:
        warnings.append(COMPARED_LATER)
    if SHARED_UID in scan.source_warnings:
        warnings.append(SHARED_UID)
    findings = replace(
        findings.with_nodules(nodules), **asdict(scan.provenance), comparison=comparison, warnings=warnings
    )
    report = ResultContext(
        findings=with_guidance(findings, analyzer.guidance, scan.descriptions, scan.age_years, sex_of(scan.header)),
        header=scan.header,
        size_range_mm=SIZE_RANGE_MM,
        stack=scan.stack,
        segments=review.segments_on(scan.stack, scan.source),
        revision=history.revision + 1,
        predecessors=history.predecessors,
    )
    return written(report, scan.source, analyzer.outputs)


def without_comparison(latest: StoredRevision, analyzer: Analyzer, history: History) -> Result:
    """The nodules and their verdicts stay, and are judged as at a first scan."""
    findings = _with_new_tracking_uids(latest.findings.without_comparison(UNLINKED))
    if guidance := latest.findings.guidance:
        header = latest.source_header()
        findings = with_guidance_again(findings, guidance.system, analyzer.guidance, age_years(header), sex_of(header))
    if findings.nodules:
        findings = replace(findings, warnings=[*findings.warnings, _WITHOUT_IMAGES])
    return _without_images(findings, latest, analyzer, history)


def withdrawal(latest: StoredRevision, analyzer: Analyzer, history: History) -> Result:
    """It bears the identity of the result that it withdraws, as that is where the archive has filed it."""
    provenance = Provenance(**{name: getattr(latest.findings, name) for name in asdict(Provenance())})
    return _without_images(analyzer.not_analyzed(provenance, WITHDRAWN), latest, analyzer, history)


def _with_new_tracking_uids(findings: Findings) -> Findings:
    """The old ones may have come from another patient's prior."""
    nodules = [replace(finding, tracking_uid=new_tracking_uid()) for finding in findings.all_nodules]
    return findings.with_nodules(nodules)


def _without_images(findings: Findings, latest: StoredRevision, analyzer: Analyzer, history: History) -> Result:
    report = ResultContext(
        findings=findings,
        header=latest.source_header(),
        size_range_mm=SIZE_RANGE_MM,
        revision=history.revision + 1,
        predecessors=history.predecessors,
    )
    return written(report, None, analyzer.outputs)
