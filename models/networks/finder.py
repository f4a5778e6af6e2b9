"""Find and score the lesions of a chest: anatomy, slice filter, detector and A-CNN."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from pulmonode.models.imaging.disease import Mass, find_masses, find_opacities
from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.acnn import Acnn
from pulmonode.models.networks.anatomy import Anatomy
from pulmonode.models.networks.calibration import Calibration
from pulmonode.models.networks.detector import Detector, Mark, best_first, distinct, suppress
from pulmonode.models.networks.forms import load_stage
from pulmonode.models.networks.slice_filter import SliceFilter
from pulmonode.models.timing import Timer

_MIN_LOGIT = -8.0
_MAX_PROPOSALS = 130
_WORTH_A_LOOK_LOGIT = -0.25
_ASKED = 48
_ALWAYS_ASKED_LOGIT = -0.5
_UNASKED_LOGIT = -6.0
_NODULE_MM = 32  # Up to this size, the detector and the segmenter know a lesion better than the anatomy network.
_WHOLE_MARK_SHARE = 0.6


@dataclass(frozen=True)
class Candidate:
    """With a `mass`, the anatomy network gives the outline. One that the detector did not mark has no logits."""

    mark: Mark
    acnn_logit: float
    score: float
    mass: Mass | None = None


@dataclass(frozen=True)
class Finder:
    anatomy: Anatomy
    slice_filter: SliceFilter
    detector: Detector
    acnn: Acnn
    calibration: Calibration

    @classmethod
    def load(cls, folder: Path, device: torch.device, calibration: Calibration) -> "Finder":
        return cls(
            Anatomy.load(folder, device).optimize_for_inference(),
            load_stage(SliceFilter, folder, device).optimize_for_inference(),
            load_stage(Detector, folder, device).optimize_for_inference(),
            Acnn.load(folder, device).optimize_for_inference(),
            calibration,
        )

    def candidates(self, chest: Chest, timer: Timer) -> list[Candidate]:
        """One candidate for each lesion, best first. Lung that cannot be assessed gives none but its masses."""
        with timer("slice_filter"):
            ranges = self.slice_filter.ranges(chest)
        with timer("detector"):
            marks = self.detector.find(chest, ranges, _MIN_LOGIT)
            for opacity in find_opacities(chest):
                marks = [mark for mark in marks if not opacity.mask[tuple(chest.cells(mark.center_lps_mm))]]
        candidates = self.reduce_false_positives(chest, best_first(marks)[:_MAX_PROPOSALS], timer)
        with timer("detector"):
            for mass in find_masses(chest):
                candidates = _with_mass(candidates, mass, chest)
        return sorted(candidates, key=lambda candidate: -candidate.score)

    def near(self, chest: Chest, center_lps_mm: Floats, reach_mm: float) -> list[Candidate]:
        """The candidates around one place that stand out at all, however far below the operating point."""
        center = np.round(chest.fine.to_index(center_lps_mm)).astype(int).tolist()
        box = tuple(slice(index - int(reach_mm) - 1, index + int(reach_mm) + 2) for index in center)
        marks = suppress(self.detector.detect_in_box(chest.fine, box, _MIN_LOGIT))
        marks = [mark for mark in marks if np.linalg.norm(mark.center_lps_mm - center_lps_mm) <= reach_mm]
        return [
            candidate
            for candidate in self.reduce_false_positives(chest, marks, Timer())
            if (candidate.mark.logit + candidate.acnn_logit) / 2 >= _WORTH_A_LOOK_LOGIT
        ]

    def reduce_false_positives(self, chest: Chest, marks: list[Mark], timer: Timer) -> list[Candidate]:
        """Score marks that are listed best first."""
        detector_logits = np.array([mark.logit for mark in marks])
        acnn_logits = np.full(len(marks), _UNASKED_LOGIT)
        views = self.acnn.views
        # Weak marks far down the list cannot reach the operating point, so the A-CNN is spared them.
        asked = max(_ASKED, int((detector_logits >= _ALWAYS_ASKED_LOGIT).sum()))
        with timer("acnn"):
            acnn_logits[:asked] = self.acnn.logits(chest, marks[:asked], views[:1])
            # Only those that still might reach it get both networks' other views.
            promising = np.flatnonzero((detector_logits + acnn_logits) / 2 >= _WORTH_A_LOOK_LOGIT)
            promising_marks = [marks[index] for index in promising]
            other_views = self.acnn.logits(chest, promising_marks, views[1:])
            acnn_logits[promising] += (other_views - acnn_logits[promising]) * len(views[1:]) / len(views)
        with timer("detector"):
            for index, mark in zip(promising, self.detector.rescore_with_tta(chest, promising_marks), strict=True):
                marks[index] = mark
                detector_logits[index] = mark.logit
        scores = self.calibration.scores(detector_logits, acnn_logits)
        return merge([Candidate(*row) for row in zip(marks, acnn_logits.tolist(), scores.tolist(), strict=True)])


def merge(candidates: list[Candidate]) -> list[Candidate]:
    """The best candidate of each lesion, best first."""
    ranked = sorted(candidates, key=lambda candidate: -candidate.score)
    return [ranked[index] for index in sorted(set(distinct([candidate.mark for candidate in ranked])))]


def _with_mass(candidates: list[Candidate], mass: Mass, chest: Chest) -> list[Candidate]:
    """A mass stands for the marks on its parts, with the best score among them and its own.

    A small one that the detector has marked whole only lends that mark its score.
    """
    parts: list[Candidate] = []
    others: list[Candidate] = []
    for candidate in candidates:
        is_part = not candidate.mass and mass.mask[tuple(chest.cells(candidate.mark.center_lps_mm))]
        (parts if is_part else others).append(candidate)
    score = max([mass.probability, *(part.score for part in parts)])
    whole = [part for part in parts if part.mark.diameter_mm >= _WHOLE_MARK_SHARE * mass.diameter_mm]
    if whole and mass.diameter_mm <= _NODULE_MM:
        return [*others, *(replace(part, score=score) if part is whole[0] else part for part in parts)]
    return [*others, Candidate(Mark(mass.center_lps_mm, mass.diameter_mm, -np.inf), -np.inf, score, mass)]
