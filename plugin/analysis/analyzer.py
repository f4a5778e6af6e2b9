"""From a study's selection to its result: findings, and the DICOM objects that carry them."""

import logging
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import numpy as np
from pydicom import uid

from pulmonode.dicom_node.identity import OrderIdentity, age_years
from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.dicom_node.objects.seg import load_standard
from pulmonode.dicom_node.provenance import descriptions_of, image_number_of, provenance_of
from pulmonode.dicom_node.series.files import Series
from pulmonode.models.config import SIZE_RANGE_MM
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.networks.detector import SAME_LESION_MM
from pulmonode.models.networks.stage import SHIPPED, pick_device
from pulmonode.models.pipeline import MAX_NODULES, Nodule, Pipeline
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.comparison import Prior, compare
from pulmonode.plugin.analysis.series_selection import Scan, Selection, select
from pulmonode.plugin.config.choices import DEFAULT_OUTPUTS, Output
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import GuidanceRule, SelectionRules, Settings
from pulmonode.plugin.export.outputs import History, Result, written
from pulmonode.plugin.guidelines import with_guidance
from pulmonode.plugin.service import malloc_tuning
from pulmonode.schema.change import Comparison
from pulmonode.schema.findings import Finding, Findings, Provenance
from pulmonode.schema.reasons import NotAnalyzed, Reason
from pulmonode.schema.segment import Segment, mean_diameter_mm
from pulmonode.schema.tracking import NO_PRIOR, TrackedNodule

OpenPrior = Callable[[], Prior | str]
"""Gives the prior, or why there is none."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Analyzer:
    pipeline: Pipeline
    min_score: float
    rules: SelectionRules = field(default_factory=SelectionRules)
    outputs: Collection[Output] = tuple(DEFAULT_OUTPUTS)
    guidance: list[GuidanceRule] = field(default_factory=list)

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
        if not (scan := selection.scan):
            refusal = selection.excluded_series[selection.subject.uid]
            return self._written(context(self.not_analyzed(provenance, refusal)), None, timer)
        try:
            findings, segments = self._analyze(scan, provenance, timer, history, open_prior)
            return self._written(context(findings, stack=scan.stack, segments=segments), scan.source, timer)
        except Exception as error:
            log.error("analysis failed: %s", describe(error))
            failure = NotAnalyzed(Reason.INTERNAL_ERROR, f"{type(error).__name__} during the analysis")
            return self._written(context(self.not_analyzed(provenance, failure)), None, timer)

    def not_analyzed(self, provenance: Provenance, why: NotAnalyzed) -> Findings:
        return replace(self._blank(provenance), status=why.status, reason=why.reason, detail=why.detail)

    def _blank(self, provenance: Provenance) -> Findings:
        return Findings(**asdict(provenance), model_version=self.pipeline.version, min_score=self.min_score)

    def _analyze(
        self, scan: Scan, provenance: Provenance, timer: Timer, history: History, open_prior: OpenPrior
    ) -> tuple[Findings, dict[int, Segment]]:
        found = self.pipeline.nodules(scan.source, scan.chest, self.min_score, timer)
        earlier = dict(history.centers_lps_mm)
        nodules = []
        segments = {}
        for number, nodule in enumerate(found, 1):
            key_slice = round(scan.source.to_index(nodule.measures.axes.long_ends_lps_mm[0])[0])
            segments[number] = Segment(nodule.outline.box, nodule.outline.mask, key_slice)
            image_number = image_number_of(scan.stack.frames[key_slice].image.header)
            nodules.append(_finding(number, nodule, image_number, _take_tracking_uid(nodule, earlier)))
        warnings = scan.warnings
        if len(nodules) == MAX_NODULES and self.min_score > 0:
            warnings.append(f"only the {MAX_NODULES} best candidates are listed")
        with timer("compare"):
            nodules, comparison = self._compared(scan, nodules, open_prior)
        findings = replace(
            self._blank(provenance),
            warnings=warnings,
            slice_thickness_mm=scan.stack.thickness_mm,
            slices=len(scan.source.hu),
            lungs_whole=scan.chest.lungs_whole,
            nodules=nodules,
            comparison=comparison,
        )
        return with_guidance(findings, self.guidance, descriptions_of(scan.header), age_years(scan.header)), segments

    def open_prior(
        self, study: list[Series], known: list[TrackedNodule], patient: OrderIdentity | None = None
    ) -> Prior | str:
        scan = select(study, Timer(), self.rules, patient, self.pipeline.device).scan
        return Prior(scan, known) if scan else "the images of the earlier CT cannot be read"

    def _compared(self, scan: Scan, findings: list[Finding], open_prior: OpenPrior) -> tuple[list[Finding], Comparison]:
        """Whatever goes wrong here costs only the comparison."""
        try:
            if isinstance(prior := open_prior(), str):
                return findings, Comparison(prior)
            return compare(self.pipeline, self.min_score, scan, findings, prior)
        except Exception as error:
            log.error("comparing failed: %s", describe(error))
            return findings, Comparison(f"{type(error).__name__} while comparing")

    def _written(self, report: ResultContext, volume: Volume | None, timer: Timer) -> Result:
        with timer("write"):
            return written(report, volume, self.outputs)


def load_analyzer(settings: Settings) -> Analyzer:
    malloc_tuning.reuse_memory()
    pipeline = Pipeline.load(settings.model or SHIPPED, pick_device(settings.device))
    load_standard()
    malloc_tuning.settle()
    return Analyzer(
        pipeline,
        pipeline.min_score if settings.min_score is None else settings.min_score,
        settings.selection,
        settings.outputs,
        settings.guidance,
    )


def _finding(number: int, nodule: Nodule, image_number: int | None, tracking_uid: str) -> Finding:
    measures = nodule.measures
    core = measures.solid_core
    return Finding(
        number=number,
        tracking_uid=tracking_uid,
        score=round(nodule.score, 6),
        center_lps_mm=tuple(np.round(nodule.center_lps_mm, 2).tolist()),
        volume_mm3=round(measures.volume_mm3, 1),
        long_axis_mm=round(measures.axes.long_mm, 1),
        short_axis_mm=round(measures.axes.short_mm, 1),
        mean_diameter_mm=mean_diameter_mm(measures.axes.long_mm, measures.axes.short_mm),
        mean_hu=float(round(measures.mean_hu)),
        side=nodule.side,
        type=measures.type,
        solid_volume_mm3=round(core.volume_mm3, 1) if core else None,
        solid_long_axis_mm=round(core.long_axis_mm, 1) if core else None,
        calcified=measures.calcified,
        image_number=image_number,
    )


def _take_tracking_uid(nodule: Nodule, earlier: dict[str, tuple[float, float, float]]) -> str:
    """The UID that the previous revision gave a nodule at this place, or else a new one."""
    distances_mm = {key: float(np.linalg.norm(nodule.center_lps_mm - center)) for key, center in earlier.items()}
    nearest = min(distances_mm, key=distances_mm.__getitem__, default=None)
    if nearest is None or distances_mm[nearest] > max(SAME_LESION_MM, nodule.measures.axes.short_mm / 2):
        return uid.generate_uid(None)
    del earlier[nearest]
    return nearest
