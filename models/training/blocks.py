"""Batches of cubes around training locations, with their labels. All but the cutting is done on the device."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pulmonode.models.data.dataset import Outlined
from pulmonode.models.data.implants import BLOCK, Implant, paste
from pulmonode.models.imaging.sampling import as_tensor, cut
from pulmonode.models.imaging.volume import Bools, Floats
from pulmonode.models.training import drawn_nodules
from pulmonode.models.training.augment import degrade, slice_thicknesses_mm
from pulmonode.models.training.drawn_nodules import DrawnNodule
from pulmonode.models.training.locations import LEARNED_MM, Locations, SampleLocation

_FINDINGS = 8  # For each block. The first is kept for an added nodule.
_NO_FINDING = (1e4, 1e4, 1e4, 1.0)
_KEPT_BLOCKS = {"cuda": 30_000}
_MIN_DIAMETER_PER_THICKNESS = 1.1  # A smaller nodule cannot be told from a vessel.


@dataclass(frozen=True)
class Sample:
    """A location, and perhaps a nodule to add there. A location that comes again is worth keeping on the device."""

    location: SampleLocation
    added: Outlined | DrawnNodule | None = None
    recurs: bool = True


@dataclass(frozen=True)
class Blocks:
    """Cubes of HU. `findings` has rows of (z, y, x, diameter) in voxels: nodules to learn, or else to ignore.

    Every sample is cut to the size of the public cubes, so none betrays its source.
    """

    hu: Tensor
    focus: Floats
    findings: Floats
    is_learned: Bools
    thickness_mm: Floats
    drawn_outlines: dict[int, Tensor]


@dataclass(frozen=True)
class _Block:
    hu: Tensor
    focus: Floats
    findings: Floats
    is_learned: Bools


def added_nodule(
    locations: Locations, nodule: Outlined | DrawnNodule, rng: Generator, least_clearance: float = 0.3
) -> Sample:
    """A sample with a nodule added to lung. Its centre is at least `least_clearance` radii from the pleura."""
    return Sample(locations.in_lung(rng, least_clearance * nodule.diameter_mm / 2), nodule, recurs=False)


class BlockCutter:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._kept = lru_cache(_KEPT_BLOCKS.get(device.type, 2000))(self._cut)
        self._implant = cache(self._implant_on_device)

    def batch(self, samples: list[Sample], rng: Generator, degraded: bool = True) -> Blocks:
        blocks = [(self._kept if sample.recurs else self._cut)(sample.location) for sample in samples]
        hu = torch.stack([block.hu for block in blocks]).float()
        focus = np.array([block.focus for block in blocks])
        findings = np.array([block.findings for block in blocks])
        is_learned = np.array([block.is_learned for block in blocks])

        pasted = {row: self._implant(s.added) for row, s in enumerate(samples) if isinstance(s.added, Outlined)}
        if pasted:
            rows = list(pasted)
            implants_hu = torch.stack([implant.hu for implant in pasted.values()])
            opacities = torch.stack([implant.opacity for implant in pasted.values()])
            index = as_tensor(rows, self._device).long()
            hu[index] = paste(hu[index], implants_hu, opacities)
            focus[rows] = [implant.center for implant in pasted.values()]
        drawn = {row: s.added for row, s in enumerate(samples) if isinstance(s.added, DrawnNodule)}
        outlines = {}
        if drawn:
            rows = list(drawn)
            index = as_tensor(rows, self._device).long()
            hu[index], masks = drawn_nodules.draw(hu[index], focus[rows], list(drawn.values()), rng)
            outlines = dict(zip(rows, masks, strict=True))
        for row, sample in enumerate(samples):
            if sample.added:
                findings[row, 0] = (*focus[row], sample.added.diameter_mm)
                is_learned[row, 0] = True

        thickness_mm = np.ones(len(samples))
        if degraded:
            thickness_mm = slice_thicknesses_mm(rng, len(samples))
            # The nodule that a sample is about stays visible.
            is_focus = is_learned & (np.linalg.norm(findings[..., :3] - focus[:, None], axis=2) < 2)
            diameter_mm = np.where(is_focus, findings[..., 3], np.inf).min(axis=1)
            thickness_mm = np.clip(diameter_mm / _MIN_DIAMETER_PER_THICKNESS, 1, thickness_mm)
            hu = degrade(hu, thickness_mm, rng)
        return Blocks(hu, focus, findings, is_learned, thickness_mm, outlines)

    def _cut(self, location: SampleLocation) -> _Block:
        voxels = location.case.voxels
        labels = location.case.labels
        center = voxels.to_index(location.lps_mm)
        first = np.round(center - (BLOCK - 1) / 2).astype(int)
        rows = np.vstack([labels.nodules, labels.excluded])
        rows[:, :3] = voxels.to_index(rows[:, :3]) - first
        is_learned = (np.arange(len(rows)) < len(labels.nodules)) & (rows[:, 3] <= LEARNED_MM[1])
        is_learned &= ((rows[:, :3] >= 0) & (rows[:, :3] < BLOCK)).all(axis=1)
        nearest = np.argsort(np.linalg.norm(rows[:, :3] - BLOCK / 2, axis=1) - rows[:, 3] / 2)[: _FINDINGS - 1]
        block = _Block(
            hu=cut(voxels.hu, first, BLOCK).contiguous().to(self._device, non_blocking=True),
            focus=center - first,
            findings=np.tile(_NO_FINDING, (_FINDINGS, 1)),
            is_learned=np.zeros(_FINDINGS, bool),
        )
        block.findings[1 : 1 + len(nearest)] = rows[nearest]
        block.is_learned[1 : 1 + len(nearest)] = is_learned[nearest]
        return block

    def _implant_on_device(self, nodule: Outlined) -> Implant:
        implant = Implant.of(nodule)
        return replace(implant, hu=implant.hu.to(self._device), opacity=implant.opacity.to(self._device))
