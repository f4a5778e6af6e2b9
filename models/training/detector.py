"""Train the detector on mosaics of crops, mining its false marks as it learns."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from pulmonode.models.data.dataset import Dataset
from pulmonode.models.imaging.sampling import sample
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.detector import Detector
from pulmonode.models.networks.unet import STRIDE
from pulmonode.models.training.augment import pose
from pulmonode.models.training.locations import Block, SampleLocation, Sites, false_marks, pick
from pulmonode.models.training.loop import Run, fit

_CROP = 40
_CROPS = 16  # Two mosaics of eight: a crop's edges then meet anatomy, as in a scan, and not padding.
_MAX_SHIFT = 13
_MINED_A_SCAN = 80
_MINED_SCANS = 100
_CELLS = torch.cartesian_prod(*[torch.arange(_CROP // STRIDE) * STRIDE + (STRIDE - _CROP) / 2] * 3)


def train(run: Run, detector: Detector, training: Dataset) -> None:
    config, sites = detector.config, Sites(training)
    memory: dict[str, Any] = {"hard": []}
    mining_steps = {config.steps * i // (config.mining_rounds + 1) for i in range(config.mining_rounds + 1)}
    if not run.start_from:
        mining_steps.discard(0)
    scans = {scan.name: scan for scan in sites.scans}

    def draw(rng: Generator) -> Block:
        kind = rng.random()
        if kind < config.paste_share and sites.implants:
            return sites.anywhere(rng, aerated=True).block(rng, pick(sites.implants, rng))
        if kind < 0.5:
            return pick(sites.masses if sites.masses and rng.random() < 0.05 else sites.nodules, rng).block(rng)
        if kind < 0.8 and memory["hard"]:
            name, lps_mm, coarse = pick(memory["hard"], rng)
            return SampleLocation(scans[name], np.array(lps_mm), coarse).block(rng)
        return sites.anywhere(rng, coarse=rng.random() < 0.15).block(rng)

    def loss_at(step: int, rng: Generator) -> Tensor:
        if step in mining_steps:
            # Half of the older finds stay, or the network would forget them.
            memory["hard"] = memory["hard"][::2] + _mine(run, detector, sites, rng)
        crops, targets = zip(*(_crop(draw(rng), rng) for _ in range(_CROPS)), strict=True)
        with run.autocast():
            out = detector(_mosaic(torch.stack(crops)[:, None])[:, 0])
        return _loss(out, _mosaic(torch.stack(targets)).to(run.device))

    fit(run, detector.name, detector, config, loss_at, memory)


def _mine(run: Run, detector: Detector, sites: Sites, rng: Generator) -> list[tuple[str, list[float], bool]]:
    detector.eval()
    hard = []
    chosen = rng.permutation(len(sites.scans))[:_MINED_SCANS]
    for done, index in enumerate(chosen, 1):
        with run.autocast():
            marks = false_marks(detector, sites.scans[index], min_logit=-3.5)[:_MINED_A_SCAN]
        for mark in marks:
            repeats = 1 + (mark.logit > -2) + 2 * (mark.logit > -1)
            hard += [(sites.scans[index].name, mark.center_lps_mm.tolist(), mark.mass)] * repeats
        run.progress("mining false marks", done, len(chosen))
    detector.train()
    return hard


def _crop(block: Block, rng: Generator) -> tuple[Tensor, Tensor]:
    matrix = pose(rng)
    center = np.floor(block.focus + matrix @ rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, 3)) + 0.5
    inverse, zoom = np.linalg.inv(matrix), abs(np.linalg.det(matrix)) ** (1 / 3)
    nodules, ignored = (
        np.column_stack([(rows[:, :3] - center) @ inverse.T, rows[:, 3] / zoom])
        for rows in (block.nodules, block.ignored)
    )
    return sample(block.hu, center, matrix, (_CROP,) * 3), _targets(nodules, ignored)


def _targets(nodules: Floats, ignored: Floats) -> Tensor:
    """Channels: weight as a centre, weight as background, offset (3) and log diameter."""
    target = torch.zeros(len(_CELLS), 6)
    target[:, 1] = 1
    for i, row in enumerate(np.vstack([nodules, ignored])):
        radius, outermost = row[3] / 2, np.abs(row[:3]).max()
        if outermost > _CROP / 2 + radius + 2:
            continue
        offset = torch.tensor(row[:3], dtype=torch.float32) - _CELLS
        distance = offset.norm(dim=1)
        target[distance < radius + 1.5, 1] = 0
        if i < len(nodules) and outermost < _CROP / 2 - max(0.6 * radius, 2):
            core_radius = max(0.45 * radius, 1.8)
            core = distance < core_radius
            weight = torch.exp(-((distance[core] / core_radius) ** 2) * 2)
            target[core, 0] = weight / weight.sum()
            target[core, 2:5] = offset[core] / STRIDE
            target[core, 5] = float(np.log(row[3]))
    return target.T.reshape(6, *[_CROP // STRIDE] * 3)


def _mosaic(crops: Tensor) -> Tensor:
    _, channels, side, _, _ = crops.shape
    tiles = crops.view(-1, 2, 2, 2, channels, side, side, side).permute(0, 4, 1, 5, 2, 6, 3, 7)
    return tiles.reshape(-1, channels, 2 * side, 2 * side, 2 * side)


def _loss(out: Tensor, target: Tensor) -> Tensor:
    """Focal loss on the heat map, in which each nodule counts once whatever its size, plus regression."""
    logit, center, background = out[:, 0], target[:, 0], target[:, 1]
    score = logit.sigmoid()
    missed = center * (1 - score) * F.softplus(-logit)
    false = background * score**2 * F.softplus(logit)
    errors = F.smooth_l1_loss(out[:, 1:], target[:, 2:], beta=0.1, reduction="none")
    regression = center * (0.15 * errors[:, :3].sum(1) + errors[:, 3])
    return (2 * missed.sum() + false.sum() + regression.sum()) / (_CROPS / 2)
