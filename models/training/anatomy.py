"""Train the anatomy network on whole chests: deformed, cut short, and with disease drawn in."""

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from pulmonode.models.data.dataset import Dataset
from pulmonode.models.imaging.sampling import AIR_HU, as_tensor
from pulmonode.models.networks.anatomy import Anatomy
from pulmonode.models.training.augment import smooth_noise, thick_slices
from pulmonode.models.training.drawn_chest import Canvas, TrainingChest
from pulmonode.models.training.locations import pick
from pulmonode.models.training.loop import Run, fit

_SHAPE = (96, 80, 112)
_FEW_CELLS = 60
_CELLS = (48, 40, 56)  # The network's answer.


def train(run: Run, anatomy: Anatomy, training: Dataset) -> None:
    cases = [scan for scan in training.scans if scan.chest.has_lungs] + training.anatomy
    chests = [TrainingChest(case, run.device) for case in cases]
    chests += 3 * [chest for chest in chests if chest.lungs]  # A head has little to teach.

    def loss_at(step: int, rng: Generator) -> Tensor:
        if 2 * step >= anatomy.config.steps:
            # A batch has few chests. Left to their own statistics, the norms would work otherwise than in use.
            anatomy.eval()
        images, labels = zip(*(example(pick(chests, rng), rng) for _ in range(anatomy.config.samples)), strict=True)
        with run.autocast():
            logits = anatomy(torch.stack(images))
        return _loss(logits, torch.stack(labels))

    fit(run, anatomy.name, anatomy, anatomy.config, loss_at)


def example(chest: TrainingChest, rng: Generator) -> tuple[Tensor, Tensor]:
    """HU, and the canvas's labels."""
    canvas = Canvas(chest, rng)
    canvas.vary_normal_anatomy()
    canvas.add_disease()
    mirrored = rng.random() < 0.25
    cell_grid = _grid(chest, mirrored, rng)
    # Each voxel lies a quarter of a cell from its cell's centre, so the grid is made with a cell to spare all round.
    voxel_grid = F.interpolate(cell_grid[None], scale_factor=2, mode="trilinear")[:, :, 2:-2, 2:-2, 2:-2]
    # Beyond the source there is air, of which nothing is known.
    hu = F.grid_sample(canvas.hu[None, None] - AIR_HU, voxel_grid.movedim(1, -1), align_corners=False)[0, 0] + AIR_HU
    cells = cell_grid[None, :, 1:-1, 1:-1, 1:-1].movedim(1, -1)
    right, left, *others = F.grid_sample(canvas.labels()[None], cells, align_corners=False)[0]
    labels = torch.stack([left, right, *others] if mirrored else [right, left, *others])
    imaged = _imaged(hu.device, rng)
    return torch.where(imaged, _degraded(hu, rng), AIR_HU), labels * imaged[::2, ::2, ::2]


def _grid(chest: TrainingChest, mirrored: bool, rng: Generator) -> Tensor:
    """Where each cell of the example lies in the source: another build, in another pose."""
    device = chest.hu.device
    zoom = (rng.uniform(1.2, 1.8) if rng.random() < 0.08 else 1) * np.exp(rng.normal(0, (0.14, 0.11, 0.09)))
    turn = Rotation.from_rotvec(rng.normal(0, (0.14, 0.06, 0.06))).as_matrix()
    matrix = turn * zoom * (1, 1, -1 if mirrored else 1)
    center = chest.center + rng.normal(0, (11, 5, 7))
    if rng.random() < 0.08:  # The neck or the abdomen.
        center[0] = rng.uniform(0, len(chest.hu))
    shape = tuple(side + 2 for side in _CELLS)
    z, y, x = (
        (2 * torch.arange(n, device=device) - (n - 1))[:, None] * step
        for n, step in zip(shape, as_tensor(matrix.T, device), strict=True)
    )
    warp = rng.uniform(0, 4.5) * smooth_noise(3, shape, 18, device)
    warp += rng.uniform(0, 1.4) * smooth_noise(3, shape, 7, device)
    voxels = z[:, None, None] + (y[:, None] + x) + warp.movedim(0, -1)
    size = np.array(chest.hu.shape)
    scale, shift = as_tensor(np.array([2 / size, (2 * center + 1) / size - 1]), device)
    return torch.addcmul(shift, voxels, scale).flip(-1).movedim(-1, 0)


def _imaged(device: torch.device, rng: Generator) -> Tensor:
    """The part that the scan covers: some stop short, and some have a small round or square field."""
    z, y, x = (torch.arange(n, device=device) - (n - 1) / 2 for n in _SHAPE)
    imaged = torch.ones(_SHAPE, dtype=torch.bool, device=device)
    if rng.random() < 0.18:
        imaged &= ((z - rng.uniform(-45, 45)).abs() < rng.uniform(8, 55))[:, None, None]
    if rng.random() < 0.3:
        y = (y - rng.normal(0, 6))[:, None]
        x = x - rng.normal(0, 10)
        distance = torch.hypot(y, x) if rng.random() < 0.7 else torch.maximum(y.abs(), x.abs())
        imaged &= distance < rng.uniform(26, 65)
    return imaged


def _degraded(hu: Tensor, rng: Generator) -> Tensor:
    if rng.random() < 0.25:
        matrix = thick_slices(len(hu), rng.uniform(1.2, 2.4, 1), rng.random(1), hu.device)[0]
        hu = (matrix @ hu.flatten(1)).view_as(hu)
    around = hu.roll(1, 1) + hu.roll(-1, 1) + hu.roll(1, 2) + hu.roll(-1, 2)
    hu = hu + rng.uniform(-0.03, 0.2) * (4 * hu - around)  # Interpolation has blurred it.
    hu = hu + rng.uniform(0, 25) * torch.randn_like(hu) + rng.normal(0, 12)
    # Drawn tissue must not be told by its density alone.
    return hu.clamp(max=rng.uniform(0, 100)) if rng.random() < 0.2 else hu


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy for both triples. Disease fills few cells, so its cells weigh more, and it also counts by Dice."""
    right, left, mass, opacity, known = labels.unbind(1)
    sides = torch.stack([(1 - right - left).clamp(min=0), right, left], 1)
    disease = torch.stack([(1 - mass - opacity).clamp(min=0), mass, opacity], 1)
    disease_known = (known + mass).clamp(max=1)
    side_errors = F.cross_entropy(logits[:, :3], sides, reduction="none")
    side_loss = (side_errors * known * (1 + 2 * (mass + opacity))).mean()
    log_found = logits[:, 3:].log_softmax(1)
    disease_loss = -((log_found * disease).sum(1) * disease_known).mean()

    found = log_found[:, 1:].exp() * disease_known[:, None]
    truth = disease[:, 1:]
    cells = (2, 3, 4)
    missed = -(log_found[:, 1:] * truth).sum(cells) / (truth.sum(cells) + _FEW_CELLS)
    dice = 2 * (found * truth).sum(cells) / ((found**2 + truth**2).sum(cells) + _FEW_CELLS)
    by_kind = 0.1 * missed - dice
    return 4 * side_loss + 12 * disease_loss + by_kind[:, 0].mean() + 0.6 * by_kind[:, 1].mean()
