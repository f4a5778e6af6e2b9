"""Fit the final score, and its default threshold, on the validation patients."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from pulmonode.models.evaluation import froc
from pulmonode.models.evaluation.detection import nodule_weight, values
from pulmonode.models.evaluation.run import EvaluationRun, ScoredLocation
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.calibration import Calibration

FALSE_MARKS_A_SCAN = 1.0
_LOWEST_SCORE = 0.01
_PULL = 0.5  # Towards equal weights: a few scans cannot settle which stage to trust more.


def calibrate(trial: EvaluationRun) -> Calibration:
    """Logistic regression on both logits, then the threshold for one false mark a scan."""
    hits = [nodule for nodule in trial.nodules if nodule.score > froc.MISSED]
    seen = hits + [mark for scan in trial.false_marks for mark in scan]
    logits = np.column_stack(_logits(seen))
    is_nodule = np.arange(len(seen)) < len(hits)
    weights = np.where(is_nodule, nodule_weight(trial), 1.0)

    def cost(fit: Floats) -> float:
        margins = (logits @ fit[:2] + fit[2]) * np.where(is_nodule, 1, -1)
        return float(weights @ np.logaddexp(0, -margins) + _PULL * (fit[0] - fit[1]) ** 2 + 1e-3 * fit @ fit)

    best = minimize(cost, np.array([0.5, 0.5, 0.0]), bounds=[(0.05, None), (0.05, None), (None, None)])
    fitted = Calibration(*np.round(best.x, 4).tolist())
    false_scores = [fitted.scores(*_logits(scan)) for scan in trial.false_marks]
    (first_too_many,) = froc.thresholds(false_scores, [FALSE_MARKS_A_SCAN])
    # Any threshold up to the weakest nodule above that finds as many; the middle leaves room on both sides.
    floor, found = max(first_too_many, _LOWEST_SCORE), fitted.scores(*_logits(hits))
    weakest = found[found > floor].min(initial=1.0)
    return replace(fitted, min_score=float(f"{np.sqrt(floor * weakest):.3g}"))


def _logits(seen: list[ScoredLocation]) -> tuple[Floats, Floats]:
    return values(seen, "detector_logit"), values(seen, "acnn_logit")
