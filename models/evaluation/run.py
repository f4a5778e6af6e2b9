"""Run the pipeline over validation patients, and record what each stage did with each nodule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from pulmonode.models.data.dataset import Case, Dataset, Outlined
from pulmonode.models.errors import DataError
from pulmonode.models.evaluation.composite import composites, with_pasted
from pulmonode.models.evaluation.froc import MAX_MARKS, MISSED, on_any, touches
from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.measure import Measures
from pulmonode.models.imaging.protocols import Protocol
from pulmonode.models.imaging.sampling import patches
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.finder import Candidate, Finder
from pulmonode.models.pipeline import Pipeline
from pulmonode.models.timing import Progress, Timer

_PICTURE_MM = 48
_PICTURED_FALSE_MARKS = 12


@dataclass(frozen=True)
class ScoredLocation:
    """A reference nodule or a false mark. A nodule that no mark hit has scores of minus infinity.

    `rated` has the readers' outline and ratings, and `measures` what the pipeline reported, if it did.
    """

    patient: str
    lps_mm: Floats
    diameter_mm: float
    detector_logit: float = MISSED
    acnn_logit: float = MISSED
    score: float = MISSED
    rated: Outlined | None = None
    measures: Measures | None = None
    in_region: bool = True
    past_filter: bool = True
    picture: Tensor | None = None


@dataclass
class EvaluationRun:
    """One protocol's. `false_marks` has a list, and `marks_shown` a count, for each untouched whole scan.

    `pasted` are the outlined nodules that are not among the reference ones, such as those that few readers marked.
    """

    nodules: list[ScoredLocation] = field(default_factory=list)
    pasted: list[ScoredLocation] = field(default_factory=list)
    false_marks: list[list[ScoredLocation]] = field(default_factory=list)
    marks_shown: list[int] = field(default_factory=list)
    nodules_in_cubes: int = 0
    lung_slices: int = 0
    slices_read: int = 0

    def extend(self, other: "EvaluationRun") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


@dataclass(frozen=True)
class _TestScan:
    """A whole scan, and where each of its labelled nodules came from."""

    case: Case
    origins: list[ScoredLocation]
    is_untouched: bool = False
    is_pasted: bool = False


def run_protocols(
    model: Finder | Pipeline,
    validation: Dataset,
    protocols: Sequence[Protocol],
    progress: Progress,
    with_nodules: bool = True,
) -> dict[Protocol, EvaluationRun]:
    """A whole pipeline also measures what it reports. Without nodules, only the untouched scans are read."""
    scans = [scan for scan in validation.scans if scan.chest.has_lungs]
    whole = {scan.series for scan in scans}
    cubes = [cube for cube in validation.cubes if cube.series not in whole] if with_nodules else []
    in_context = validation.outlined_in_context()
    shown = {outlined for _, _, outlined in in_context}
    crops = [crop for crop in validation.outlined if crop not in shown] if isinstance(model, Pipeline) else []
    total = len(cubes) + len(crops) + sum(len(scan.labels.nodules) for scan in scans)
    if not scans or (with_nodules and not total):
        raise DataError("the validation fold needs at least one whole chest scan and one nodule")

    ratings = {(case.series, *nodule[:3]): outlined for case, nodule, outlined in in_context}
    runs = {protocol: EvaluationRun(nodules_in_cubes=len(cubes)) for protocol in protocols}
    done = 0
    for number, test_scan in enumerate(_test_scans(scans, cubes, crops, ratings)):
        for protocol, run in runs.items():
            _read(model, test_scan, protocol, np.random.default_rng(number), run)
        done += len(test_scan.origins)
        progress("validating", done, total)
    return runs


def picture(chest: Chest, lps_mm: Floats, field_mm: float = _PICTURE_MM) -> Tensor:
    """The axial, coronal and sagittal planes through a point, side by side."""
    cube = patches([(chest.fine, lps_mm)], field_mm, _PICTURE_MM + 1)[0].cpu()
    middle = _PICTURE_MM // 2
    return torch.cat([cube[middle], cube[:, middle].flip(0), cube[:, :, middle].flip(0)], dim=1)


def _test_scans(
    scans: list[Case], cubes: list[Case], crops: list[Outlined], ratings: dict[tuple[object, ...], Outlined]
) -> Iterator[_TestScan]:
    def origin(case: Case, row: Floats) -> ScoredLocation:
        return ScoredLocation(case.patient, row[:3], row[3], rated=ratings.get((case.series, *row[:3])))

    for scan in scans:
        yield _TestScan(scan, [origin(scan, row) for row in scan.labels.nodules], is_untouched=True)
    for composite, placed in composites(cubes, scans):
        yield _TestScan(composite, [origin(cube, cube.own_nodule) for cube in placed])
    for composite, pasted in with_pasted(crops, scans):
        origins = [ScoredLocation(crop.patient, crop.center_lps_mm, crop.diameter_mm, rated=crop) for crop in pasted]
        yield _TestScan(composite, origins, is_pasted=True)


def _read(
    model: Finder | Pipeline, test_scan: _TestScan, protocol: Protocol, rng: np.random.Generator, run: EvaluationRun
) -> None:
    case = test_scan.case
    finder = model.finder if isinstance(model, Pipeline) else model
    source = protocol.scan(case.volume, rng)
    chest = finder.anatomy.prepare(source)
    ranges = finder.slice_filter.ranges(chest) if chest.has_lungs else []
    candidates = finder.candidates(chest, Timer())[:MAX_MARKS] if chest.has_lungs else []
    shown = [candidate for candidate in candidates if candidate.score >= finder.calibration.min_score]
    reported = model.outline(source, chest, shown) if isinstance(model, Pipeline) else []
    reported_centers = np.array([nodule.center_lps_mm for nodule in reported]).reshape(-1, 3)

    rows = case.labels.nodules
    hits = touches(_centers(candidates), rows).T
    reports = touches(reported_centers, rows).T
    for row, origin, is_hit, is_reported in zip(rows, test_scan.origins, hits, reports, strict=True):
        slice_index = round(chest.fine.to_index(row[:3])[0])
        nodule = replace(
            _scored(origin, candidates[is_hit.argmax()]) if is_hit.any() else origin,
            measures=reported[is_reported.argmax()].measures if is_reported.any() else None,
            in_region=bool(chest.in_region(row[:3])),
            past_filter=any(slice_index in span for span in ranges),
            picture=picture(chest, row[:3]),
        )
        (run.pasted if test_scan.is_pasted else run.nodules).append(nodule)
    if test_scan.is_untouched:
        has_lung = chest.region.any(axis=(1, 2)).repeat(3)[: len(chest.fine.hu)]
        run.lung_slices += int(has_lung.sum())
        run.slices_read += sum(int(has_lung[span].sum()) for span in ranges)
        run.false_marks.append(_false_marks(case, chest, candidates))
        run.marks_shown.append(len(reported))


def _false_marks(scan: Case, chest: Chest, candidates: list[Candidate]) -> list[ScoredLocation]:
    is_known = on_any(_centers(candidates), np.vstack([scan.labels.nodules, scan.labels.excluded]))
    false_marks: list[ScoredLocation] = []
    for candidate, on_finding in zip(candidates, is_known, strict=True):
        if not on_finding:
            mark = candidate.mark
            shown = picture(chest, mark.center_lps_mm) if len(false_marks) < _PICTURED_FALSE_MARKS else None
            location = ScoredLocation(scan.patient, mark.center_lps_mm, mark.diameter_mm, picture=shown)
            false_marks.append(_scored(location, candidate))
    return false_marks


def _scored(location: ScoredLocation, candidate: Candidate) -> ScoredLocation:
    return replace(
        location, detector_logit=candidate.mark.logit, acnn_logit=candidate.acnn_logit, score=candidate.score
    )


def _centers(candidates: list[Candidate]) -> Floats:
    return np.array([candidate.mark.center_lps_mm for candidate in candidates]).reshape(-1, 3)
