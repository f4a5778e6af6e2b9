"""Free-response scoring by the rules of LUNA16."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pulmonode.models.data.dataset import Labels
from pulmonode.models.imaging.volume import Bools, Floats

RATES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
MAX_MARKS = 100
MISSED = -np.inf


@dataclass(frozen=True)
class Scored:
    """One scan's marks, sorted into hits and false marks."""

    nodule_scores: Floats
    false_scores: Floats
    on_excluded: int
    doubles: int


def touches(points_mm: Floats, findings: Floats) -> Bools:
    """For each point and each (x, y, z, diameter), whether the point lies within the finding's radius."""
    return np.asarray(np.linalg.norm(points_mm[:, None] - findings[None, :, :3], axis=2) < findings[:, 3] / 2)


def on_any(points_mm: Floats, findings: Floats) -> Bools:
    return np.asarray(touches(points_mm, findings).any(axis=1))


def score_scan(marks: Floats, labels: Labels, max_marks: int | None = MAX_MARKS) -> Scored:
    """Score rows of (x, y, z, score). A nodule gets its best mark; further marks on it count for nothing."""
    if max_marks is not None and len(marks) > max_marks:
        marks = marks[marks[:, 3] > np.sort(marks[:, 3])[-max_marks - 1]]
    hits = touches(marks[:, :3], labels.nodules)
    on_nodule, on_excluded = hits.any(axis=1), on_any(marks[:, :3], labels.excluded)
    return Scored(
        nodule_scores=np.where(hits, marks[:, 3:], MISSED).max(axis=0, initial=MISSED),
        false_scores=marks[~on_nodule & ~on_excluded, 3],
        on_excluded=int((on_excluded & ~on_nodule).sum()),
        doubles=int(np.maximum(hits.sum(axis=0) - 1, 0).sum()),
    )


def thresholds(false_scores: Sequence[Floats], rates: Sequence[float] = RATES) -> Floats:
    """For each rate, the score that marks must exceed to keep the false marks a scan within it."""
    ranked = np.append(np.sort(np.concatenate(false_scores))[::-1], MISSED)
    allowed = (np.array(rates) * len(false_scores)).astype(int)
    return np.asarray(ranked[np.minimum(allowed, len(ranked) - 1)])


def sensitivities(nodule_scores: Floats, false_scores: Sequence[Floats], rates: Sequence[float] = RATES) -> Floats:
    """The share of nodules found at each rate. `false_scores` has one array for each scan."""
    return np.asarray((nodule_scores[:, None] > thresholds(false_scores, rates)).mean(axis=0))


def bootstrap(nodule_scores: Sequence[Floats], false_scores: Sequence[Floats], draws: int = 1000) -> Floats:
    """Sensitivities by draw and rate, with the patients' nodules and the scans drawn with replacement."""
    rng = np.random.default_rng(0)
    patients = [scores for scores in nodule_scores if len(scores)]
    return np.array(
        [
            sensitivities(
                np.concatenate([patients[i] for i in rng.integers(len(patients), size=len(patients))]),
                [false_scores[i] for i in rng.integers(len(false_scores), size=len(false_scores))],
            )
            for _ in range(draws)
        ]
    )
