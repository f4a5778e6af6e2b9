"""Train the detector on mosaics of crops, mining its false marks as it learns."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from pulmonode.models.data.dataset import Dataset
from pulmonode.models.imaging.sampling import as_tensor
from pulmonode.models.imaging.volume import Bools, Floats
from pulmonode.models.networks.detector import Detector
from pulmonode.models.networks.unet import STRIDE
from pulmonode.models.training.augment import poses, resample
from pulmonode.models.training.blocks import BlockCutter, Blocks, Sample, added_nodule
from pulmonode.models.training.drawn_nodules import DrawnNodule
from pulmonode.models.training.locations import Locations, SampleLocation, pick
from pulmonode.models.training.loop import Run, fit
from pulmonode.models.training.mining import false_marks

_CROP = 40
_MAX_SHIFT = 13
_NODULE_SHARE = 0.55
_MINED_SHARE = 0.25
_MINED_PER_SCAN = 80
_MINED_SCANS = 100

Mined = tuple[str, tuple[float, ...]]
"""A scan's name, and a place in it."""


def train(run: Run, detector: Detector, training: Dataset) -> None:
    config = detector.config
    locations = Locations(training)
    cutter = BlockCutter(run.device)
    scans = {scan.name: scan for scan in locations.scans}
    memory: dict[str, Any] = {"hard": []}
    mining_steps = {config.steps * i // (config.mining_rounds + 1) for i in range(config.mining_rounds + 1)}
    if not run.start_from:
        mining_steps.discard(0)

    @cache
    def location_of(name: str, lps_mm: tuple[float, ...]) -> SampleLocation:
        return SampleLocation(scans[name], np.array(lps_mm))

    def draw(rng: Generator) -> Sample:
        kind = rng.random()
        if kind < config.drawn_share:
            return added_nodule(locations, DrawnNodule.random(rng), rng)
        if kind < config.drawn_share + config.paste_share and locations.has_outlined:
            return added_nodule(locations, locations.outlined(rng), rng)
        if kind < _NODULE_SHARE:
            return Sample(pick(locations.nodules, rng))
        if kind < _NODULE_SHARE + _MINED_SHARE and memory["hard"]:
            return Sample(location_of(*pick(memory["hard"], rng)))
        return Sample(locations.anywhere(rng), recurs=False)

    def loss_at(step: int, rng: Generator) -> Tensor:
        if step in mining_steps:
            # Half of the older finds stay, or the network would forget them.
            memory["hard"] = memory["hard"][::2] + _mine(run, detector, locations, rng)
        crops, targets = _crops(cutter.batch([draw(rng) for _ in range(config.samples)], rng), rng)
        with run.autocast():
            out = detector(_mosaics(crops[:, None])[:, 0])
        return _loss(out, _mosaics(targets)).div(config.samples / 2)

    fit(run, detector.name, detector, config, loss_at, memory)


def _mine(run: Run, detector: Detector, locations: Locations, rng: Generator) -> list[Mined]:
    detector.eval()
    hard: list[Mined] = []
    chosen = rng.permutation(len(locations.scans))[:_MINED_SCANS]
    for done, index in enumerate(chosen, 1):
        scan = locations.scans[index]
        with run.autocast():
            marks = false_marks(detector, scan, -3.5, rng)[:_MINED_PER_SCAN]
        for mark in marks:
            repeats = 4 if mark.logit > -1 else 2 if mark.logit > -2 else 1
            hard += [(scan.name, tuple(mark.center_lps_mm.tolist()))] * repeats
        run.progress("mining false marks", done, len(chosen))
    detector.train()
    return hard


def _crops(blocks: Blocks, rng: Generator) -> tuple[Tensor, Tensor]:
    count = len(blocks.hu)
    matrices = poses(rng, count)
    shifts = (matrices @ rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, (count, 3, 1)))[..., 0]
    centers = np.floor(blocks.focus + shifts) + 0.5
    places = (blocks.findings[..., :3] - centers[:, None]) @ np.linalg.inv(matrices).mT
    diameters = blocks.findings[..., 3] / abs(np.linalg.det(matrices))[:, None] ** (1 / 3)
    crops = resample(blocks.hu, centers, matrices, (_CROP, _CROP, _CROP))
    return crops, _targets(places, diameters, blocks.is_learned, crops.device)


def _targets(places: Floats, diameters: Floats, is_learned: Bools, device: torch.device) -> Tensor:
    """Channels: weight as a centre, weight as background, offset (3) and log diameter."""
    is_inside = np.abs(places).max(axis=2) < _CROP / 2 - np.maximum(0.3 * diameters, 2)
    rows = as_tensor(np.dstack([places, diameters, is_learned & is_inside]), device)
    cells = torch.cartesian_prod(*[torch.arange(_CROP // STRIDE, device=device) * STRIDE + (STRIDE - _CROP) / 2] * 3)
    radius = rows[..., 3:4] / 2
    distance = (rows[:, :, None, :3] - cells).norm(dim=3)
    background = (distance >= radius + 1.5).all(dim=1)
    from_core = distance / (0.45 * radius).clamp(min=1.8)
    weights = F.normalize(torch.exp(-2 * from_core**2) * (from_core < 1) * rows[..., 4:], p=1, dim=2)
    center, owner = weights.max(dim=1)
    owners = rows.gather(1, owner[..., None].expand(-1, -1, rows.shape[2]))
    offsets = ((owners[..., :3] - cells) / STRIDE).unbind(2)
    target = torch.stack([center, background.float(), *offsets, owners[..., 3].log()], dim=1)
    return target.view(len(rows), 6, *[_CROP // STRIDE] * 3)


def _mosaics(crops: Tensor) -> Tensor:
    """Cubes of eight crops: a crop's edges then meet anatomy, as in a scan, and not padding."""
    _, channels, side, _, _ = crops.shape
    tiles = crops.view(-1, 2, 2, 2, channels, side, side, side).permute(0, 4, 1, 5, 2, 6, 3, 7)
    return tiles.reshape(-1, channels, 2 * side, 2 * side, 2 * side)


def _loss(out: Tensor, target: Tensor) -> Tensor:
    """Focal loss on the heat map, in which each nodule counts once whatever its size, plus regression."""
    logit = out[:, 0]
    center, background = target[:, 0], target[:, 1]
    score = logit.sigmoid()
    missed = center * (1 - score) * F.softplus(-logit)
    false = background * score**2 * F.softplus(logit)
    errors = F.smooth_l1_loss(out[:, 1:], target[:, 2:], beta=0.1, reduction="none")
    regression = center * (0.15 * errors[:, :3].sum(1) + errors[:, 3])
    return 2 * missed.sum() + false.sum() + regression.sum()
