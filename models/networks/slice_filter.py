"""A 2D classifier that picks the ranges of slices that the detector reads."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn

from pulmonode.models.config import FilterConfig
from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.sampling import COARSE_MM, cut
from pulmonode.models.imaging.volume import Bools, Floats, bounding_box
from pulmonode.models.networks import int8
from pulmonode.models.networks.stage import Stage

CONTEXT = (-3, 0, 3)  # The slices above and below tell a vessel from a ball.
SLICE_STEP = 2
_MARGIN_SLICES = 8


def lung_slices(chest: Chest, step: int = SLICE_STEP) -> NDArray[np.intp]:
    """The 1 mm slices that span the search region."""
    span = bounding_box(chest.region)[0]
    return np.arange(span.start * COARSE_MM, min(span.stop * COARSE_MM, len(chest.fine.hu)), step)


class SliceFilter(Stage):
    """A slice's logit is the highest of its map's."""

    name = "slice_filter"
    config_type = FilterConfig
    threshold: Tensor

    def __init__(self, config: FilterConfig) -> None:
        super().__init__(config)
        self.net = self.network()
        self.register_buffer("threshold", torch.tensor(-torch.inf))

    def network(self) -> Any:
        first, rest = self.config.widths
        layers: list[nn.Module] = []
        for before, after, kernel, stride in (
            (3, first, 4, 2),
            (first, rest, 4, 2),
            (rest, rest, 3, 1),
            (rest, rest, 3, 1),
        ):
            layers += [nn.Conv2d(before, after, kernel, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(True)]
        return nn.Sequential(*layers, nn.Conv2d(rest, 1, 1))

    def forward(self, hu: Tensor) -> Tensor:
        maps: Tensor = self.net(self.window(hu).contiguous(memory_format=torch.channels_last))
        return maps.float().amax(dim=(1, 2, 3))

    def read_probe(self) -> None:
        self(int8.probe()[:, 21:28:3])

    def to_int8(self, ranges: int8.Ranges) -> None:
        int8.convert_layers(self.net, ranges)
        self.window = int8.Window()

    @torch.inference_mode()
    def logits(self, chest: Chest, chosen: NDArray[np.intp]) -> Floats:
        """A logit for each of the chosen 1 mm slices."""
        hu = chest.fine.hu
        _, *plane = (slice(side.start * COARSE_MM, side.stop * COARSE_MM) for side in bounding_box(chest.region))
        around = torch.from_numpy(np.clip(chosen[:, None] + CONTEXT, 0, len(hu) - 1)).to(hu.device)
        low, high = np.array([(0, len(hu)), *((side.start, side.stop) for side in plane)]).T
        sides = np.minimum([len(hu), *self.rounded(high - low)[1:]], hu.shape)
        slices = cut(hu, np.minimum(low, hu.shape - sides), sides)
        return self.in_batches(
            lambda batch: self(slices.index_select(0, batch.flatten()).view(*batch.shape, *sides[1:])), around
        )

    def ranges(self, chest: Chest) -> list[range]:
        """A slice that passes keeps those around it, so a few are read first, and others only where they can add."""
        slices = lung_slices(chest)
        passes = np.zeros(len(chest.fine.hu), bool)
        first = np.union1d(slices[:: 2 * _MARGIN_SLICES // SLICE_STEP], slices[-1:])
        passes[first] = self.logits(chest, first) > float(self.threshold)
        in_doubt = ~_with_margin(passes)
        in_doubt[: slices[0]] = in_doubt[slices[-1] + SLICE_STEP :] = False
        others = np.setdiff1d(slices[_with_margin(in_doubt)[slices]], first)
        if len(others):
            passes[others] = self.logits(chest, others) > float(self.threshold)
        kept = _with_margin(passes)
        return [range(run.start, run.stop) for (run,) in ndimage.find_objects(ndimage.label(kept)[0])]


def _with_margin(slices: Bools) -> Bools:
    return np.asarray(ndimage.maximum_filter1d(slices, 2 * _MARGIN_SLICES + 1))
