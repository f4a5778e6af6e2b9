"""Run the finder over validation patients, and record what each stage did with each nodule."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pulmonode.models.data.dataset import Case, Dataset
from pulmonode.models.errors import DataError
from pulmonode.models.evaluation.composite import composites
from pulmonode.models.evaluation.froc import MAX_MARKS, MISSED, on_any, touches
from pulmonode.models.imaging.measure import NoduleType
from pulmonode.models.imaging.sampling import patches
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.texture import type_of_rating
from pulmonode.models.pipeline import Candidate, Finder
from pulmonode.models.timing import Timer
from pulmonode.models.training.loop import Progress

_PICTURE_MM = 48
_PICTURED_FALSE_MARKS = 12


@dataclass(frozen=True)
class ScoredLocation:
    """A reference nodule or a false mark. A nodule that no mark hit has scores of minus infinity."""

    patient: str
    lps_mm: Floats
    diameter_mm: float
    detector_logit: float = MISSED
    acnn_logit: float = MISSED
    score: float = MISSED
    type: NoduleType | None = None
    in_region: bool = True
    past_filter: bool = True
    picture: Tensor | None = None


@dataclass
class EvaluationRun:
    """`false_marks` has a list for each untouched whole scan."""

    nodules: list[ScoredLocation] = field(default_factory=list)
    false_marks: list[list[ScoredLocation]] = field(default_factory=list)
    nodules_in_cubes: int = 0
    lung_slices: int = 0
    slices_read: int = 0

    def extend(self, other: "EvaluationRun") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


def run_trial(finder: Finder, validation: Dataset, progress: Progress) -> EvaluationRun:
    scans = [scan for scan in validation.scans if scan.chest.has_lungs]
    whole = {scan.series for scan in scans}
    cubes = [cube for cube in validation.cubes if cube.series not in whole]
    total = len(cubes) + sum(len(scan.labels.nodules) for scan in scans)
    if not scans or not total:
        raise DataError("the validation fold needs at least one whole chest scan and one nodule")
    types = {
        (case.series, *nodule[:3]): type_of_rating(outlined.texture)
        for case, nodule, outlined in validation.outlined_in_context()
    }
    trial = EvaluationRun(nodules_in_cubes=len(cubes))

    def look(case: Case, origins: list[tuple[Case, Floats]]) -> list[Candidate]:
        ranges = finder.slice_filter.ranges(case.chest)
        candidates = finder.candidates(case.chest, Timer())[:MAX_MARKS]
        hits = touches(_centers(candidates), case.labels.nodules)
        for row, hit, (origin, place) in zip(case.labels.nodules, hits.T, origins, strict=True):
            level = round(case.volume.to_index(row[:3])[0])
            trial.nodules.append(
                ScoredLocation(
                    origin.patient,
                    place[:3],
                    row[3],
                    *(_scores(candidates[hit.argmax()]) if hit.any() else (MISSED,) * 3),
                    type=types.get((origin.series, *place[:3])),
                    in_region=case.chest.near_lungs(row[:3]),
                    past_filter=any(level in span for span in ranges),
                    picture=picture(case, row[:3]),
                )
            )
        if case in scans:
            levels = case.chest.region.any(axis=(1, 2)).repeat(3)[: len(case.volume.hu)]
            trial.lung_slices += int(levels.sum())
            trial.slices_read += sum(int(levels[span].sum()) for span in ranges)
        progress("validating", len(trial.nodules), total)
        return candidates

    for scan in scans:
        candidates = look(scan, [(scan, row) for row in scan.labels.nodules])
        trial.false_marks.append(_false_marks(scan, candidates))
    for composite, placed in composites(cubes, scans):
        look(composite, [(cube, cube.own_nodule) for cube in placed])
    return trial


def picture(case: Case, lps_mm: Floats, field_mm: float = _PICTURE_MM) -> Tensor:
    """The axial, coronal and sagittal planes through a point, side by side."""
    cube = patches([(case.voxels, lps_mm)], field_mm, _PICTURE_MM + 1)[0]
    middle = _PICTURE_MM // 2
    return torch.cat([cube[middle], cube[:, middle].flip(0), cube[:, :, middle].flip(0)], dim=1)


def _false_marks(scan: Case, candidates: list[Candidate]) -> list[ScoredLocation]:
    known = on_any(_centers(candidates), np.vstack([scan.labels.nodules, scan.labels.excluded]))
    false = [candidate for candidate, on_finding in zip(candidates, known, strict=True) if not on_finding]
    return [
        ScoredLocation(
            scan.patient,
            candidate.mark.center_lps_mm,
            candidate.mark.diameter_mm,
            *_scores(candidate),
            picture=picture(scan, candidate.mark.center_lps_mm) if rank < _PICTURED_FALSE_MARKS else None,
        )
        for rank, candidate in enumerate(false)
    ]


def _scores(candidate: Candidate) -> tuple[float, float, float]:
    return candidate.mark.logit, candidate.acnn_logit, candidate.score


def _centers(candidates: list[Candidate]) -> Floats:
    return np.array([candidate.mark.center_lps_mm for candidate in candidates]).reshape(-1, 3)
