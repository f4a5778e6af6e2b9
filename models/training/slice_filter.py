"""Train the slice filter on balanced patches, and set its threshold on the validation nodules."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from pulmonode.models.data.dataset import Dataset
from pulmonode.models.imaging.sampling import cut, sample
from pulmonode.models.networks.slice_filter import CONTEXT, SLICE_STEP, SliceFilter
from pulmonode.models.training.augment import pose
from pulmonode.models.training.locations import Block, SampleLocation, Sites, nodule_sites, pick
from pulmonode.models.training.loop import Run, fit

_SIDE = 40
_PAIRS = 24
_TRIES = 5


def train(run: Run, slice_filter: SliceFilter, training: Dataset, validation: Dataset) -> None:
    sites = Sites(training)

    def negative(rng: Generator) -> Tensor:
        for _ in range(_TRIES):
            block = sites.anywhere(rng).block(rng)
            known = np.vstack([block.nodules, block.ignored])
            if (np.linalg.norm(known[:, :3] - block.focus, axis=1) > _SIDE / 2 + known[:, 3] / 2).all():
                break
        return _patch(block, rng)

    def loss_at(step: int, rng: Generator) -> Tensor:
        patches = [_patch(pick(sites.nodules, rng).block(rng), rng) for _ in range(_PAIRS)]
        patches += [negative(rng) for _ in range(_PAIRS)]
        logits = slice_filter(torch.stack(patches))
        return F.binary_cross_entropy_with_logits(logits, (torch.arange(2 * _PAIRS) < _PAIRS).to(logits))

    fit(run, slice_filter.name, slice_filter, slice_filter.config, loss_at)
    # A slice scores at least as high as any patch of it, so a threshold set on patches errs towards keeping.
    logits = [_own_logit(slice_filter, site) for site in nodule_sites(validation)]
    slice_filter.threshold.fill_(np.quantile(logits, 1 - slice_filter.config.keep_share, method="lower") - 1e-3)


def _patch(block: Block, rng: Generator) -> Tensor:
    matrix = pose(rng)
    center = block.focus + matrix @ (rng.uniform(-1, 1, 3) * [SLICE_STEP / 2, 12, 12])
    return sample(block.hu, center, matrix * [CONTEXT[-1], 1, 1], (len(CONTEXT), _SIDE, _SIDE))


@torch.inference_mode()
def _own_logit(slice_filter: SliceFilter, site: SampleLocation) -> float:
    """The lower logit of the two slices nearest to a nodule's centre: the filter reads one of them."""
    z, y, x = site.volume.to_index(site.lps_mm).astype(int)
    block = cut(site.volume.hu, (z + CONTEXT[0], y - _SIDE // 2, x - _SIDE // 2), (2 * CONTEXT[-1] + 2, _SIDE, _SIDE))
    return float(slice_filter(torch.stack([block[first :: CONTEXT[-1]] for first in range(SLICE_STEP)])).min())
