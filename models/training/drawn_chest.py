"""A training chest on the 3 mm grid, and copies of it with disease and its look-alikes drawn in."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pulmonode.models.data.dataset import Case
from pulmonode.models.imaging.lungs import LEFT, RIGHT, SIDES
from pulmonode.models.imaging.morphology import dilate, erode
from pulmonode.models.imaging.sampling import AIR_HU, as_tensor
from pulmonode.models.training.drawn_disease import Lung, LungPainter
from pulmonode.models.training.locations import pick
from pulmonode.models.training.shapes import Shapes

_OPACITIES = [
    LungPainter.draw_consolidation,
    LungPainter.draw_ground_glass,
    LungPainter.draw_collapse,
    LungPainter.draw_effusion,
]
_LEAST_REAL_FINDING_MM = 12
_LEAST_REAL_MASS_MM = 24


class TrainingChest:
    """A training scan on the device. Its own findings are masses if they are labelled so, and else unknown."""

    def __init__(self, case: Case, device: torch.device) -> None:
        chest = case.chest
        hu = chest.coarse_on_host.hu
        self.hu = as_tensor(hu, device)
        self.sides = torch.from_numpy(chest.sides).to(device)
        self.center = np.argwhere(chest.lungs if chest.has_lungs else chest.tissue).mean(axis=0)
        masks = [chest.sides == side for side in SIDES]
        self.lungs = [Lung.of(mask, self.center, device) for mask in masks if mask.sum() > 1000]

        body = dilate(erode(chest.tissue | chest.lungs, 2), 2)
        self.outside_body = torch.from_numpy(~body & ~chest.tissue).to(device)
        soft_tissue = erode(body, 3) & ~dilate(chest.lungs, 1) & (hu < 200)
        self.beside_lungs = torch.from_numpy(soft_tissue).to(device)
        abdomen = np.argwhere(soft_tissue & dilate(chest.lungs, (25, 0, 0)))[::7]
        self.abdomen = abdomen[abdomen[:, 0] < self.center[0] - 15]

        voxels_lps = chest.coarse.to_lps(np.moveaxis(np.indices(hu.shape), 0, -1))
        unknown = np.zeros(hu.shape, bool)
        mass = np.zeros(hu.shape, bool)
        for row in np.vstack([case.labels.nodules, case.labels.excluded]):
            if row[3] >= _LEAST_REAL_FINDING_MM:
                unknown |= np.linalg.norm(voxels_lps - row[:3], axis=3) < 0.7 * row[3] + 3
        for row in case.labels.nodules[case.labels.nodules[:, 3] >= _LEAST_REAL_MASS_MM]:
            mass |= (np.linalg.norm(voxels_lps - row[:3], axis=3) < 0.45 * row[3]) & chest.tissue
        self.mass = torch.from_numpy(mass).to(device)
        self.unknown = torch.from_numpy(unknown & (hu > -750) & ~mass).to(device)


class Canvas:
    """A copy of a training chest to draw in, with the labels of what has been drawn."""

    def __init__(self, chest: TrainingChest, rng: Generator) -> None:
        self._chest = chest
        self._rng = rng
        self._shapes = Shapes(chest.hu, rng)
        self.hu = chest.hu.clone()
        self._mass = chest.mass.float()
        self._opacity = torch.zeros_like(self.hu)

    def labels(self) -> Tensor:
        """Channels: right lung, left lung, mass, opacity, and whether the truth is known."""
        right, left = (self._chest.sides == side for side in (RIGHT, LEFT))
        opacity = self._opacity * (1 - self._mass)
        known = ~(self._chest.unknown | self._chest.mass)
        return torch.stack([right.float(), left.float(), self._mass, opacity, known.float()])

    def vary_normal_anatomy(self) -> None:
        """Contrast agent, expiration, bowel contents and mattresses: none of them is disease."""
        rng = self._rng
        shapes = self._shapes
        self.hu += (self.hu - 60).clamp(0, 300) * rng.uniform(-0.8, 0.8)
        if rng.random() < 0.45:
            toward_back = (shapes.offsets_from(self._chest.center)[1] / 30).clamp(-1, 1.3)
            denser = rng.uniform(-0.05, 0.16) + rng.uniform(0, 0.09) * toward_back
            self.hu += (self._chest.sides > 0) * denser * (-self.hu).clamp(min=0)
        if len(self._chest.abdomen) and rng.random() < 0.3:
            self._draw_bowel()
        if rng.random() < 0.2:
            foam = shapes.blob(self._chest.center + rng.normal(0, (10, 40, 30)), rng.uniform(40, 90), 0.1, 0.4)
            foam_hu = rng.uniform(-970, -780) + rng.uniform(0, 30) * shapes.noise(2)
            self.hu = torch.where(self._chest.outside_body & (foam > 0), torch.maximum(self.hu, foam_hu), self.hu)

    def add_disease(self) -> None:
        rng = self._rng
        painters = [LungPainter(lung, self.hu, self._mass, self._opacity, rng) for lung in self._chest.lungs]
        if not painters:
            return
        if rng.random() < 0.5:
            draw = pick(_OPACITIES, rng)
            in_both = draw is not LungPainter.draw_collapse and rng.random() < 0.3
            for painter in painters if in_both else [pick(painters, rng)]:
                draw(painter)
        for _ in range(rng.choice(4, p=(0.12, 0.33, 0.35, 0.2))):
            pick(painters, rng).draw_mass()

    def _draw_bowel(self) -> None:
        rng = self._rng
        shapes = self._shapes
        center = self._chest.abdomen[rng.integers(len(self._chest.abdomen))]
        loop = torch.sigmoid(3 * shapes.blob(center, rng.uniform(5, 18), 0.2, 0.3)) * self._chest.beside_lungs
        if rng.random() < 0.5:  # Stool.
            contents_hu = (rng.uniform(-600, 0) + 300 * shapes.noise(rng.uniform(1.2, 4))).clamp(AIR_HU, 60)
        else:  # Gas above fluid.
            contents_hu = torch.where(shapes.offsets_from(center)[1] < rng.uniform(-2, 12), float(AIR_HU), 10.0)
        self.hu = self.hu.lerp(contents_hu.expand_as(self.hu), loop)
