"""Draw nodules into blocks of lung, mostly ground glass, of which the public data has little."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pulmonode.models.data.implants import BLOCK
from pulmonode.models.imaging.measure import NoduleType
from pulmonode.models.imaging.sampling import as_tensor
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.training.augment import any_turns, per_sample, smooth_noise

_SIZES_MM: dict[NoduleType, tuple[float, float]] = {"non-solid": (6, 32), "part-solid": (7, 32), "solid": (4, 26)}


@dataclass(frozen=True)
class DrawnNodule:
    type: NoduleType
    diameter_mm: float

    @classmethod
    def random(cls, rng: Generator, solid_share: float = 0.25) -> "DrawnNodule":
        subsolid: NoduleType = "non-solid" if rng.random() < 0.6 else "part-solid"
        nodule_type = "solid" if rng.random() < solid_share else subsolid
        return cls(nodule_type, float(np.exp(rng.uniform(*np.log(_SIZES_MM[nodule_type])))))


def draw(hu: Tensor, centers: Floats, nodules: list[DrawnNodule], rng: Generator) -> tuple[Tensor, Tensor]:
    """The blocks with one nodule each, and the nodules' outlines."""
    count = len(nodules)
    types = np.array([nodule.type for nodule in nodules])
    radii_mm = np.array([nodule.diameter_mm / 2 for nodule in nodules])
    is_solid = types == "solid"

    depth_mm = _depth_inside(hu, centers, radii_mm, rng)
    edge_mm = np.where(is_solid, rng.uniform(0.25, 0.5, count), rng.uniform(0.3, 0.6 + 0.08 * radii_mm))
    outline = torch.sigmoid(depth_mm / per_sample(edge_mm, hu))

    # The share of the air that tissue replaces.
    mottle = 1 + per_sample(rng.uniform(0.05, 0.3, count) * ~is_solid, hu) * _noise(hu, 2.5)
    filled = outline * mottle * per_sample(np.where(is_solid, 1, rng.uniform(0.15, 0.45, count)), hu)
    core_radii_mm = np.maximum(radii_mm * rng.uniform(0.3, 0.6, count), 1.6)
    core_centers = centers + rng.normal(0, 0.15, (count, 3)) * radii_mm[:, None]
    core = torch.sigmoid(_depth_inside(hu, core_centers, core_radii_mm, rng) / 0.6)
    filled = torch.maximum(filled, core * outline * per_sample(np.where(types == "part-solid", 0.95, 0), hu))

    tissue_hu = per_sample(rng.uniform(-30, 80, count), hu)
    drawn = hu + filled.clamp(0, 1) * (tissue_hu - hu).clamp(min=0)
    noise_hu = per_sample(rng.uniform(8, 35, count), hu) * torch.randn_like(hu)
    return drawn + filled * noise_hu, outline


def _depth_inside(hu: Tensor, centers: Floats, radii_mm: Floats, rng: Generator) -> Tensor:
    """About how many mm each voxel lies inside a lumpy ellipsoid."""
    count = len(centers)
    stretch = rng.normal(0, 0.17, (count, 3, 1))
    to_ball = any_turns(rng, count) * np.exp(stretch - stretch.mean(axis=1, keepdims=True))
    rows = as_tensor(np.concatenate([to_ball.mT, centers[:, None]], axis=1), hu.device)
    voxels = torch.cartesian_prod(*[torch.arange(BLOCK, device=hu.device).float()] * 3)
    distance_mm = ((voxels - rows[:, 3:]) @ rows[:, :3]).norm(dim=2).view_as(hu)
    radius_mm = per_sample(radii_mm, hu)
    lumps = per_sample(rng.uniform(0.02, 0.18, count), hu) * (_noise(hu, 7) + 0.6 * _noise(hu, 3))
    depth_mm: Tensor = radius_mm * (1 + lumps.clamp(-0.5, 0.5)) - distance_mm
    return depth_mm


def _noise(hu: Tensor, cell_mm: float) -> Tensor:
    return smooth_noise(len(hu), tuple(hu.shape[1:]), cell_mm, hu.device)
