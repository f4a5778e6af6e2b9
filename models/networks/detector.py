"""The proposal network: a centre heat map with an offset and a diameter for each cell."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from torch import Tensor

from pulmonode.models.config import DetectorConfig
from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.morphology import spread
from pulmonode.models.imaging.sampling import Voxels, cut, views
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.networks import int8
from pulmonode.models.networks.stage import Stage
from pulmonode.models.networks.tiling import tiles
from pulmonode.models.networks.unet import ALIGNMENT, STRIDE, UNet

MIN_LOGIT = -5.0
SAME_LESION_MM = 4.0
_HALO = 5
_CLOSE_UP = 40
_VIEWS = 4
_MAX_PEAKS = 300


@dataclass(frozen=True)
class Mark:
    """A possible nodule."""

    center_lps_mm: Floats
    diameter_mm: float
    logit: float


class Detector(Stage):
    """Channels: the logit, the offset to the centre (z, y, x) in cells, and the log diameter in voxels."""

    name = "detector"
    config_type = DetectorConfig

    def __init__(self, config: DetectorConfig) -> None:
        super().__init__(config)
        self.net = self.network()

    def network(self) -> Any:
        net = UNet(self.config.widths, outputs=5)
        assert net.head.bias is not None
        net.head.bias.data = torch.tensor([-5.0, 0, 0, 0, 2.0])
        return net

    def forward(self, hu: Tensor) -> Tensor:
        out: Tensor = self.net(self.window(hu)[:, None])
        return out

    def read_probe(self) -> None:
        self(int8.probe())

    def to_int8(self, ranges: int8.Ranges) -> None:
        int8.convert_unet(self.net, ranges)
        self.window = int8.Window()

    def find(self, chest: Chest, ranges: Iterable[range], min_logit: float = MIN_LOGIT) -> list[Mark]:
        """The nodules in the given ranges of 1 mm slices, best first."""
        boxes = tiles(chest.region, ranges, _HALO)
        nodules = [mark for box in boxes for mark in self.detect_in_box(chest.fine, box, min_logit, chest)]
        return suppress(best_first(nodules)[:_MAX_PEAKS])

    @torch.inference_mode()
    def detect_in_box(
        self, grid: Voxels, box: tuple[slice, ...], min_logit: float = MIN_LOGIT, within: Chest | None = None
    ) -> list[Mark]:
        """The peaks of the heat map inside a box of voxels, and inside a chest's search region."""
        low, high = np.array([(side.start, side.stop) for side in box]).T
        first = (low - _HALO) // ALIGNMENT * ALIGNMENT  # On one lattice, so that the tiling changes no result.
        out = self(cut(grid.hu, first, self.rounded(high + _HALO - first))[None])[0]
        cells, values = _peaks(out, min_logit)
        cell_index = first + cells * STRIDE
        centers = grid.to_lps(cell_index + (STRIDE - 1) / 2 + values[:, 1:4] * STRIDE)
        inside = ((cell_index + STRIDE > low) & (cell_index < high)).all(axis=1)
        if within:
            inside &= within.in_region(centers)
        best = np.flatnonzero(inside)[np.argsort(-values[inside, 0], kind="stable")[:_MAX_PEAKS]]
        rows = zip(centers[best], np.exp(values[best, 4]).tolist(), values[best, 0].tolist(), strict=True)
        return [Mark(*row) for row in rows]

    @torch.inference_mode()
    def rescore_with_tta(self, chest: Chest, marks: Sequence[Mark]) -> list[Mark]:
        """Average each mark's logit over turned and flipped views, which evens out the network's luck."""
        if not marks:
            return []
        firsts = chest.fine.to_index([mark.center_lps_mm for mark in marks]) - (_CLOSE_UP - 1) / 2
        cubes = torch.stack([cut(chest.fine.hu, first, _CLOSE_UP) for first in np.round(firsts).astype(int)])
        turned = torch.cat([view for view, _ in views(cubes.transpose(2, 3).contiguous(), range(_VIEWS))])
        middle = slice(_CLOSE_UP // STRIDE // 2 - 1, _CLOSE_UP // STRIDE // 2 + 1)
        logits = self.in_batches(lambda batch: self(batch)[:, 0, middle, middle, middle].flatten(1).amax(1), turned)
        sums = logits.reshape(_VIEWS, -1).sum(axis=0).tolist()
        return [replace(mark, logit=(mark.logit + more) / (1 + _VIEWS)) for mark, more in zip(marks, sums, strict=True)]


def best_first(marks: Iterable[Mark]) -> list[Mark]:
    return sorted(marks, key=lambda mark: -mark.logit)


def suppress(marks: Iterable[Mark]) -> list[Mark]:
    """The best mark of each lesion, best first."""
    ranked = best_first(marks)
    return [ranked[i] for i in sorted(set(distinct(ranked)))]


def distinct(marks: Sequence[Mark]) -> list[int]:
    """For each mark, the first one of its lesion: two belong together if one's centre lies in the other."""
    centers = np.array([mark.center_lps_mm for mark in marks]).reshape(-1, 3)
    reach_mm = np.array([max(mark.diameter_mm / 2, SAME_LESION_MM) for mark in marks])
    together = cdist(centers, centers) <= np.maximum.outer(reach_mm, reach_mm)
    owners = []
    leads = np.ones(len(marks), bool)
    for i, near in enumerate(together):
        owners.append(int((near & leads).argmax()))
        leads[i] = owners[-1] == i
    return owners


def _peaks(out: Tensor, min_logit: float) -> tuple[NDArray[np.intp], Floats]:
    """The cells whose logit is the highest among their neighbours, and all their channels."""
    around = logits = out[0].contiguous()
    for axis in range(3):
        around = spread(around, around.clone(), axis, 1, torch.maximum)
    cells = (logits >= around.clamp_(min=min_logit)).nonzero()
    return cells.cpu().numpy(), out[:, *cells.T].T.cpu().double().numpy()
