"""From a study's selection to its result: findings, and the DICOM objects that carry them."""

import logging
from dataclasses import dataclass, field, fields, replace
from io import BytesIO
from typing import Any

import numpy as np
from pydicom import Dataset, uid

from dicom_node.reasons import Reason, Refusal, Status
from dicom_node.report import DISCLAIMER, Finding, Predecessor, Report
from dicom_node.seg import build_seg
from dicom_node.sr import build_sr
from models.pipeline import MAX_NODULES, SIZE_RANGE_MM, Nodule, Pipeline, Timer
from models.store import SHIPPED, pick_device
from plugin import __version__
from plugin.logs import describe
from plugin.selection import Scan, Selection
from plugin.settings import SelectionRules, Settings

_SAME_NODULE_MM = 4.0
_NOT_IN_JSON = {"box", "mask", "key_slice"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class History:
    """What a new revision takes from the one that it replaces."""

    revision: int = 0
    sr: Predecessor | None = None
    centers_lps_mm: dict[str, tuple[float, float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Encoded:
    kind: str
    series_uid: str
    series_number: int
    series_description: str
    sop_class_uid: str
    sop_uid: str
    data: bytes


@dataclass(frozen=True)
class Result:
    """The objects are in the order of sending: the SEG comes before the SR that refers to it."""

    report: Report
    objects: list[Encoded]

    @property
    def status(self) -> Status:
        return self.report.refusal.status if self.report.refusal else Status.ANALYZED


@dataclass(frozen=True)
class Analyzer:
    pipeline: Pipeline
    min_score: float
    rules: SelectionRules = field(default_factory=SelectionRules)

    def result(self, selection: Selection, timer: Timer, history: History) -> Result:
        """The result of a selection that has a subject. A fault of ours gives a failure report, never a clear one."""
        assert selection.subject
        blank = Report(
            header=selection.header,
            software_version=__version__,
            model_version=self.pipeline.version,
            size_range_mm=SIZE_RANGE_MM,
            min_score=self.min_score,
            revision=history.revision + 1,
            predecessor=history.sr,
        )
        if not (scan := selection.scan):
            return _written(replace(blank, refusal=selection.passed_over[selection.subject.uid]), timer)
        try:
            nodules = self.pipeline.nodules(scan.source, scan.chest, self.min_score, timer)
            earlier = dict(history.centers_lps_mm)
            findings = [_finding(nodule, scan, _take_tracking_uid(nodule, earlier)) for nodule in nodules]
            warnings = scan.warnings
            if len(nodules) == MAX_NODULES and self.min_score > 0:
                warnings.append(f"only the {MAX_NODULES} best candidates are listed")
            return _written(replace(blank, stack=scan.stack, findings=findings, warnings=warnings), timer)
        except Exception as error:
            log.error("analysis failed: %s", describe(error))
            failure = Refusal(Reason.INTERNAL_ERROR, f"{type(error).__name__} during the analysis")
            return _written(replace(blank, refusal=failure), timer)

    def summary(self, outcome: Report | Refusal, timings_s: dict[str, float]) -> dict[str, Any]:
        """The content of findings.json."""
        refusal, report = (outcome, None) if isinstance(outcome, Refusal) else (outcome.refusal, outcome)
        return {
            "status": refusal.status if refusal else Status.ANALYZED,
            "reason": refusal and refusal.reason,
            "detail": refusal and refusal.detail,
            "warnings": report.warnings if report else [],
            "slice_thickness_mm": report.stack.thickness_mm if report and report.stack else None,
            "model_version": self.pipeline.version,
            "min_score": self.min_score,
            "nodules": [_as_json(finding) for finding in report.findings] if report else [],
            "timings_s": {step: round(seconds, 3) for step, seconds in timings_s.items()},
            "notice": DISCLAIMER,
        }


def load_analyzer(settings: Settings) -> Analyzer:
    pipeline = Pipeline.load(settings.model or SHIPPED, pick_device(settings.device))
    return Analyzer(
        pipeline, pipeline.min_score if settings.min_score is None else settings.min_score, settings.selection
    )


def _finding(nodule: Nodule, scan: Scan, tracking_uid: str) -> Finding:
    measures, core = nodule.measures, nodule.measures.solid_core
    return Finding(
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
    if nearest is None or distances_mm[nearest] > max(_SAME_NODULE_MM, nodule.measures.axes.short_mm / 2):
        return uid.generate_uid(None)
    del earlier[nearest]
    return nearest


def _as_json(finding: Finding) -> dict[str, Any]:
    values = {item.name: getattr(finding, item.name) for item in fields(finding) if item.name not in _NOT_IN_JSON}
    return values | {"mean_diameter_mm": finding.mean_diameter_mm}


def _written(report: Report, timer: Timer) -> Result:
    with timer("write"):
        seg = build_seg(report) if report.findings else None
        datasets = [*([seg] if seg else []), build_sr(report, seg)]
        return Result(report, [encode(dataset) for dataset in datasets])


def encode(dataset: Dataset) -> Encoded:
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    series = dataset.SeriesInstanceUID, int(dataset.SeriesNumber), dataset.SeriesDescription
    return Encoded(dataset.Modality.lower(), *series, dataset.SOPClassUID, dataset.SOPInstanceUID, buffer.getvalue())
