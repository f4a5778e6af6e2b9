"""From a study's selection to its result: findings, and the DICOM objects that carry them."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydicom import uid

from pulmonode import __version__
from pulmonode.dicom_node import DISCLAIMER
from pulmonode.dicom_node.identity import OrderIdentity
from pulmonode.dicom_node.objects.context import Finding, ResultContext
from pulmonode.dicom_node.objects.seg import load_standard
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
from pulmonode.plugin.export.outputs import History, Result, as_json, written
from pulmonode.plugin.guidelines import with_guidance
from pulmonode.plugin.service import malloc_tuning
from pulmonode.schema.change import Comparison
from pulmonode.schema.reasons import NotAnalyzed, Reason, Status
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
        self, selection: Selection, timer: Timer, history: History, open_prior: OpenPrior = lambda: NO_PRIOR
    ) -> Result:
        """The result of a selection that has a subject. A fault of ours gives a failure report, never a clear one."""
        assert selection.subject
        blank = ResultContext(
            header=selection.header,
            software_version=__version__,
            model_version=self.pipeline.version,
            size_range_mm=SIZE_RANGE_MM,
            min_score=self.min_score,
            revision=history.revision + 1,
            predecessors=history.predecessors,
        )
        if not (scan := selection.scan):
            return self._written(replace(blank, refusal=selection.excluded_series[selection.subject.uid]), None, timer)
        try:
            nodules = self.pipeline.nodules(scan.source, scan.chest, self.min_score, timer)
            earlier = dict(history.centers_lps_mm)
            findings = [
                _finding(number, nodule, scan, _take_tracking_uid(nodule, earlier))
                for number, nodule in enumerate(nodules, 1)
            ]
            warnings = scan.warnings
            if len(nodules) == MAX_NODULES and self.min_score > 0:
                warnings.append(f"only the {MAX_NODULES} best candidates are listed")
            with timer("compare"):
                findings, comparison = self._compared(scan, findings, open_prior)
            report = replace(
                blank,
                stack=scan.stack,
                findings=findings,
                warnings=warnings,
                lungs_whole=scan.chest.lungs_whole,
                comparison=comparison,
            )
            return self._written(with_guidance(report, self.guidance), scan.source, timer)
        except Exception as error:
            log.error("analysis failed: %s", describe(error))
            failure = NotAnalyzed(Reason.INTERNAL_ERROR, f"{type(error).__name__} during the analysis")
            return self._written(replace(blank, refusal=failure), None, timer)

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

    def summary(self, outcome: ResultContext | NotAnalyzed, timings_s: dict[str, float]) -> dict[str, Any]:
        """The content of findings.json."""
        refusal, report = (outcome, None) if isinstance(outcome, NotAnalyzed) else (outcome.refusal, outcome)
        return {
            "status": refusal.status if refusal else Status.ANALYZED,
            "reason": refusal and refusal.reason,
            "detail": refusal and refusal.detail,
            "warnings": report.warnings if report else [],
            "slice_thickness_mm": report.stack.thickness_mm if report and report.stack else None,
            "slices": len(report.stack.frames) if report and report.stack else None,
            "model_version": self.pipeline.version,
            "min_score": self.min_score,
            "lungs_whole": bool(report and report.lungs_whole),
            **as_json(report),
            "timings_s": {step: round(seconds, 3) for step, seconds in timings_s.items()},
            "notice": DISCLAIMER,
        }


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


def _finding(number: int, nodule: Nodule, scan: Scan, tracking_uid: str) -> Finding:
    measures, core = nodule.measures, nodule.measures.solid_core
    return Finding(
        number=number,
        tracking_uid=tracking_uid,
        score=round(nodule.score, 6),
        center_lps_mm=tuple(np.round(nodule.center_lps_mm, 2).tolist()),
        volume_mm3=round(measures.volume_mm3, 1),
        long_axis_mm=round(measures.axes.long_mm, 1),
        short_axis_mm=round(measures.axes.short_mm, 1),
        mean_hu=float(round(measures.mean_hu)),
        side=nodule.side,
        type=measures.type,
        solid_volume_mm3=round(core.volume_mm3, 1) if core else None,
        solid_long_axis_mm=round(core.long_axis_mm, 1) if core else None,
        calcified=measures.calcified,
        key_slice=round(scan.source.to_index(measures.axes.long_ends_lps_mm[0])[0]),
        box=nodule.outline.box,
        mask=nodule.outline.mask,
    )


def _take_tracking_uid(nodule: Nodule, earlier: dict[str, tuple[float, float, float]]) -> str:
    """The UID that the previous revision gave a nodule at this place, or else a new one."""
    distances_mm = {key: float(np.linalg.norm(nodule.center_lps_mm - center)) for key, center in earlier.items()}
    nearest = min(distances_mm, key=distances_mm.__getitem__, default=None)
    if nearest is None or distances_mm[nearest] > max(SAME_LESION_MM, nodule.measures.axes.short_mm / 2):
        return uid.generate_uid(None)
    del earlier[nearest]
    return nearest
