"""Free-response scoring by the rules of LUNA16."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pulmonode.models.data.dataset import Labels
from pulmonode.models.imaging.volume import Bools, Floats

RATES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
MAX_MARKS = 100
MISSED = -np.inf
_Z = 1.96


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


def interval(draws: Floats, share: float, count: int) -> list[float]:
    """A 95% interval for a share of `count` nodules, from its bootstrap draws.

    Draws from a few nodules are all alike, so it is never narrower than Wilson's interval for that count.
    """
    middle = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2)) / (1 + _Z**2 / count)
    low, high = np.percentile(draws, (2.5, 97.5))
    return [float(max(min(low, middle - reach), 0)), float(min(max(high, middle + reach), 1))]


def share_interval(hits: NDArray[np.intp], totals: NDArray[np.intp]) -> list[float]:
    """The same from each patient's counts."""
    drawn = _drawn(len(hits))
    return interval(hits[drawn].sum(axis=1) / totals[drawn].sum(axis=1), hits.sum() / totals.sum(), int(totals.sum()))


def rate_interval(counts: NDArray[np.intp]) -> list[float]:
    """A 95% interval for the mean of each scan's count, never narrower than the exact one for a Poisson count."""
    low, high = np.percentile(counts[_drawn(len(counts))].mean(axis=1), (2.5, 97.5))
    total = counts.sum()
    exact_low = special.gammaincinv(total, 0.025) / len(counts) if total else 0
    exact_high = special.gammaincinv(total + 1, 0.975) / len(counts)
    return [float(min(low, exact_low)), float(max(high, exact_high))]


def _drawn(count: int, draws: int = 1000) -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(count, size=(draws, count))
