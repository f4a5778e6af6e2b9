"""Places in the training volumes to draw samples from, with the labels around them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from pulmonode.models.data.dataset import Case, Dataset, Outlined
from pulmonode.models.errors import DataError
from pulmonode.models.evaluation.froc import on_any
from pulmonode.models.imaging.measure import equivalent_diameter_mm
from pulmonode.models.imaging.sampling import COARSE_MM, Voxels, as_tensor, cut, to_1mm
from pulmonode.models.imaging.volume import Floats, Volume
from pulmonode.models.networks.detector import Detector, Mark, best_first, suppress
from pulmonode.models.training.augment import BLOCK, degrade

T = TypeVar("T")

_LEARNED_VOXELS = {False: (0.0, 42.0), True: (7.0, 42.0)}  # Diameters that each grid is to find.


@dataclass(frozen=True)
class Block:
    """A cube of HU, with rows of (z, y, x, diameter) in its own voxels."""

    hu: Tensor
    focus: Floats
    nodules: Floats
    ignored: Floats


@dataclass(frozen=True)
class SampleLocation:
    case: Case
    lps_mm: Floats
    coarse: bool = False

    @property
    def volume(self) -> Voxels:
        return self.case.chest.coarse if self.coarse else self.case.voxels

    def block(self, rng: Generator, implant: "PastedNodule | None" = None, degraded: bool = True) -> Block:
        center = self.volume.to_index(self.lps_mm)
        first = np.round(center - (BLOCK - 1) / 2).astype(int)
        hu = cut(self.volume.hu, first, BLOCK).float()
        voxel_mm = COARSE_MM if self.coarse else 1
        nodules, ignored = (
            np.column_stack([self.volume.to_index(rows[:, :3]) - first, rows[:, 3] / voxel_mm])
            for rows in (self.case.labels.nodules, self.case.labels.excluded)
        )
        low, high = _LEARNED_VOXELS[self.coarse]
        learned = (nodules[:, 3] >= low) & (nodules[:, 3] <= high)
        learned &= ((nodules[:, :3] >= 0) & (nodules[:, :3] < BLOCK)).all(axis=1)
        block = Block(hu, center - first, nodules[learned], np.vstack([ignored, nodules[~learned]]))
        if implant:
            block = implant.into(block)
        return replace(block, hu=degrade(block.hu, rng)) if degraded else block


@dataclass(frozen=True)
class PastedNodule:
    """An outlined nodule, to be set into other surroundings."""

    source: Outlined

    @cached_property
    def _parts(self) -> tuple[Tensor, Tensor, Floats]:
        volume, pad = self.source.volume, ((1, 1), (0, 0), (0, 0))
        hu = np.pad(volume.hu, pad, constant_values=int(np.percentile(volume.hu, 15)))
        mask = to_1mm(Volume(np.pad(self.source.mask, pad).astype(np.int16) * 1000, volume.affine)).hu.numpy() / 1000
        alpha = np.clip(3 * ndimage.gaussian_filter(mask, 1.0), 0, 1)
        diameter_mm = equivalent_diameter_mm(self.source.mask.sum() * volume.voxel_mm3)
        nodule = np.array([*ndimage.center_of_mass(mask), diameter_mm])
        first = np.round(nodule[:3] - (BLOCK - 1) / 2).astype(int)
        nodule[:3] -= first
        hu_block, alpha_block = (
            cut(as_tensor(np.pad(array, BLOCK // 2)), first + BLOCK // 2, BLOCK)
            for array in (to_1mm(Volume(hu, volume.affine)).hu.numpy(), alpha)
        )
        return hu_block.half(), alpha_block.half(), nodule

    def into(self, block: Block) -> Block:
        hu, alpha, nodule = self._parts
        mixed = block.hu.lerp(torch.maximum(block.hu, hu.float()), alpha.float())
        return Block(mixed, nodule[:3], np.vstack([block.nodules, nodule]), block.ignored)


class Sites:
    """The nodules of a training set, and random places in its lungs."""

    def __init__(self, dataset: Dataset) -> None:
        self.scans, self.cubes = [scan for scan in dataset.scans if scan.chest.has_lungs], dataset.cubes
        self.nodules = nodule_sites(dataset)
        self.masses = [
            SampleLocation(scan, row[:3], coarse=True)
            for scan in self.scans
            for row in scan.labels.nodules
            if row[3] >= _LEARNED_VOXELS[True][0] * COARSE_MM
        ]
        self.implants = [PastedNodule(nodule) for nodule in dataset.outlined if nodule.readers >= 3]
        if not self.scans or not self.nodules:
            raise DataError("training needs at least one whole chest scan and one nodule outside the validation fold")

    def anywhere(self, rng: Generator, coarse: bool = False, aerated: bool = False) -> SampleLocation:
        """A random place in the search region, or with `aerated` in the lung itself."""
        scan = pick(self.scans, rng)
        mask = scan.chest.lungs if aerated else scan.chest.region
        while not mask[tuple(index := rng.integers(mask.shape))]:
            pass
        return SampleLocation(scan, scan.chest.coarse.to_lps(index + rng.uniform(-0.5, 0.5, 3)), coarse)


def nodule_sites(dataset: Dataset, sizes_mm: tuple[float, float] = _LEARNED_VOXELS[False]) -> list[SampleLocation]:
    """By default, every nodule that the 1 mm grid is to find."""
    in_scans = [(scan, row) for scan in dataset.scans for row in scan.labels.nodules]
    nodules = [(cube, cube.own_nodule) for cube in dataset.cubes] + in_scans
    return [SampleLocation(case, row[:3]) for case, row in nodules if sizes_mm[0] <= row[3] <= sizes_mm[1]]


def pick(items: list[T], rng: Generator) -> T:
    return items[rng.integers(len(items))]


def proposals(detector: Detector, case: Case, min_logit: float) -> list[Mark]:
    """What the detector marks in a whole case, without the slice filter."""
    if case.kind == "scan":
        return detector.find(case.chest, [range(len(case.volume.hu))], min_logit)
    return suppress(detector.read(case.voxels, tuple(slice(6, n - 6) for n in case.volume.hu.shape), min_logit))


def false_marks(detector: Detector, case: Case, min_logit: float) -> list[Mark]:
    """The detector's marks that are clear of every labelled finding, best first."""
    known = np.vstack([case.labels.nodules, case.labels.excluded])
    known[:, 3] = 1.2 * known[:, 3] + 3
    marks = proposals(detector, case, min_logit)
    centers = np.array([mark.center_lps_mm for mark in marks]).reshape(-1, 3)
    clear = ~on_any(centers, known)
    return best_first(mark for mark, keep in zip(marks, clear, strict=True) if keep)
