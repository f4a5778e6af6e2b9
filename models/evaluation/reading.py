"""What a reader gets at the default threshold: by protocol, by type, and on a repeat scan."""

from collections.abc import Callable

import numpy as np

from pulmonode.models.data.dataset import Outlined
from pulmonode.models.evaluation.detection import Figures, values
from pulmonode.models.evaluation.run import EvaluationRun, ScoredLocation
from pulmonode.models.imaging.measure import TYPES
from pulmonode.models.imaging.protocols import AS_SCANNED, REPEAT, Protocol
from pulmonode.models.networks.texture import SPICULATED_RATING

_VOLUMES_AGREE = 0.15
_GROUPS: dict[str, Callable[[Outlined], bool]] = {
    "suspicious": lambda rated: rated.suspicious,
    "subsolid": lambda rated: rated.type != "solid",
    "subsolid_of_5_mm_and_over": lambda rated: rated.type != "solid" and rated.diameter_mm >= 5,
    "subsolid_by_3_readers_or_more": lambda rated: rated.type != "solid" and rated.readers >= 3,
}


def reading_figures(runs: dict[Protocol, EvaluationRun], min_score: float) -> Figures:
    run = runs[AS_SCANNED]
    rated = _rated(run)
    protocols = {protocol: run for protocol, run in runs.items() if protocol != REPEAT}
    return {
        "protocols": [_protocol_figures(protocol, run, min_score) for protocol, run in protocols.items()],
        "found": {
            name: _count([nodule.score >= min_score for nodule, ratings in rated if belongs(ratings)])
            for name, belongs in _GROUPS.items()
        },
        "types": {protocol.name: _confusion(run) for protocol, run in protocols.items()},
        "appearance": _appearance(run),
        "repeat": {"solid_volumes_within_15_percent": _repeat(run, runs[REPEAT])},
    }


def _protocol_figures(protocol: Protocol, run: EvaluationRun, min_score: float) -> Figures:
    expected = [nodule for nodule in run.nodules if nodule.diameter_mm >= protocol.least_mm]
    return {
        "protocol": protocol.name,
        "from_mm": protocol.least_mm,
        "found": _count((values(expected) >= min_score).tolist()),
        "false_marks_per_scan": float(np.mean([(values(scan) >= min_score).sum() for scan in run.false_marks])),
        "marks_shown_per_scan": float(np.mean(run.marks_shown)),
        "most_marks_shown": max(run.marks_shown),
    }


def _confusion(run: EvaluationRun) -> Figures:
    """For each of the readers' types, how often each type was reported."""
    pairs = [(ratings.type, nodule.measures.type) for nodule, ratings in _rated(run) if nodule.measures]
    return {true: {given: pairs.count((true, given)) for given in TYPES} for true in TYPES}


def _appearance(run: EvaluationRun) -> Figures:
    called_spiculated: dict[bool, list[bool]] = {True: [], False: []}
    called_benign: dict[bool, list[bool]] = {True: [], False: []}
    for nodule, ratings in _rated(run):
        if nodule.measures and ratings.spiculation is not None:
            called_spiculated[ratings.spiculation >= SPICULATED_RATING].append(bool(nodule.measures.spiculated))
        if nodule.measures and ratings.calcification is not None:
            called_benign[ratings.calcification[1] >= 0.5].append(nodule.measures.calcification == "benign pattern")
    return {
        "spiculated_called_so": _count(called_spiculated[True]),
        "others_called_spiculated": _count(called_spiculated[False]),
        "benign_calcification_called_so": _count(called_benign[True]),
        "others_called_benign_calcification": _count(called_benign[False]),
    }


def _repeat(first: EvaluationRun, second: EvaluationRun) -> Figures:
    agree = []
    for before, after in zip(first.nodules, second.nodules, strict=True):
        if before.measures and after.measures and (before.rated or before.measures).type == "solid":
            agree.append(abs(after.measures.volume_mm3 / before.measures.volume_mm3 - 1) <= _VOLUMES_AGREE)
    return _count(agree)


def _rated(run: EvaluationRun) -> list[tuple[ScoredLocation, Outlined]]:
    return [(nodule, nodule.rated) for nodule in run.nodules + run.pasted if nodule.rated]


def _count(outcomes: list[bool]) -> Figures:
    return {"count": int(sum(outcomes)), "of": len(outcomes)}
