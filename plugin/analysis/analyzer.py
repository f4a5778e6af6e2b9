"""From a scan to its findings, and from a study's selection to the DICOM objects that carry them."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial

from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.dicom_node.objects.seg import load_standard
from pulmonode.dicom_node.provenance import provenance_of
from pulmonode.dicom_node.series.files import Series
from pulmonode.models.config import SIZE_RANGE_MM
from pulmonode.models.imaging.disease import find_opacities
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.networks.stage import SHIPPED, pick_device
from pulmonode.models.pipeline import MAX_NODULES, Pipeline
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis import pointing
from pulmonode.plugin.analysis.change import Pairings
from pulmonode.plugin.analysis.comparison import Prior, compare, keep_tracking_uids
from pulmonode.plugin.analysis.following import follow
from pulmonode.plugin.analysis.scan import Scan
from pulmonode.plugin.analysis.scan_pair import ScanPair, align
from pulmonode.plugin.analysis.series_selection import Selection, select
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import GuidanceRule, SelectionRules, Settings
from pulmonode.plugin.export.outputs import History, Result, written
from pulmonode.plugin.guidelines import with_guidance
from pulmonode.plugin.guidelines.importance import renumbered, without_small_nodules
from pulmonode.schema.change import Comparison
from pulmonode.schema.findings import Finding, Findings, Provenance, UnassessedLung
from pulmonode.schema.outputs import DEFAULT_OUTPUTS, Output
from pulmonode.schema.reasons import NotAnalyzed, Reason
from pulmonode.schema.segment import Segment
from pulmonode.schema.tracking import NO_PRIOR, TrackedNodule
from pulmonode.schema.trouble import trouble_of

OpenPrior = Callable[[], Prior | str]
"""Gives the prior, or why there is none."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Analysis:
    """A scan's findings, and the nodules' voxels by their numbers."""

    findings: Findings
    segments: dict[int, Segment]


@dataclass(frozen=True)
class Analyzer:
    pipeline: Pipeline
    min_score: float
    rules: SelectionRules = field(default_factory=SelectionRules)
    outputs: Collection[Output] = tuple(DEFAULT_OUTPUTS)
    guidance: list[GuidanceRule] = field(default_factory=list)
    min_diameter_mm: float = 0

    def analyze(
        self, scan: Scan, timer: Timer, open_prior: OpenPrior = lambda: NO_PRIOR, tracked: Sequence[TrackedNodule] = ()
    ) -> Analysis:
        """Find, measure and compare the nodules. `tracked` are those of an earlier revision of the same study."""
        nodules = []
        segments = {}
        found = scan.nodules
        if found is None:
            found = self.pipeline.nodules(scan.source, scan.chest, self.min_score, timer)
        for number, nodule in enumerate(found, 1):
            with timer("outline"):
                finding, segments[number] = pointing.as_finding(scan, nodule)
            nodules.append(replace(finding, number=number))
        unassessed = [UnassessedLung(opacity.side, round(opacity.volume_ml)) for opacity in find_opacities(scan.chest)]
        warnings = [*map(str, unassessed), *scan.warnings]
        if len(nodules) == MAX_NODULES and self.min_score > 0:
            warnings.append(f"only the {MAX_NODULES} best candidates are listed")
        with timer("compare"):
            nodules, comparison = self.compare(scan, keep_tracking_uids(nodules, tracked), open_prior, {}, segments)
        findings = replace(
            self._blank(scan.provenance),
            arithmetic=self.pipeline.arithmetic,
            warnings=warnings,
            slice_thickness_mm=scan.thickness_mm,
            slices=scan.slices or len(scan.source.hu),
            part=scan.part,
            lungs_whole=scan.lungs_whole,
            unassessed=unassessed,
            nodules=nodules,
            comparison=comparison,
        )
        return self._as_reported(scan, findings, segments)

    def not_analyzed(self, provenance: Provenance, why: NotAnalyzed) -> Findings:
        return replace(self._blank(provenance), status=why.status, reason=why.reason, detail=why.detail)

    def result(
        self,
        selection: Selection,
        timer: Timer,
        history: History,
        open_prior: OpenPrior = lambda: NO_PRIOR,
        source: str | None = None,
    ) -> Result:
        """The result of a selection that has a subject. A fault of ours gives a failure report, never a clear one."""
        assert selection.subject
        provenance = provenance_of(selection.header, source)
        context = partial(
            ResultContext,
            header=selection.header,
            size_range_mm=SIZE_RANGE_MM,
            revision=history.revision + 1,
            predecessors=history.predecessors,
        )
        scan = selection.scan
        if not scan:
            refusal = selection.excluded_series[selection.subject.uid]
            return self._write(context(self.not_analyzed(provenance, refusal)), None, timer)
        tracked = [TrackedNodule(center, tracking_uid) for tracking_uid, center in history.centers_lps_mm.items()]
        try:
            analysis = self.analyze(replace(scan, provenance=provenance), timer, open_prior, tracked)
            report = context(analysis.findings, stack=scan.stack, segments=analysis.segments)
            return self._write(report, scan.source, timer)
        except Exception as error:
            if trouble_of(error):
                raise
            log.error("analysis failed: %s", describe(error))
            failure = NotAnalyzed(Reason.INTERNAL_ERROR, f"{type(error).__name__} during the analysis")
            return self._write(context(self.not_analyzed(provenance, failure)), None, timer)

    def open_prior(self, study: list[Series], known: list[TrackedNodule]) -> Prior | str:
        scan = select(study, Timer(), self.rules, self.pipeline).scan
        return Prior(scan, known) if scan else "the images of the earlier CT cannot be read"

    def _as_reported(self, scan: Scan, findings: Findings, segments: dict[int, Segment]) -> Analysis:
        """Leave out what is too small, number the rest by importance, and work out the suggestion."""
        findings, segments = renumbered(without_small_nodules(findings, self.min_diameter_mm), segments)
        if scan.frame_numbers:
            framed = [
                replace(finding, frame_number=scan.frame_numbers[segments[finding.number].key_slice])
                for finding in findings.nodules
            ]
            findings = findings.with_nodules(framed)
        return Analysis(with_guidance(findings, self.guidance, scan.descriptions, scan.age_years, scan.sex), segments)

    def _blank(self, provenance: Provenance) -> Findings:
        return Findings(**asdict(provenance), model_version=self.pipeline.version, min_score=self.min_score)

    def pair(self, scan: Scan, prior: Prior | str) -> ScanPair | str:
        return prior if isinstance(prior, str) else align(self.pipeline, self.min_score, scan, prior.scan)

    def compare(
        self,
        scan: Scan,
        nodules: list[Finding],
        open_prior: OpenPrior,
        pairings: Pairings,
        segments: dict[int, Segment] | None = None,
    ) -> tuple[list[Finding], Comparison]:
        """A fault here costs only the comparison.

        Given the nodules' `segments`, it looks for what readers added to the prior, and adds what it finds to both.
        """
        try:
            prior = open_prior()
            known = [] if isinstance(prior, str) else prior.known
            pair = self.pair(scan, prior)
            if segments is not None and isinstance(pair, ScanPair):
                followed = follow(self.pipeline, pair, nodules, segments, known)
                nodules = nodules + [finding for finding, _ in followed]
                segments.update({finding.number: segment for finding, segment in followed})
            return compare(pair, nodules, known, pairings)
        except Exception as error:
            if trouble_of(error):
                raise
            log.error("comparing failed: %s", describe(error))
            return nodules, Comparison(f"{type(error).__name__} while comparing")

    def _write(self, report: ResultContext, volume: Volume | None, timer: Timer) -> Result:
        with timer("write"):
            return written(report, volume, self.outputs)


def load_analyzer(settings: Settings) -> Analyzer:
    pipeline = Pipeline.load(settings.model or SHIPPED, pick_device(settings.device))
    load_standard()
    min_score = pipeline.min_score if settings.min_score is None else settings.min_score
    return Analyzer(
        pipeline, min_score, settings.selection, settings.outputs, settings.guidance, settings.min_diameter_mm
    )
