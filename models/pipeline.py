"""From a prepared chest to measured nodules: slice filter, detector, A-CNN, outline."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from pulmonode.models.imaging.lungs import Chest, Side
from pulmonode.models.imaging.measure import Measures, measure
from pulmonode.models.imaging.sampling import CPU
from pulmonode.models.imaging.volume import Floats, Volume
from pulmonode.models.networks import calibration
from pulmonode.models.networks.acnn import Acnn
from pulmonode.models.networks.calibration import Calibration
from pulmonode.models.networks.detector import SAME_LESION_MM, Detector, Mark, best_first, distinct, suppress
from pulmonode.models.networks.segmenter import Outline, Segmenter
from pulmonode.models.networks.slice_filter import SliceFilter
from pulmonode.models.networks.stage import Stage
from pulmonode.models.networks.texture import Texture
from pulmonode.models.timing import Timer

MAX_NODULES = 100
STAGES: tuple[type[Stage], ...] = (SliceFilter, Detector, Acnn, Segmenter, Texture)
_MIN_LOGIT = -8.0
_MAX_PROPOSALS = 130
_WORTH_A_LOOK_LOGIT = -0.25
_ASKED = 48
_ALWAYS_ASKED_LOGIT = -0.5
_UNASKED_LOGIT = -6.0
_MIN_MASS_LOGIT = 1.0


@dataclass(frozen=True)
class Candidate:
    mark: Mark
    acnn_logit: float
    score: float


@dataclass(frozen=True)
class Nodule:
    score: float
    center_lps_mm: Floats
    side: Side | None
    outline: Outline
    measures: Measures


@dataclass(frozen=True)
class Finder:
    """The stages that find and score nodules."""

    slice_filter: SliceFilter
    detector: Detector
    acnn: Acnn
    calibration: Calibration

    def candidates(self, chest: Chest, timer: Timer) -> list[Candidate]:
        """One candidate for each lesion, best first."""
        with timer("slice_filter"):
            ranges = self.slice_filter.ranges(chest)
        with timer("detector"):
            marks = best_first(self.detector.find(chest, ranges, _MIN_LOGIT))[:_MAX_PROPOSALS]
        return self.judge(chest, marks, timer)

    def near(self, chest: Chest, center_lps_mm: Floats, reach_mm: float) -> list[Candidate]:
        """The candidates around one place that stand out at all, however far below the operating point."""
        at = np.round(chest.fine.to_index(center_lps_mm)).astype(int).tolist()
        box = tuple(slice(index - int(reach_mm) - 1, index + int(reach_mm) + 2) for index in at)
        marks = suppress(self.detector.read(chest.fine, box, _MIN_LOGIT))
        marks = [mark for mark in marks if np.linalg.norm(mark.center_lps_mm - center_lps_mm) <= reach_mm]
        return [
            one
            for one in self.judge(chest, marks, Timer())
            if (one.mark.logit + one.acnn_logit) / 2 >= _WORTH_A_LOOK_LOGIT
        ]

    def judge(self, chest: Chest, marks: list[Mark], timer: Timer) -> list[Candidate]:
        """Score marks that are listed best first."""
        first, second = np.array([mark.logit for mark in marks]), np.full(len(marks), _UNASKED_LOGIT)
        # Weak marks far down the list cannot reach the operating point, so the A-CNN is spared them.
        asked = max(_ASKED, int((first >= _ALWAYS_ASKED_LOGIT).sum()))
        with timer("acnn"):
            second[:asked] = self.acnn.logits(chest, marks[:asked], self.acnn.views[:1])
            # Only those that still might reach it get both networks' other views.
            open_at = np.flatnonzero((first + second) / 2 >= _WORTH_A_LOOK_LOGIT)
            others = self.acnn.logits(chest, promising := [marks[at] for at in open_at], self.acnn.views[1:])
            second[open_at] += (others - second[open_at]) * len(self.acnn.views[1:]) / len(self.acnn.views)
        with timer("detector"):
            for at, mark in zip(open_at, self.detector.rescore_with_tta(chest, promising), strict=True):
                marks[at], first[at] = mark, mark.logit
        scores = self.calibration.scores(first, second)
        return merge([Candidate(*row) for row in zip(marks, second.tolist(), scores.tolist(), strict=True)])


def merge(candidates: list[Candidate]) -> list[Candidate]:
    """A mass stands for the marks on its parts, with the best score among them. So it must convince, or go."""
    sound = [c for c in candidates if not c.mark.mass or (c.mark.logit + c.acnn_logit) / 2 >= _MIN_MASS_LOGIT]
    ranked = sorted(sound, key=lambda c: (not c.mark.mass, -c.score))
    best: dict[int, Candidate] = {}
    for candidate, owner in zip(ranked, distinct([candidate.mark for candidate in ranked]), strict=True):
        kept = best.setdefault(owner, candidate)
        best[owner] = replace(kept, score=max(kept.score, candidate.score))
    return sorted(best.values(), key=lambda candidate: -candidate.score)


@dataclass(frozen=True)
class Pipeline:
    finder: Finder
    segmenter: Segmenter
    texture: Texture
    version: str

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Pipeline":
        finder = load_finder(folder, device, Calibration.load(folder))
        segmenter, texture = Segmenter.load(folder, device).fuse_batch_norm(), Texture.load(folder, CPU)
        digest = hashlib.sha256()
        for path in [*(stage.path(folder) for stage in STAGES), folder / calibration.FILE]:
            digest.update(path.read_bytes())
        return cls(finder, segmenter, texture, digest.hexdigest()[:12])

    @property
    def device(self) -> torch.device:
        return self.segmenter.device

    @property
    def min_score(self) -> float:
        return self.finder.calibration.min_score

    def nodules(self, source: Volume, chest: Chest, min_score: float, timer: Timer) -> list[Nodule]:
        """The nodules that score at least `min_score`, best first. Their outlines do not overlap."""
        candidates = [candidate for candidate in self.finder.candidates(chest, timer) if candidate.score >= min_score]
        return self._outlined(source, chest, candidates, timer)

    def subthreshold_nodules(
        self, source: Volume, chest: Chest, places: list[tuple[Floats, float]], known: Floats
    ) -> list[Nodule]:
        """Look within a reach of each place, below the threshold, passing over rows of (x, y, z, diameter)."""
        found = merge([candidate for place in places for candidate in self.finder.near(chest, *place)])
        reach_mm = np.maximum(known[:, 3] / 2, SAME_LESION_MM)
        clear = [
            one for one in found if (np.linalg.norm(known[:, :3] - one.mark.center_lps_mm, axis=1) > reach_mm).all()
        ]
        return self._outlined(source, chest, clear, Timer())

    def _outlined(self, source: Volume, chest: Chest, candidates: list[Candidate], timer: Timer) -> list[Nodule]:
        nodules: list[Nodule] = []
        with timer("outline"):
            taken = np.zeros(source.hu.shape, bool)
            for candidate in candidates:
                outline = self.segmenter.outline(chest.fine, source, candidate.mark)
                mask = outline.mask & ~taken[outline.box]
                if 2 * mask.sum() <= outline.mask.sum():
                    continue
                taken[outline.box] |= mask
                part, center = source.crop(outline.box), candidate.mark.center_lps_mm
                measures = measure(part, mask, self.texture.classify(part, mask))
                nodules.append(
                    Nodule(candidate.score, center, chest.side_of(center), Outline(outline.box, mask), measures)
                )
                if len(nodules) == MAX_NODULES:
                    break
        return nodules


def load_finder(folder: Path, device: torch.device, scale: Calibration) -> Finder:
    return Finder(
        SliceFilter.load(folder, device).optimize_for_inference(),
        Detector.load(folder, device).optimize_for_inference(),
        Acnn.load(folder, device).optimize_for_inference(),
        scale,
    )
