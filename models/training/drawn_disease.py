"""Draw masses and opacities into one lung on the 3 mm grid, for the anatomy network to learn from."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from pulmonode.models.imaging.lungs import TISSUE_HU
from pulmonode.models.imaging.morphology import dilate, erode
from pulmonode.models.imaging.sampling import COARSE_MM
from pulmonode.models.imaging.volume import Bools, Floats, bounding_box
from pulmonode.models.training.shapes import Shapes

_MASS_MM = (22, 170)
_HILUM_VOXELS = 16


@dataclass(frozen=True)
class Lung:
    """One lung within its box of the chest: its mask, the same with the pleura, and rows of voxel indices."""

    box: tuple[slice, ...]
    mask: Tensor
    with_pleura: Tensor
    inside: NDArray[np.intp]
    surface: NDArray[np.intp]
    hilum: NDArray[np.intp]

    @classmethod
    def of(cls, mask: Bools, chest_center: Floats, device: torch.device) -> "Lung":
        box = bounding_box(dilate(mask, 3))
        mask = mask[box].copy()
        surface = np.argwhere(mask & ~erode(mask, 1))
        to_center = np.linalg.norm((surface + [side.start for side in box] - chest_center) * (0.7, 1, 1), axis=1)
        return cls(
            box=box,
            mask=torch.from_numpy(mask).to(device),
            with_pleura=torch.from_numpy(dilate(mask, 1)).to(device),
            inside=np.argwhere(mask)[::5],
            surface=surface,
            hilum=surface[to_center < to_center.min() + _HILUM_VOXELS],
        )


class LungPainter:
    """Draws into a chest's HU, and into its labels of mass and opacity."""

    def __init__(self, lung: Lung, hu: Tensor, mass: Tensor, opacity: Tensor, rng: Generator) -> None:
        self._lung = lung
        self._hu = hu[lung.box]
        self._mass = mass[lung.box]
        self._opacity = opacity[lung.box]
        self._rng = rng
        self._shapes = Shapes(self._hu, rng)

    def draw_mass(self) -> None:
        rng = self._rng
        lung = self._lung
        shapes = self._shapes
        radius = np.exp(rng.uniform(*np.log(_MASS_MM))) / 2 / COARSE_MM
        places = (lung.inside, lung.surface, lung.hilum)[rng.choice(3, p=(0.45, 0.2, 0.35))]
        center = places[rng.integers(len(places))].astype(float)
        if radius > 15:  # A large mass lies mostly in the lung.
            center += rng.uniform(0.2, 0.7) * (lung.inside.mean(axis=0) - center)
        depth = shapes.blob(center, radius, rng.uniform(0.03, 0.22), 0.24)
        if rng.random() < 0.2:  # Spicules, and the haze of lymphangitis or bleeding.
            fringe = torch.sigmoid(depth / rng.uniform(1, 2.5) + 1.2 * shapes.noise(1.5))
            self._fill(rng.uniform(0.2, 0.6) * fringe)
        share = torch.sigmoid(depth / rng.uniform(0.2, 0.45))
        filled = share
        if rng.random() < 0.25:  # Cavities, or air in bronchi.
            holes = shapes.noise(rng.uniform(1.5, 0.6 * radius + 2)) - rng.uniform(0.5, 1.8)
            cavity = torch.sigmoid(5 * holes) * (depth > rng.uniform(0.5, 3))
            filled = share * (1 - cavity)
        self._fill(filled)
        if rng.random() < 0.35:  # It invades the fat beside it. Where it then ends cannot be seen.
            invaded = (depth > 0) & (self._hu > TISSUE_HU) & ~lung.with_pleura
            self._hu.copy_(torch.where(invaded, self._hu.clamp(min=rng.uniform(0, 50)), self._hu))
        self._mass.clamp_(min=share * lung.mask)

    def draw_consolidation(self) -> None:
        rng = self._rng
        lung = self._lung
        shapes = self._shapes
        center = lung.surface[rng.integers(len(lung.surface))]
        region = torch.sigmoid(shapes.blob(center, rng.uniform(12, 38), 0.25, 0.3) / rng.uniform(1.5, 4))
        if rng.random() < 0.5:  # It stops at a fissure.
            region = region * torch.sigmoid(2 * shapes.height_above_plane(center + rng.normal(0, 5, 3)))
        patches = 4 * (region - 0.5) + rng.uniform(0.5, 1.1) * (shapes.noise(1.6) + shapes.noise(rng.uniform(3, 6)))
        self._fill(torch.sigmoid(1.5 * patches) * (3 * region).clamp(max=1) * rng.uniform(0.75, 1))
        self._mark_opacity(torch.sigmoid(12 * (region - 0.4)))

    def draw_ground_glass(self) -> None:
        rng = self._rng
        lung = self._lung
        shapes = self._shapes
        center = lung.surface[rng.integers(len(lung.surface))]
        region = torch.sigmoid(shapes.blob(center, rng.uniform(15, 70), 0.2, 0.3) / 3)
        patches = shapes.noise(rng.uniform(6, 16)) + 0.4 * shapes.noise(3) + rng.uniform(-0.7, 1.2)
        region = region * torch.sigmoid(patches * rng.uniform(2, 6))
        self._fill(region * rng.uniform(0.25, 0.6) * (1 + rng.uniform(0.1, 0.35) * shapes.noise(1.6)))
        self._mark_opacity(torch.sigmoid(12 * (region - 0.5)))

    def draw_collapse(self) -> None:
        """A wedge with flat sides from the hilum, a lobe, or the whole lung."""
        rng = self._rng
        lung = self._lung
        shapes = self._shapes
        kind = rng.random()
        apex = lung.hilum[rng.integers(len(lung.hilum))]
        outward = lung.inside[rng.integers(len(lung.inside))] - apex + 1e-3
        if kind < 0.12:
            region = torch.ones_like(self._hu)
        elif kind < 0.5:
            region = torch.sigmoid(2.5 * shapes.height_above_plane(apex + 0.5 * outward, outward))
        else:
            outward /= np.linalg.norm(outward)
            across = np.cross(outward, rng.normal(size=3))
            across /= np.linalg.norm(across)
            slope = rng.uniform(0.15, 0.7)
            upper, lower = (shapes.height_above_plane(apex, slope * outward + sign * across) for sign in (1, -1))
            region = torch.sigmoid(2.5 * torch.minimum(upper, lower))
        self._fill(region * (1 - torch.sigmoid(5 * (shapes.noise(1.6) - rng.uniform(1.3, 3.5)))))
        self._mark_opacity(region)

    def draw_effusion(self) -> None:
        """Fluid at the back, which rises along the chest wall and towards the base."""
        rng = self._rng
        lung = self._lung
        shapes = self._shapes
        z, y, x = shapes.offsets_from(lung.inside.mean(axis=0))
        back = np.percentile(lung.inside[:, 1], 99) - lung.inside[:, 1].mean()
        level = back - rng.uniform(4, 30) + rng.uniform(0, 0.25) * z - rng.uniform(0.005, 0.03) * x**2
        region = torch.sigmoid(2.5 * (y - level + 0.5 * shapes.noise(10)))
        self._fill(region, tissue_hu=rng.uniform(-5, 25))
        self._mark_opacity(region)

    def _fill(self, share: Tensor, tissue_hu: float | None = None) -> None:
        """Replace a share of the air with tissue. Vessels with contrast agent mostly vanish in it too."""
        rng = self._rng
        lung = self._lung
        shapes = self._shapes
        mean_hu = rng.uniform(0, 75) if tissue_hu is None else tissue_hu
        texture_hu = rng.uniform(0, 18) * shapes.noise(rng.uniform(2, 8)) + rng.uniform(3, 14) * shapes.noise(1)
        share = share.clamp(0, 1) * lung.with_pleura
        self._hu += share * (mean_hu + texture_hu - self._hu).clamp(min=0)

    def _mark_opacity(self, region: Tensor) -> None:
        self._opacity.clamp_(min=region * self._lung.mask)
