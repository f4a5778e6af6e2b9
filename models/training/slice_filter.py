"""Train the slice filter on balanced patches, and set its threshold on the validation nodules."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from pulmonode.models.data.dataset import Dataset
from pulmonode.models.imaging.sampling import cut
from pulmonode.models.networks.slice_filter import CONTEXT, SLICE_STEP, SliceFilter
from pulmonode.models.training.augment import poses, resample
from pulmonode.models.training.blocks import BlockCutter, Sample, added_nodule
from pulmonode.models.training.calibration import can_calibrate
from pulmonode.models.training.locations import Locations, SampleLocation, nodule_locations, pick
from pulmonode.models.training.loop import Run, fit

_SIDE = 40
_PASTED_SHARE = 0.3


def train(run: Run, slice_filter: SliceFilter, training: Dataset, validation: Dataset) -> None:
    locations = Locations(training)
    cutter = BlockCutter(run.device)
    count = slice_filter.config.samples

    def draw(has_nodule: bool, rng: Generator) -> Sample:
        if not has_nodule:
            return Sample(locations.anywhere(rng), recurs=False)
        if locations.has_outlined and rng.random() < _PASTED_SHARE:
            return added_nodule(locations, locations.outlined(rng), rng)
        return Sample(pick(locations.nodules, rng))

    def loss_at(step: int, rng: Generator) -> Tensor:
        has_nodule = np.arange(count) < count // 2
        blocks = cutter.batch([draw(positive, rng) for positive in has_nodule], rng)
        matrices = poses(rng, count)
        shifts = matrices @ (rng.uniform(-1, 1, (count, 3)) * [SLICE_STEP / 2, 12, 12])[..., None]
        shape = (len(CONTEXT), _SIDE, _SIDE)
        logits = slice_filter(resample(blocks.hu, blocks.focus + shifts[..., 0], matrices * [CONTEXT[-1], 1, 1], shape))
        # A random place that happens to lie near a finding teaches nothing.
        gaps = np.linalg.norm(blocks.findings[..., :3] - blocks.focus[:, None], axis=2) - blocks.findings[..., 3] / 2
        counts = has_nodule | (gaps > _SIDE / 2).all(axis=1)
        truth, weights = (torch.from_numpy(flags).to(logits) for flags in (has_nodule, counts))
        return F.binary_cross_entropy_with_logits(logits, truth, weights)

    fit(run, slice_filter.name, slice_filter, slice_filter.config, loss_at)
    # A slice scores at least as high as any patch of it, so a threshold set on patches errs towards keeping.
    logits = [_logit_at(slice_filter, location) for location in nodule_locations(validation)]
    threshold = np.quantile(logits or [-np.inf], 1 - slice_filter.config.keep_share, method="lower") - 1e-3
    if run.start_from and not can_calibrate(validation):  # A few plain nodules would set it far too high.
        threshold = min(threshold, float(slice_filter.threshold))
    slice_filter.threshold.fill_(threshold)


@torch.inference_mode()
def _logit_at(slice_filter: SliceFilter, location: SampleLocation) -> float:
    """The lower logit of the two slices nearest to a nodule's centre: the filter reads one of them."""
    voxels = location.case.voxels
    z, y, x = voxels.to_index(location.lps_mm).astype(int)
    block = cut(voxels.hu, (z + CONTEXT[0], y - _SIDE // 2, x - _SIDE // 2), (2 * CONTEXT[-1] + 2, _SIDE, _SIDE))
    return float(slice_filter(torch.stack([block[first :: CONTEXT[-1]] for first in range(SLICE_STEP)])).min())
