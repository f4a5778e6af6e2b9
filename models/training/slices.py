"""Train the papers' 2D networks, which learn from whole slices."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from pulmonode.models.data.dataset import Case, Dataset
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks.slice_filter import lung_slices
from pulmonode.models.training.locations import pick
from pulmonode.models.training.loop import Run, fit

if TYPE_CHECKING:
    from pulmonode.models.networks.paper.alexnet import AlexNetFilter
    from pulmonode.models.networks.paper.faster_rcnn import SliceDetector

Slice = tuple[Tensor, Floats]
"""HU, and rows of (row, column, diameter)."""

_CLEAR_MM = 3
_NEGATIVE_SHARE = 0.25


def positives(dataset: Dataset) -> list[Slice]:
    """The slice through each nodule's centre, with every nodule that it cuts."""
    found = []
    for case in dataset.slices + dataset.scans:
        rows = np.column_stack([case.volume.to_index(case.labels.nodules[:, :3]), case.labels.nodules[:, 3]])
        for slice_index in np.unique(rows[:, 0].round().clip(0, len(case.volume.hu) - 1)).astype(int):
            cut = rows[abs(rows[:, 0] - slice_index) < np.maximum(rows[:, 3] / 2 - 0.5, 0.6)]
            found.append((case.voxels.hu[slice_index], cut[:, 1:]))
    return found


def negatives(scans: Sequence[Case], lungs_only: bool = True) -> list[Tensor]:
    """The slices that are clear of every labelled finding."""
    found = []
    for scan in scans:
        known = np.vstack([scan.labels.nodules, scan.labels.excluded])
        slice_indices = (
            lung_slices(scan.chest, 1) if lungs_only and scan.chest.has_lungs else np.arange(len(scan.volume.hu))
        )
        clear = abs(slice_indices[:, None] - scan.volume.to_index(known[:, :3])[:, 0]) > known[:, 3] / 2 + _CLEAR_MM
        found += [scan.voxels.hu[slice_index] for slice_index in slice_indices[clear.all(axis=1)]]
    return found


def train_filter(run: Run, net: "AlexNetFilter", with_nodule: list[Slice], without: list[Tensor]) -> None:
    """On a fixed set with the configured negatives for each positive. If there are too few, they repeat."""
    _need(with_nodule, without)
    order = np.random.default_rng(run.seed).permutation(len(without))
    chosen = np.resize(order, round(net.config.negatives_a_positive * len(with_nodule)))
    slices = [hu for hu, _ in with_nodule] + [without[index] for index in chosen]

    def loss_at(step: int, rng: Generator) -> Tensor:
        batch = rng.integers(len(slices), size=net.config.batch)
        images = net.resized(slices[index] for index in batch)
        with run.autocast():
            logits = net(images)
        return F.binary_cross_entropy_with_logits(logits, torch.from_numpy(batch < len(with_nodule)).to(logits))

    fit(run, net.name, net, net.config, loss_at)


def train_detector(run: Run, net: "SliceDetector", with_nodule: list[Slice], without: list[Tensor]) -> None:
    _need(with_nodule, without)

    def draw(rng: Generator) -> Slice:
        hu, nodules = (
            (pick(without, rng), np.empty((0, 3))) if rng.random() < _NEGATIVE_SHARE else pick(with_nodule, rng)
        )
        if rng.random() < 0.5:
            return hu, nodules
        return hu.flip(1), nodules * (1, -1, 1) + (0, hu.shape[1] - 1, 0)

    def loss_at(step: int, rng: Generator) -> Tensor:
        with run.autocast():
            return net.loss([draw(rng) for _ in range(net.config.batch)])

    fit(run, net.name, net, net.config, loss_at)


def _need(with_nodule: list[Slice], without: list[Tensor]) -> None:
    if not with_nodule or not without:
        raise DataError("the paper preset needs whole slices with and without nodules: add scans, or `prepare slices`")
