"""Score finished marks, ours or any system's, against reference nodules."""

from dataclasses import dataclass

import numpy as np

from pulmonode.models.data.dataset import Labels
from pulmonode.models.evaluation import froc
from pulmonode.models.evaluation.detection import Figures, curves, values
from pulmonode.models.evaluation.run import EvaluationRun, ScoredLocation
from pulmonode.models.imaging.volume import Floats


@dataclass(frozen=True)
class MarkedScan:
    """`marks` has rows of (x, y, z, score)."""

    patient: str
    marks: Floats
    labels: Labels


def mark_figures(scans: list[MarkedScan], min_score: float | None = None) -> Figures:
    """With `min_score`, also what a reader sees at that threshold."""
    run = EvaluationRun()
    on_excluded = 0
    doubles = 0
    for scan in scans:
        scored = froc.score_scan(scan.marks, scan.labels)
        for row, score in zip(scan.labels.nodules, scored.nodule_scores, strict=True):
            run.nodules.append(ScoredLocation(scan.patient, row[:3], row[3], score=score))
        run.false_marks.append(
            [ScoredLocation(scan.patient, np.zeros(3), 0, score=score) for score in scored.false_scores]
        )
        on_excluded += scored.on_excluded
        doubles += scored.doubles
    found = int((values(run.nodules) > froc.MISSED).sum())
    figures: Figures = {"scans": len(scans), "nodules": len(run.nodules), "froc": curves(run)}
    if min_score is not None:
        return figures | {"operating_point": _operating_point(run, min_score)}
    figures["counts"] = {
        "true_positives": found,
        "false_positives": sum(map(len, run.false_marks)),
        "false_negatives": len(run.nodules) - found,
        "marks_on_excluded_findings": on_excluded,
        "double_marks": doubles,
    }
    return figures


def _operating_point(run: EvaluationRun, min_score: float) -> Figures:
    found: dict[str, list[bool]] = {}
    for nodule in run.nodules:
        found.setdefault(nodule.patient, []).append(nodule.score >= min_score)
    hits = np.array([sum(flags) for flags in found.values()])
    false = np.array([(values(marks) >= min_score).sum() for marks in run.false_marks])
    point: Figures = {"min_score": min_score, "nodules_found": int(hits.sum()), "false_marks": int(false.sum())}
    if found:
        interval = froc.share_interval(hits, np.array([len(flags) for flags in found.values()]))
        point["sensitivity"] = {"value": float(hits.sum() / len(run.nodules)), "interval": interval}
    point["false_marks_per_scan"] = {"value": float(false.mean()), "interval": froc.rate_interval(false)}
    return point
