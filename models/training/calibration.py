"""Fit the final score, and its default threshold, on the validation patients."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from pulmonode.models.data.dataset import Dataset
from pulmonode.models.evaluation import froc
from pulmonode.models.evaluation.detection import nodule_weight, values
from pulmonode.models.evaluation.run import EvaluationRun, ScoredLocation, run_protocols
from pulmonode.models.imaging.protocols import AS_SCANNED, SIMULATED
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.calibration import Calibration
from pulmonode.models.networks.finder import Finder
from pulmonode.models.timing import Progress

FALSE_MARKS_PER_SCAN = 1.0
_MIN_SCANS = 4
_MIN_NODULES = 30
TOO_FEW = f"the held-out fold has under {_MIN_SCANS} whole scans or under {_MIN_NODULES} nodules"
_LOWEST_SCORE = 0.01
_PULL = 0.5  # Towards equal weights: a few scans cannot settle which stage to trust more.


def can_calibrate(validation: Dataset) -> bool:
    nodules = len(validation.cubes) + sum(len(scan.labels.nodules) for scan in validation.scans)
    return len(validation.scans) >= _MIN_SCANS and nodules >= _MIN_NODULES


def calibrate(finder: Finder, validation: Dataset, progress: Progress) -> Calibration:
    """The scans are also read as thick-slice and low-dose scans, so that the threshold holds for those too."""
    run = run_protocols(finder, validation, [AS_SCANNED], progress)[AS_SCANNED]
    for simulated in run_protocols(finder, validation, SIMULATED, progress, with_nodules=False).values():
        run.false_marks += simulated.false_marks
    return fit_calibration(run)


def fit_calibration(run: EvaluationRun) -> Calibration:
    """Logistic regression on both logits, then the threshold for one false mark a scan."""
    hits = _by_detector(run.nodules)
    false_marks = [_by_detector(scan) for scan in run.false_marks]
    seen = hits + [mark for scan in false_marks for mark in scan]
    logits = np.column_stack(_logits(seen))
    is_nodule = np.arange(len(seen)) < len(hits)
    weights = np.where(is_nodule, nodule_weight(run), 1.0)

    def cost(fit: Floats) -> float:
        margins = (logits @ fit[:2] + fit[2]) * np.where(is_nodule, 1, -1)
        return float(weights @ np.logaddexp(0, -margins) + _PULL * (fit[0] - fit[1]) ** 2 + 1e-3 * fit @ fit)

    best = minimize(cost, np.array([0.5, 0.5, 0.0]), bounds=[(0.05, None), (0.05, None), (None, None)])
    fitted = Calibration(*np.round(best.x, 4).tolist())
    false_scores = [fitted.scores(*_logits(scan)) for scan in false_marks]
    (first_too_many,) = froc.thresholds(false_scores, [FALSE_MARKS_PER_SCAN])
    # Any threshold up to the weakest nodule above that finds as many; the middle leaves room on both sides.
    floor = max(first_too_many, _LOWEST_SCORE)
    found = fitted.scores(*_logits(hits))
    weakest = found[found > floor].min(initial=1.0)
    return replace(fitted, min_score=float(f"{np.sqrt(floor * weakest):.3g}"))


def _by_detector(locations: list[ScoredLocation]) -> list[ScoredLocation]:
    """Without the missed nodules, and the masses that the anatomy network scores."""
    return [location for location in locations if location.detector_logit > froc.MISSED]


def _logits(seen: list[ScoredLocation]) -> tuple[Floats, Floats]:
    return values(seen, "detector_logit"), values(seen, "acnn_logit")
