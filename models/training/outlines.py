"""Train the segmenter and the type classifier on the readers' consensus."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from pulmonode.models.data.dataset import Case, Dataset, Outlined
from pulmonode.models.imaging.sampling import as_tensor, sample
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.segmenter import SIZE, Segmenter, field_mm
from pulmonode.models.networks.texture import TYPES, Texture, features, type_of_rating
from pulmonode.models.training.augment import pose
from pulmonode.models.training.locations import SampleLocation, pick
from pulmonode.models.training.loop import Run, fit

_BATCH = 16


def train_segmenter(run: Run, segmenter: Segmenter, training: Dataset) -> None:
    nodules = training.outlined_in_context()

    def loss_at(step: int, rng: Generator) -> Tensor:
        images, masks = zip(*(_pair(*pick(nodules, rng), rng) for _ in range(_BATCH)), strict=True)
        with run.autocast():
            logits = segmenter(torch.stack(images))
        truth, chance = torch.stack(masks).to(logits), logits.sigmoid()
        # With squares below the line, the best answer to a partly filled voxel is its share.
        dice: Tensor = 2 * (chance * truth).sum((1, 2, 3)) / (chance**2 + truth**2).sum((1, 2, 3))
        return 5 * F.binary_cross_entropy_with_logits(logits, truth) - dice.mean() + 1

    fit(run, segmenter.name, segmenter, segmenter.config, loss_at)


def train_texture(run: Run, texture: Texture, training: Dataset) -> None:
    rows = torch.stack([features(nodule.volume, nodule.mask) for nodule in training.outlined])
    types = torch.tensor([TYPES.index(type_of_rating(nodule.texture)) for nodule in training.outlined])
    # A mean of more readers is a surer label; then each type gets an equal share of the weight.
    weights = torch.tensor([float(nodule.readers) for nodule in training.outlined])
    weights /= torch.bincount(types, weights)[types] * len(TYPES)

    def loss_at(step: int, rng: Generator) -> Tensor:
        logits = texture(rows + 0.1 * torch.randn_like(rows))
        return (F.cross_entropy(logits, types.to(run.device), reduction="none") * weights.to(run.device)).sum()

    fit(run, texture.name, texture, texture.config, loss_at)


def _pair(case: Case, nodule: Floats, outlined: Outlined, rng: Generator) -> tuple[Tensor, Tensor]:
    """A patch around a mark that is off in place and size as the detector's are, and its outline."""
    block = SampleLocation(case, nodule[:3]).block(rng)
    matrix = pose(rng, max_zoom=1.1) * field_mm(nodule[3] * np.exp(rng.normal(0, 0.15))) / SIZE
    shift = rng.normal(0, 0.4 + 0.04 * nodule[3], 3)
    to_lps = case.volume.affine[:3, :3]
    mask = sample(
        as_tensor(outlined.mask),
        outlined.volume.to_index(nodule[:3] + to_lps @ shift),
        np.linalg.solve(outlined.volume.affine[:3, :3], to_lps @ matrix),
        (SIZE,) * 3,
        outside="zeros",
    )
    return sample(block.hu, block.focus + shift, matrix, (SIZE,) * 3), mask
