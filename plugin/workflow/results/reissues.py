"""Revisions that are made from a stored one, without the model's search."""

from dataclasses import asdict, replace

from pydicom import uid

from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.models.config import SIZE_RANGE_MM
from pulmonode.plugin.analysis.analyzer import Analyzer, OpenPrior
from pulmonode.plugin.analysis.dicom_scan import DicomScan
from pulmonode.plugin.export.outputs import History, Result, written
from pulmonode.plugin.guidelines import with_guidance
from pulmonode.plugin.workflow.results.priors import UNLINKED
from pulmonode.plugin.workflow.results.stored import StoredRevision
from pulmonode.schema.change import Comparison
from pulmonode.schema.findings import Finding, Findings, Provenance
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
    """A review's nodules, outlines and verdicts, under the identity that the scan bears now."""
    nodules = [_unlinked(finding, keep_uid=same_prior) for finding in review.findings.all_nodules]
    nodules, comparison = analyzer.compare(scan, nodules, open_prior)
    warnings = [warning for warning in review.findings.warnings if warning not in (SHARED_UID, _WITHOUT_IMAGES)]
    if SHARED_UID in scan.source_warnings:
        warnings.append(SHARED_UID)
    findings = replace(
        review.findings.with_nodules(nodules), **asdict(scan.provenance), comparison=comparison, warnings=warnings
    )
    report = ResultContext(
        findings=with_guidance(findings, analyzer.guidance, scan.descriptions, scan.age_years),
        header=scan.header,
        size_range_mm=SIZE_RANGE_MM,
        stack=scan.stack,
        segments=review.segments_on(scan.stack, scan.source),
        revision=history.revision + 1,
        predecessors=history.predecessors,
    )
    return written(report, scan.source, analyzer.outputs)


def without_comparison(latest: StoredRevision, analyzer: Analyzer, history: History) -> Result:
    """The nodules and verdicts stay. The guidance goes, as it may rest on growth."""
    nodules = [_unlinked(finding, keep_uid=False) for finding in latest.findings.all_nodules]
    warnings = [*latest.findings.warnings, _WITHOUT_IMAGES] if nodules else latest.findings.warnings
    findings = replace(
        latest.findings.with_nodules(nodules), comparison=Comparison(UNLINKED), guidance=None, warnings=warnings
    )
    return _without_images(findings, latest, analyzer, history)


def withdrawal(latest: StoredRevision, analyzer: Analyzer, history: History) -> Result:
    """It bears the identity of the result that it withdraws, as that is where the archive has filed it."""
    provenance = Provenance(**{name: getattr(latest.findings, name) for name in asdict(Provenance())})
    return _without_images(analyzer.not_analyzed(provenance, WITHDRAWN), latest, analyzer, history)


def _unlinked(finding: Finding, keep_uid: bool) -> Finding:
    """A tracking UID may have come from the prior."""
    return replace(finding, change=None, tracking_uid=finding.tracking_uid if keep_uid else str(uid.generate_uid(None)))


def _without_images(findings: Findings, latest: StoredRevision, analyzer: Analyzer, history: History) -> Result:
    report = ResultContext(
        findings=findings,
        header=latest.source_header(),
        size_range_mm=SIZE_RANGE_MM,
        revision=history.revision + 1,
        predecessors=history.predecessors,
    )
    return written(report, None, analyzer.outputs)
