"""The detection figures of a trial: FROC, operating point, calibration, and each stage's account."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from pulmonode.models.data.luna_csv import Reference
from pulmonode.models.evaluation import froc
from pulmonode.models.evaluation.run import EvaluationRun, ScoredLocation
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.texture import TYPES

NODULES_A_SCAN = 1186 / 888  # In LUNA16. Cubes come without their scans, so they are weighted to this.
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
    draws = froc.bootstrap([values(own, key) for own in by_patient.values()], false_scores)
    low, high = np.percentile(draws, (2.5, 97.5), axis=0).tolist()
    mean_interval = np.percentile(draws[:, 1:].mean(axis=1), (2.5, 97.5)).tolist()
    return Curve(len(nodules), found.tolist(), low, high, float(found[1:].mean()), mean_interval)


def values(seen: list[ScoredLocation], key: str = "score") -> Floats:
    return np.array([getattr(one, key) for one in seen], dtype=float)


def nodule_weight(trial: EvaluationRun) -> float:
    """What a nodule counts beside a false mark, where a score is to mean a probability."""
    return NODULES_A_SCAN * len(trial.false_marks) / len(trial.nodules) if trial.nodules_in_cubes else 1.0


def curves(trial: EvaluationRun) -> Figures:
    groups = {name: list(filter(belongs, trial.nodules)) for name, belongs in _GROUPS.items()}
    groups |= {name: [nodule for nodule in trial.nodules if nodule.type == name] for name in reversed(TYPES)}
    return {name: asdict(curve(nodules, trial.false_marks)) for name, nodules in groups.items() if nodules}


def model_figures(trial: EvaluationRun, min_score: float) -> Figures:
    false = [mark for scan in trial.false_marks for mark in scan]
    alone = {"detector alone": "detector_logit", "A-CNN alone": "acnn_logit"}
    reached = np.cumprod([[n.in_region, n.past_filter, n.score > froc.MISSED] for n in trial.nodules], axis=1)
    return {
        "scans": len(trial.false_marks),
        "nodules": len(trial.nodules),
        "nodules_in_cubes": trial.nodules_in_cubes,
        "froc": curves(trial)
        | {name: asdict(curve(trial.nodules, trial.false_marks, key)) for name, key in alone.items()},
        "operating_point": {
            "min_score": min_score,
            "nodules_found": int((values(trial.nodules) >= min_score).sum()),
            "false_marks": int((values(false) >= min_score).sum()),
        },
        "stages": {
            "nodules_in_lung_region": int(reached[:, 0].sum()),
            "nodules_past_slice_filter": int(reached[:, 1].sum()),
            "nodules_proposed": int((values(trial.nodules) > froc.MISSED).sum()),
            "lung_slices": trial.lung_slices,
            "slices_past_slice_filter": trial.slices_read,
            "false_marks_proposed": len(false),
            "false_marks_at_90_percent_by_detector": _false_at(trial.nodules, false, "detector_logit", 0.9),
            "false_marks_at_90_percent_with_acnn": _false_at(trial.nodules, false, "score", 0.9),
            "false_marks_at_95_percent_by_detector": _false_at(trial.nodules, false, "detector_logit", 0.95),
            "false_marks_at_95_percent_with_acnn": _false_at(trial.nodules, false, "score", 0.95),
        },
        "calibration": _reliability(values(trial.nodules), values(false), nodule_weight(trial)),
    }


def mark_figures(marks: dict[str, Floats], reference: Reference, series: list[str]) -> Figures:
    """Score any system's marks, rows of (x, y, z, score), on the listed series."""
    trial, on_excluded, doubles = EvaluationRun(), 0, 0
    for uid in series:
        labels = reference[uid]
        scored = froc.score_scan(marks.get(uid, np.empty((0, 4))), labels)
        pairs = zip(labels.nodules, scored.nodule_scores, strict=True)
        trial.nodules += [ScoredLocation(uid, row[:3], row[3], score=score) for row, score in pairs]
        trial.false_marks.append([ScoredLocation(uid, np.zeros(3), 0, score=score) for score in scored.false_scores])
        on_excluded, doubles = on_excluded + scored.on_excluded, doubles + scored.doubles
    found = int((values(trial.nodules) > froc.MISSED).sum())
    return {
        "scans": len(series),
        "nodules": len(trial.nodules),
        "counts": {
            "true_positives": found,
            "false_positives": sum(map(len, trial.false_marks)),
            "false_negatives": len(trial.nodules) - found,
            "marks_on_excluded_findings": on_excluded,
            "double_marks": doubles,
        },
        "froc": curves(trial),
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
