"""The anatomy network: each lung as it would be without disease, and the masses and opacities in it."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional as F

from pulmonode.models.config import AnatomyConfig
from pulmonode.models.imaging.lungs import SIDES, TISSUE_HU, Chest, Disease
from pulmonode.models.imaging.morphology import erode
from pulmonode.models.imaging.sampling import AIR_HU, Voxels, to_1mm, to_coarse
from pulmonode.models.imaging.volume import Volume, bounding_box
from pulmonode.models.networks.stage import SHIPPED, Stage
from pulmonode.models.networks.unet import conv_block

_MARGIN_VOXELS = 2
_MIN_SHARE_OF_LUNG = 0.1


class Anatomy(Stage):
    """A U-Net on the 3 mm grid. It answers at 6 mm with two triples of logits.

    The first is outside, right lung and left lung. The second is clear, mass and opacity.
    """

    name = "anatomy"
    config_type = AnatomyConfig

    def __init__(self, config: AnatomyConfig) -> None:
        super().__init__(config)
        steps = list(pairwise(config.widths))
        self.stem = conv_block(1, config.widths[0], 4, 2)
        self.downs = nn.ModuleList(nn.Sequential(conv_block(a, b, 4, 2), conv_block(b, b)) for a, b in steps)
        self.bottom = conv_block(config.widths[-1], config.widths[-1])
        self.lifts = nn.ModuleList(nn.Conv3d(b, a, 1) for a, b in reversed(steps))
        self.ups = nn.ModuleList(conv_block(a, a) for a, _ in reversed(steps))
        self.head = nn.Conv3d(config.widths[0], 6, 1)

    @classmethod
    def source(cls, folder: Path) -> Path:
        """A model of format 1 or 2 has no anatomy network, and gets the shipped one."""
        return cls.path(folder if cls.path(folder).exists() else SHIPPED)

    def initialise(self) -> None:
        assert self.head.bias is not None
        self.head.bias.data = torch.tensor([0.0, -2, -2, 0, -4, -4])

    def forward(self, hu: Tensor) -> Tensor:
        x = self.stem(self.window(hu)[:, None])
        skips = []
        for down in self.downs:
            skips.append(x)
            x = down(x)
        x = self.bottom(x)
        for lift, up in zip(self.lifts, self.ups, strict=True):
            x = up(F.interpolate(lift(x), scale_factor=2) + skips.pop())
        logits: Tensor = self.head(x)
        return logits.float()

    def prepare(self, source: Volume) -> Chest:
        return self.chest_of(to_1mm(source, self.device))

    @torch.inference_mode()
    def chest_of(self, fine: Voxels) -> Chest:
        coarse = to_coarse(fine)
        sides = np.zeros(coarse.hu.shape, np.uint8)
        disease = Disease(np.zeros(sides.shape, np.float32), np.zeros(sides.shape, np.float32))
        body = erode(coarse.volume().hu > TISSUE_HU, (0, 2, 2))
        if body.any():
            _, *plane = bounding_box(body)
            box = (slice(None), *(_widened(side, 2 + _MARGIN_VOXELS) for side in plane))
            right, left, mass, opacity = self._probabilities(coarse.hu[box])
            sides[box] = _without_specks(((right + left > 0.5) * (1 + (left > right))).byte().cpu().numpy())
            disease.mass[box] = mass.cpu().numpy()
            disease.opacity[box] = opacity.cpu().numpy()
        return Chest(fine, coarse, sides, disease)

    def _probabilities(self, hu: Tensor) -> Tensor:
        """Right lung, left lung, mass and opacity on the grid of `hu`. Beyond the scan is air, as in training."""
        multiple = 2 ** len(self.config.widths) if self.device.type == "cpu" else 64
        spare = [2 * _MARGIN_VOXELS + -(side + 2 * _MARGIN_VOXELS) % multiple for side in hu.shape]
        padding = [voxels for both in reversed(spare) for voxels in (both // 2, both - both // 2)]
        logits = self(F.pad(hu, padding, value=AIR_HU)[None])
        cells = logits.unflatten(1, (2, 3)).softmax(2)[:, :, 1:].flatten(1, 2)
        voxels = F.interpolate(cells.contiguous(), scale_factor=2, mode="trilinear")[0]
        return voxels[:, *(slice(both // 2, both // 2 + side) for both, side in zip(spare, hu.shape, strict=True))]


def _widened(side: slice, voxels: int) -> slice:
    return slice(max(side.start - voxels, 0), side.stop + voxels)


def _without_specks(sides: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Keep the parts of each lung that are not far smaller than its largest."""
    for side in SIDES:
        parts, count = ndimage.label(sides == side)
        if count > 1:
            voxels = np.bincount(parts.ravel())
            is_speck = voxels < _MIN_SHARE_OF_LUNG * voxels[1:].max()
            is_speck[0] = False
            sides[is_speck[parts]] = 0
    return sides
