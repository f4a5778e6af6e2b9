"""Tell solid, part-solid and non-solid nodules apart by the densities inside their outline."""

from typing import get_args

import numpy as np
import torch
from torch import Tensor, nn

from pulmonode.models.config import TextureConfig
from pulmonode.models.imaging.measure import NoduleType, equivalent_diameter_mm
from pulmonode.models.imaging.volume import Bools, Volume
from pulmonode.models.networks.stage import Stage

TYPES: tuple[NoduleType, ...] = get_args(NoduleType)
_PERCENTILES = (10, 25, 50, 75, 90, 100)
_LEVELS_HU = (-600, -450, -300, -150)


def type_of_rating(texture: float) -> NoduleType:
    """LIDC's mean texture rating runs from 1 to 5; each type takes a third of that."""
    return TYPES[int(np.digitize(texture, (7 / 3, 11 / 3 + 1e-2)))]


def features(volume: Volume, mask: Bools) -> Tensor:
    """Densities, with the size and slice distance that say how much partial volume thins them."""
    hu = volume.hu[mask].clip(-1000, 200)
    diameter_mm = equivalent_diameter_mm(len(hu) * volume.voxel_mm3)
    step_mm = min(volume.spacing_mm[0], 3.0)
    densities = [*(np.percentile(hu, _PERCENTILES) + 400) / 300, *(2 * (hu > level).mean() - 1 for level in _LEVELS_HU)]
    sizes = [np.log(min(diameter_mm, 30) / 8), step_mm - 1.5, 4 * min(step_mm / diameter_mm, 1) - 1]
    return torch.tensor(densities + sizes, dtype=torch.float32)


class Texture(Stage):
    name = "texture"
    config_type = TextureConfig

    def __init__(self, config: TextureConfig) -> None:
        super().__init__(config)
        inputs = len(_PERCENTILES) + len(_LEVELS_HU) + 3
        self.net = nn.Sequential(nn.Linear(inputs, config.width), nn.Tanh(), nn.Linear(config.width, len(TYPES)))

    def forward(self, rows: Tensor) -> Tensor:
        logits: Tensor = self.net(rows.to(self.device))
        return logits

    @torch.inference_mode()
    def classify(self, volume: Volume, mask: Bools) -> NoduleType:
        return TYPES[int(self(features(volume, mask)).argmax())]
