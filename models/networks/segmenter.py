"""Outline a marked nodule on the scan's own grid."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pulmonode.models.config import SegmenterConfig
from pulmonode.models.imaging.measure import Outline
from pulmonode.models.imaging.morphology import dilate
from pulmonode.models.imaging.sampling import Voxels, patches, sample, views
from pulmonode.models.imaging.volume import Bools, Floats, Volume
from pulmonode.models.networks.detector import Mark
from pulmonode.models.networks.stage import Stage
from pulmonode.models.networks.unet import STRIDE, UNet

SIZE = 32
_VIEWS = 4
_INSIDE = 0.5
_FAINTEST = 0.2
_CORNERS = np.array(np.meshgrid(*[[-0.5, 0.5]] * 3)).reshape(3, -1).T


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

        # Thick slices would make a threshold's volume depend on where they fall. So it is taken on the zoomed cube.
        volume_mm3 = _middle_piece_voxels(chance.cpu().numpy()) * (field / SIZE) ** 3
        piece = _nearest_piece(on_source >= _FAINTEST * on_source.max(), source.to_index(mark.center_lps_mm) - low)
        ranked = np.sort(on_source[piece])[::-1]
        least = ranked[np.clip(round(volume_mm3 / source.voxel_mm3), 1, len(ranked)) - 1]
        mask = _nearest_piece(piece & (on_source >= least), source.to_index(mark.center_lps_mm) - low)
        return Outline.around(mask, low)


def _middle_piece_voxels(chance: Floats) -> float:
    """The volume of the piece at the cube's middle. Voxels at its edge count in part."""
    level = min(_INSIDE, 0.7 * float(chance.max()))
    piece = _nearest_piece(chance >= level, np.full(3, (SIZE - 1) / 2))
    return float(np.clip(0.5 + (chance[dilate(piece, 1)] - level) / (1.6 * level), 0, 1).sum())


def _nearest_piece(mask: Bools, index: Floats) -> Bools:
    pieces, count = ndimage.label(mask, np.ones((3, 3, 3)))
    if count == 1:
        return mask
    voxels = np.argwhere(pieces)
    return np.asarray(pieces == pieces[tuple(voxels[np.linalg.norm(voxels - index, axis=1).argmin()])])
