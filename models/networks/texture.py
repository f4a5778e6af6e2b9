"""Judge a nodule's type, spiculation and calcification from its voxels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pulmonode.models.config import TextureConfig
from pulmonode.models.imaging.measure import Appearance, NoduleType, equivalent_diameter_mm
from pulmonode.models.imaging.sampling import Voxels, patches, views
from pulmonode.models.imaging.volume import Bools, Volume
from pulmonode.models.networks.segmenter import SIZE, field_mm
from pulmonode.models.networks.stage import Stage
from pulmonode.models.networks.unet import conv_block

SPICULATED_RATING = 2.9  # The readers' mean, from 1 for none to 5 for marked.
_CALCIUM_WINDOW_HU = (100, 900)
_VIEWS = 4
# Subsolid nodules are rare, and so are called from less than even odds. Thick slices blur solid ones, and ask for more.
_SLICE_STEPS_MM = (1, 3)
_SUBSOLID_FROM = (0.28, 0.42)
_SPICULATED = 0.35


@dataclass(frozen=True)
class TextureLogits:
    """Types in the order of TYPES, and calcification as none, a benign pattern and another pattern."""

    type: Tensor
    spiculated: Tensor
    calcification: Tensor


class Texture(Stage):
    """A CNN on the segmenter's zoomed cube. It sees the vessels around the nodule, and so how blurred the scan is."""

    name = "texture"
    config_type = TextureConfig

    def __init__(self, config: TextureConfig) -> None:
        super().__init__(config)
        width = config.width
        self.features = nn.Sequential(
            conv_block(3, width, 4, 2),
            conv_block(width, width),
            conv_block(width, 2 * width, 4, 2),
            conv_block(2 * width, 2 * width),
            conv_block(2 * width, 3 * width, 4, 2),
        )
        self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(6 * width, 7))

    def forward(self, hu: Tensor, fields_mm: Tensor) -> TextureLogits:
        low, high = _CALCIUM_WINDOW_HU
        calcium = ((hu - low) / (high - low)).clamp(0, 1).mul(3)
        zoom = (fields_mm / SIZE).log().to(hu)[:, None, None, None].expand_as(hu)
        channels = torch.stack([self.window(hu), calcium, zoom], 1)
        cells = self.features(channels.contiguous(memory_format=torch.channels_last_3d))
        middle = cells[:, :, 1:-1, 1:-1, 1:-1]
        logits = self.head(torch.cat([middle.mean((2, 3, 4)), cells.mean((2, 3, 4))], 1)).float()
        return TextureLogits(logits[:, :3], logits[:, 3], logits[:, 4:])

    @torch.inference_mode()
    def judge(self, fine: Voxels, volume: Volume, mask: Bools) -> Appearance:
        """The appearance of the nodule that `mask` outlines in `volume`."""
        field = field_mm(equivalent_diameter_mm(mask.sum() * volume.voxel_mm3))
        cube = patches([(fine, volume.to_lps(np.argwhere(mask).mean(axis=0)))], field, SIZE).to(self.device)
        logits = self(torch.cat([view for view, _ in views(cube, range(_VIEWS))]), cube.new_full([_VIEWS], field))
        non_solid, part_solid, _ = logits.type.softmax(1).mean(0).tolist()
        nodule_type: NoduleType = "solid"
        if non_solid + part_solid > np.interp(volume.spacing_mm[0], _SLICE_STEPS_MM, _SUBSOLID_FROM):
            nodule_type = "non-solid" if non_solid > part_solid else "part-solid"
        return Appearance(
            type=nodule_type,
            spiculated=bool(logits.spiculated.sigmoid().mean() > _SPICULATED),
            benign_pattern=bool(logits.calcification.softmax(1).mean(0)[1] > 0.5),
        )
