"""The detection figures of an evaluation: FROC, operating point, calibration, and each stage's account."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from pulmonode.models.evaluation import froc
from pulmonode.models.evaluation.run import EvaluationRun, ScoredLocation
from pulmonode.models.imaging.measure import TYPES
from pulmonode.models.imaging.volume import Floats

NODULES_PER_SCAN = 1186 / 888  # In LUNA16. Cubes come without their scans, so they are weighted to this.
_SCORE_BINS = (0.05, 0.2, 0.5, 0.8, 1.0)
_GROUPS: dict[str, Callable[[ScoredLocation], bool]] = {
    "all": lambda nodule: True,
    "5 mm and over": lambda nodule: nodule.diameter_mm >= 5,
    "under 5 mm": lambda nodule: nodule.diameter_mm < 5,
    "5 to 10 mm": lambda nodule: 5 <= nodule.diameter_mm < 10,
    "10 mm and over": lambda nodule: nodule.diameter_mm >= 10,
}

Figures = dict[str, Any]


@dataclass(frozen=True)
class Curve:
    """Sensitivity at each of `froc.RATES`, and its mean from 1/4 to 8, with 95% bootstrap intervals."""

    nodules: int
    sensitivity: list[float]
    low: list[float]
    high: list[float]
    mean: float
    mean_interval: list[float]


def curve(nodules: list[ScoredLocation], false_marks: list[list[ScoredLocation]], key: str = "score") -> Curve:
    by_patient = defaultdict(list)
    for nodule in nodules:
        by_patient[nodule.patient].append(nodule)
    false_scores = [values(scan, key) for scan in false_marks]
    found = froc.sensitivities(values(nodules, key), false_scores)
    draws = froc.bootstrap([values(of_patient, key) for of_patient in by_patient.values()], false_scores)
    intervals = [froc.interval(of_rate, share, len(nodules)) for of_rate, share in zip(draws.T, found, strict=True)]
    low, high = np.transpose(intervals).tolist()
    mean = float(found[1:].mean())
    return Curve(
        len(nodules), found.tolist(), low, high, mean, froc.interval(draws[:, 1:].mean(axis=1), mean, len(nodules))
    )


def values(seen: list[ScoredLocation], key: str = "score") -> Floats:
    return np.array([getattr(location, key) for location in seen], dtype=float)


def nodule_weight(run: EvaluationRun) -> float:
    """What a nodule counts beside a false mark, where a score is to mean a probability."""
    return NODULES_PER_SCAN * len(run.false_marks) / len(run.nodules) if run.nodules_in_cubes else 1.0


def curves(run: EvaluationRun) -> Figures:
    groups = {name: list(filter(belongs, run.nodules)) for name, belongs in _GROUPS.items()}
    groups |= {
        name: [nodule for nodule in run.nodules if nodule.rated and nodule.rated.type == name]
        for name in reversed(TYPES)
    }
    return {name: asdict(curve(nodules, run.false_marks)) for name, nodules in groups.items() if nodules}


def model_figures(run: EvaluationRun, min_score: float) -> Figures:
    false = [mark for scan in run.false_marks for mark in scan]
    alone = {"detector alone": "detector_logit", "A-CNN alone": "acnn_logit"}
    reached = np.cumprod([[n.in_region, n.past_filter, n.score > froc.MISSED] for n in run.nodules], axis=1)
    return {
        "scans": len(run.false_marks),
        "nodules": len(run.nodules),
        "nodules_in_cubes": run.nodules_in_cubes,
        "froc": curves(run) | {name: asdict(curve(run.nodules, run.false_marks, key)) for name, key in alone.items()},
        "operating_point": {
            "min_score": min_score,
            "nodules_found": int((values(run.nodules) >= min_score).sum()),
            "false_marks": int((values(false) >= min_score).sum()),
        },
        "stages": {
            "nodules_in_lung_region": int(reached[:, 0].sum()),
            "nodules_past_slice_filter": int(reached[:, 1].sum()),
            "nodules_proposed": int((values(run.nodules) > froc.MISSED).sum()),
            "lung_slices": run.lung_slices,
            "slices_past_slice_filter": run.slices_read,
            "false_marks_proposed": len(false),
            "false_marks_at_90_percent_by_detector": _false_at(run.nodules, false, "detector_logit", 0.9),
            "false_marks_at_90_percent_with_acnn": _false_at(run.nodules, false, "score", 0.9),
            "false_marks_at_95_percent_by_detector": _false_at(run.nodules, false, "detector_logit", 0.95),
            "false_marks_at_95_percent_with_acnn": _false_at(run.nodules, false, "score", 0.95),
        },
        "calibration": _reliability(values(run.nodules), values(false), nodule_weight(run)),
    }


def _false_at(nodules: list[ScoredLocation], false: list[ScoredLocation], key: str, sensitivity: float) -> int | None:
    needed = np.sort(values(nodules, key))[::-1][int(np.ceil(sensitivity * len(nodules))) - 1]
    return None if needed == froc.MISSED else int((values(false, key) >= needed).sum())


def _reliability(nodule_scores: Floats, false_scores: Floats, weight: float) -> list[Figures]:
    """For each band of scores, the mean score beside the share of its marks that are nodules."""
    scores = np.concatenate([nodule_scores, false_scores])
    is_nodule = np.arange(len(scores)) < len(nodule_scores)
    weights = np.where(is_nodule, weight, 1.0)
    bands = ((low, high, (scores > low) & (scores <= high)) for low, high in pairwise(_SCORE_BINS))
    return [
        {
            "scores": f"{low} to {high}",
            "nodules": int(is_nodule[band].sum()),
            "false_marks": int((~is_nodule[band]).sum()),
            "mean_score": float(np.average(scores[band], weights=weights[band])),
            "share_of_nodules": float(np.average(is_nodule[band], weights=weights[band])),
        }
        for low, high, band in bands
        if band.any()
    ]
