"""Random changes of pose and of image quality, as scanners and patients vary. Each works on a whole batch."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from pulmonode.models.imaging.sampling import as_tensor
from pulmonode.models.imaging.volume import Floats

_THICK_SHARE = 0.35
_THICKNESS_MM = (1.5, 5.5)


def poses(rng: Generator, count: int, max_zoom: float = 1.25) -> Floats:
    """Matrices from patch steps to volume steps. Some only flip and turn, which keeps the image sharp."""
    flips = np.eye(3) * rng.choice([-1.0, 1.0], (count, 1, 3))
    swapped = rng.random(count) < 0.5
    flips[swapped] = flips[swapped][:, [0, 2, 1]]
    about_z = Rotation.from_rotvec(rng.uniform(-np.pi, np.pi, (count, 1)) * [1, 0, 0])
    tilted = (about_z * Rotation.from_rotvec(rng.normal(0, 0.12, (count, 3)))).as_matrix()
    kind = rng.random((count, 1, 1))
    turns = np.where(kind < 0.85, tilted, any_turns(rng, count))
    zooms = max_zoom ** rng.uniform(-1, 1, (count, 1, 1)) * np.exp(rng.normal(0, 0.06, (count, 1, 3)))
    return np.asarray(np.where(kind < 0.2, flips, turns @ flips * zooms))


def any_turns(rng: Generator, count: int) -> Floats:
    return np.asarray(Rotation.from_quat(rng.normal(size=(count, 4))).as_matrix())


def quarter_turns(rng: Generator, count: int) -> Floats:
    """Turns about the body's axis by 0, 90, 180 or 270 degrees."""
    turns = Rotation.from_rotvec(rng.integers(4, size=(count, 1)) * [np.pi / 2, 0, 0])
    return np.asarray(turns.as_matrix().round())


def resample(
    blocks: Tensor, centers: Floats, matrices: Floats, shape: tuple[int, int, int], outside: str = "reflection"
) -> Tensor:
    """From each block, the patch whose voxel i lies at `center + matrix @ (i - middle)`."""
    size = np.array(blocks.shape[1:])
    rows = np.concatenate([(2 * matrices / size[:, None]).mT, ((2 * centers + 1) / size - 1)[:, None]], axis=1)
    *steps, middle = as_tensor(rows[..., ::-1], blocks.device).unbind(1)
    z, y, x = (
        (torch.arange(n, device=blocks.device) - (n - 1) / 2)[:, None] * step[:, None]
        for n, step in zip(shape, steps, strict=True)
    )
    grid = (z + middle[:, None])[:, :, None, None] + (y[:, :, None] + x[:, None])[:, None]
    return F.grid_sample(blocks[:, None], grid, padding_mode=outside, align_corners=False)[:, 0]


def slice_thicknesses_mm(rng: Generator, count: int) -> Floats:
    """The slices to simulate. Those of 1 mm are the scan's own."""
    low, high = np.log(_THICKNESS_MM)
    thick_mm = np.exp(rng.uniform(low, high, count))
    return np.where(rng.random(count) < _THICK_SHARE, thick_mm, 1.0)


def degrade(hu: Tensor, thickness_mm: Floats, rng: Generator) -> Tensor:
    """Simulate low dose, thick slices, soft and sharp kernels and contrast agent on upright blocks."""
    count, depth = hu.shape[:2]

    def sometimes(share: float, values: Floats) -> Tensor:
        return per_sample(np.where(rng.random(count) < share, values, 0), hu)

    hu = hu + sometimes(0.35, rng.uniform(10, 90, count)) * torch.randn_like(hu)
    phases = np.where(thickness_mm > 1, rng.random(count), 0)
    hu = (thick_slices(depth, thickness_mm, phases, hu.device) @ hu.flatten(2)).view_as(hu)
    around = hu.roll(1, 2) + hu.roll(-1, 2) + hu.roll(1, 3) + hu.roll(-1, 3)
    hu = hu + sometimes(0.45, rng.uniform(-0.16, 0.2, count)) * (4 * hu - around)
    gain = 1 + sometimes(0.6, rng.uniform(-0.08, 0.1, count))
    return (hu + 900) * gain - 900 + sometimes(0.6, rng.normal(0, 25, count))


def thick_slices(depth: int, thickness: Floats, phase: Floats, device: torch.device) -> Tensor:
    """The matrices that average slices into thicker ones, and interpolate them back."""
    step, shift = (as_tensor(values, device)[:, None, None] for values in (thickness, phase))
    centers = (torch.arange(-1, depth + 2, device=device) - shift) * step
    distance = (torch.arange(depth, device=device)[:, None] - centers).abs()
    average = F.normalize((step / 2 + 0.5 - distance).clamp(0, 1).mT, p=1, dim=2)
    return F.normalize((1 - distance / step).clamp(0, 1) @ average, p=1, dim=2)


def smooth_noise(count: int, shape: tuple[int, ...], cell_voxels: float, device: torch.device) -> Tensor:
    """Noise with a spread near 1 that changes over about `cell_voxels`."""
    cells = [int(side / cell_voxels) + 2 for side in shape]
    return 1.8 * F.interpolate(torch.randn(count, 1, *cells, device=device), shape, mode="trilinear")[:, 0]


def per_sample(values: ArrayLike, like: Tensor) -> Tensor:
    """One number for each volume of a batch, shaped to combine with it."""
    return as_tensor(values, like.device)[:, None, None, None]
