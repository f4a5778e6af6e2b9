"""The type classifier of model formats 1 and 2, which judges by the densities inside the outline."""

import numpy as np
import torch
from torch import Tensor, nn

from pulmonode.models.config import TextureConfig
from pulmonode.models.imaging.measure import TYPES, Appearance, equivalent_diameter_mm
from pulmonode.models.imaging.sampling import Voxels
from pulmonode.models.imaging.volume import Bools, Volume
from pulmonode.models.networks.stage import Stage

_PERCENTILES = (10, 25, 50, 75, 90, 100)
_LEVELS_HU = (-600, -450, -300, -150)


class DensityTexture(Stage):
    name = "texture"
    config_type = TextureConfig

    def __init__(self, config: TextureConfig) -> None:
        super().__init__(config)
        inputs = len(_PERCENTILES) + len(_LEVELS_HU) + 3
        width = config.width
        self.net = nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, len(TYPES)))

    @torch.inference_mode()
    def judge(self, fine: Voxels, volume: Volume, mask: Bools) -> Appearance:
        logits = self.net(_features(volume, mask).to(self.device))
        return Appearance(TYPES[int(logits.argmax())])


def _features(volume: Volume, mask: Bools) -> Tensor:
    """Densities, with the size and slice distance that say how much partial volume thins them."""
    hu = volume.hu[mask].clip(-1000, 200)
    diameter_mm = equivalent_diameter_mm(len(hu) * volume.voxel_mm3)
    step_mm = min(volume.spacing_mm[0], 3.0)
    densities = [*(np.percentile(hu, _PERCENTILES) + 400) / 300, *(2 * (hu > level).mean() - 1 for level in _LEVELS_HU)]
    sizes = [np.log(min(diameter_mm, 30) / 8), step_mm - 1.5, 4 * min(step_mm / diameter_mm, 1) - 1]
    return torch.tensor(densities + sizes, dtype=torch.float32)
