"""Analyse one study or one volume, and make the files of its result folders."""

import logging
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from pulmonode.dicom_node.provenance import provenance_of
from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.analyzer import Analysis, Analyzer, OpenPrior
from pulmonode.plugin.analysis.series_selection import Selection, select
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.export.outputs import History
from pulmonode.schema.findings import Findings, Provenance
from pulmonode.schema.reasons import NotAnalyzed, Reason
from pulmonode.schema.trouble import trouble_of

if TYPE_CHECKING:
    import SimpleITK as sitk

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SeriesResult:
    """`files` go beside findings.json, by their names. An analyzer without outputs makes none."""

    findings: Findings
    files: dict[str, bytes] = field(default_factory=dict)


def analyze_study(
    analyzer: Analyzer, study: list[Series], sources: list[str], timer: Timer, open_prior: OpenPrior
) -> list[SeriesResult]:
    """A result for each series of one patient's study, in their order. `sources` says where each was read."""
    provenances = [provenance_of(series.header, source) for series, source in zip(study, sources, strict=True)]
    try:
        selection = select(study, timer, analyzer.rules, analyzer.pipeline)
        results = []
        for series, provenance in zip(study, provenances, strict=True):
            if series is selection.subject:
                results.append(_result_of(analyzer, selection, provenance, timer, open_prior))
            else:
                results.append(SeriesResult(analyzer.not_analyzed(provenance, selection.excluded_series[series.uid])))
    except Exception as error:
        failure = _failure(error)
        return [SeriesResult(analyzer.not_analyzed(provenance, failure)) for provenance in provenances]
    return results


def analyze_image(
    analyzer: Analyzer, image: "sitk.Image", provenance: Provenance | None = None, timer: Timer | None = None
) -> SeriesResult:
    from pulmonode.plugin.analysis.image_scan import open_image  # SimpleITK is slow to import.

    provenance = provenance or Provenance()
    timer = timer or Timer()
    try:
        scan = open_image(image, provenance, timer, analyzer.pipeline)
        if isinstance(scan, NotAnalyzed):
            return SeriesResult(analyzer.not_analyzed(provenance, scan))
        analysis = analyzer.analyze(scan, timer)
        files = _plain_files(analyzer, analysis, scan.source, scan.as_stored, timer)
    except Exception as error:
        return SeriesResult(analyzer.not_analyzed(provenance, _failure(error)))
    return SeriesResult(analysis.findings.with_timings(timer.seconds), files)


def _result_of(
    analyzer: Analyzer, selection: Selection, provenance: Provenance, timer: Timer, open_prior: OpenPrior
) -> SeriesResult:
    scan = selection.scan
    if not analyzer.outputs:
        if scan:
            scan = replace(scan, provenance=replace(scan.provenance, source=provenance.source))
            return SeriesResult(analyzer.analyze(scan, timer, open_prior).findings)
        return SeriesResult(analyzer.not_analyzed(provenance, selection.excluded_series[provenance.series_uid or ""]))
    result = analyzer.result(selection, timer, History(), open_prior, provenance.source)
    findings = result.report.findings
    files = {f"{encoded.name}.dcm": encoded.data for encoded in result.objects}
    if scan and not findings.reason:
        files |= _plain_files(
            analyzer, Analysis(findings, dict(result.report.segments)), scan.source, scan.stack, timer
        )
    return SeriesResult(findings, files)


def _plain_files(
    analyzer: Analyzer, analysis: Analysis, analysed: Volume, source: Stack | Volume, timer: Timer
) -> dict[str, bytes]:
    """The outputs that are not DICOM."""
    with timer("write"):
        return {
            output.file_name: resolve_name(output.writer)(analysis.segments, analysed, source)
            for output in analyzer.outputs
            if output.file_name
        }


def _failure(error: Exception) -> NotAnalyzed:
    """One scan's failure must not end a cohort."""
    log.error("analysis failed: %s", describe(error))
    return NotAnalyzed(Reason.INTERNAL_ERROR, f"{trouble_of(error) or type(error).__name__} during the analysis")
