"""Outline a marked nodule on the scan's own grid."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pulmonode.models.config import SegmenterConfig
from pulmonode.models.imaging.sampling import Voxels, patches, sample, views
from pulmonode.models.imaging.volume import Bools, Volume, bounding_box
from pulmonode.models.networks.detector import Mark
from pulmonode.models.networks.stage import Stage
from pulmonode.models.networks.unet import STRIDE, UNet

SIZE = 32
_VIEWS = 4
_INSIDE = 0.42  # Interpolation shrinks a ball; at this level the training nodules keep their diameter.
_CORNERS = np.array(np.meshgrid(*[[-0.5, 0.5]] * 3)).reshape(3, -1).T


@dataclass(frozen=True)
class Outline:
    """A mask over a box of the source's voxels."""

    box: tuple[slice, ...]
    mask: Bools


def field_mm(diameter_mm: float) -> float:
    """The side of the cube that the network looks at: it zooms so that nodules fill about the same share."""
    return 12 + 1.6 * diameter_mm


class Segmenter(Stage):
    name = "segmenter"
    config_type = SegmenterConfig

    def __init__(self, config: SegmenterConfig) -> None:
        super().__init__(config)
        self.net = UNet(config.widths, outputs=STRIDE**3)

    def forward(self, hu: Tensor) -> Tensor:
        """Logits at full resolution: each cell of the U-Net answers for its eight voxels."""
        cells: Tensor = self.net(self.window(hu)[:, None])
        voxels = torch.unflatten(cells, 1, (STRIDE,) * 3).permute(0, 4, 1, 5, 2, 6, 3)
        return voxels.reshape(hu.shape)

    @torch.inference_mode()
    def outline(self, fine: Voxels, source: Volume, mark: Mark) -> Outline:
        """The connected piece nearest to the mark. It holds at least one voxel."""
        field = field_mm(mark.diameter_mm)
        center = fine.to_index(mark.center_lps_mm)
        flipped = views(patches([(fine, mark.center_lps_mm)], field, SIZE)[0], range(_VIEWS))
        answers = self(torch.stack([view for view, _ in flipped])).sigmoid()
        chance = torch.stack([answer.flip(axes) for answer, (_, axes) in zip(answers, flipped, strict=True)]).mean(0)

        corners = source.to_index(fine.to_lps(center + _CORNERS * field))
        low = np.clip(np.floor(corners.min(0)).astype(int), 0, np.array(source.hu.shape) - 1)
        high = np.clip(np.ceil(corners.max(0)).astype(int) + 1, low + 1, source.hu.shape)
        middle = (fine.to_index(source.to_lps((low + high - 1) / 2)) - center) * SIZE / field + (SIZE - 1) / 2
        matrix = np.linalg.solve(fine.affine[:3, :3], source.affine[:3, :3]) * SIZE / field
        on_source = sample(chance, middle, matrix, tuple(high - low), outside="zeros").cpu().numpy()

        pieces, _ = ndimage.label(on_source >= min(_INSIDE, 0.7 * on_source.max()), np.ones((3, 3, 3)))
        voxels = np.argwhere(pieces)
        nearest = voxels[np.linalg.norm(source.to_lps(voxels + low) - mark.center_lps_mm, axis=1).argmin()]
        mask = pieces == pieces[tuple(nearest)]
        tight = bounding_box(mask)
        box = tuple(slice(side.start + at, side.stop + at) for side, at in zip(tight, low.tolist(), strict=True))
        return Outline(box, mask[tight])
