"""From a CT volume to measured nodules and masses."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from pulmonode.models.imaging.disease import outline_mass
from pulmonode.models.imaging.lungs import Chest, Side
from pulmonode.models.imaging.measure import Appearance, Measures, Outline, measure
from pulmonode.models.imaging.volume import Floats, Volume
from pulmonode.models.networks import calibration
from pulmonode.models.networks.acnn import Acnn
from pulmonode.models.networks.anatomy import Anatomy
from pulmonode.models.networks.calibration import Calibration
from pulmonode.models.networks.detector import SAME_LESION_MM, Detector
from pulmonode.models.networks.finder import Candidate, Finder, merge
from pulmonode.models.networks.forms import load_stage
from pulmonode.models.networks.segmenter import Segmenter
from pulmonode.models.networks.slice_filter import SliceFilter
from pulmonode.models.networks.stage import Stage
from pulmonode.models.networks.texture import Texture
from pulmonode.models.timing import Timer
from pulmonode.schema.arithmetic import Arithmetic

MAX_NODULES = 100
_JOINED_SHARE = 0.15
STAGES: tuple[type[Stage], ...] = (Anatomy, SliceFilter, Detector, Acnn, Segmenter, Texture)


@dataclass(frozen=True)
class Nodule:
    """A nodule or a mass."""

    score: float
    center_lps_mm: Floats
    side: Side | None
    outline: Outline
    measures: Measures


@dataclass(frozen=True)
class Pipeline:
    finder: Finder
    segmenter: Segmenter
    texture: Texture
    version: str

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Pipeline":
        finder = Finder.load(folder, device, Calibration.load(folder))
        segmenter = Segmenter.load(folder, device).fuse_batch_norm()
        texture = load_stage(Texture, folder, device).fuse_batch_norm()
        digest = hashlib.sha256()
        for path in [*(stage.source(folder) for stage in STAGES), folder / calibration.FILE]:
            digest.update(path.read_bytes())
        return cls(finder, segmenter, texture, digest.hexdigest()[:12])

    @property
    def device(self) -> torch.device:
        return self.segmenter.device

    @property
    def arithmetic(self) -> Arithmetic:
        return self.finder.detector.arithmetic

    @property
    def min_score(self) -> float:
        return self.finder.calibration.min_score

    def prepare(self, source: Volume) -> Chest:
        """Resample a scan, and find its lungs and their dense disease."""
        return self.finder.anatomy.prepare(source)

    def nodules(self, source: Volume, chest: Chest, min_score: float, timer: Timer) -> list[Nodule]:
        """The nodules and masses that score at least `min_score`, best first. Their outlines do not overlap."""
        candidates = [candidate for candidate in self.finder.candidates(chest, timer) if candidate.score >= min_score]
        with timer("outline"):
            return self.outline(source, chest, candidates)

    def subthreshold_nodules(
        self, source: Volume, chest: Chest, places: list[tuple[Floats, float]], known: Floats
    ) -> list[Nodule]:
        """Look within a reach of each place, below the threshold, passing over rows of (x, y, z, diameter)."""
        found = merge([candidate for place in places for candidate in self.finder.near(chest, *place)])
        reach_mm = np.maximum(known[:, 3] / 2, SAME_LESION_MM)
        clear = [
            candidate
            for candidate in found
            if (np.linalg.norm(known[:, :3] - candidate.mark.center_lps_mm, axis=1) > reach_mm).all()
        ]
        return self.outline(source, chest, clear)

    def outline(self, source: Volume, chest: Chest, candidates: list[Candidate]) -> list[Nodule]:
        """Outline and measure, best first. One that is a part of a mass, or of a better one, is dropped."""
        nodules: list[Nodule] = []
        masses: list[Outline] = []
        taken = np.zeros(source.hu.shape, bool)
        for candidate in sorted(candidates, key=lambda candidate: candidate.mass is None):
            if candidate.mass:
                outline = outline_mass(chest, source, candidate.mass)
            else:
                outline = self.segmenter.outline(chest.fine, source, candidate.mark)
            mask = outline.mask & ~taken[outline.box]
            if 2 * mask.sum() <= outline.mask.sum() or (not candidate.mass and _joins_any(outline, masses)):
                continue
            if candidate.mass:
                masses.append(outline)
            taken[outline.box] |= mask
            part = source.crop(outline.box)
            appearance = Appearance("solid") if candidate.mass else self.texture.judge(chest.fine, part, mask)
            center = candidate.mark.center_lps_mm
            measures = measure(part, mask, appearance)
            nodules.append(Nodule(candidate.score, center, chest.side_of(center), Outline(outline.box, mask), measures))
            if len(nodules) == MAX_NODULES:
                break
        return sorted(nodules, key=lambda nodule: -nodule.score)


def _joins_any(outline: Outline, masses: list[Outline]) -> bool:
    """Whether it is a lump on a mass's edge."""
    return any(outline.voxels_shared_with(mass) > _JOINED_SHARE * outline.mask.sum() for mass in masses)
