"""Run a trained network in 8-bit integers, which x86 processors do up to four times as fast as floats.

Each channel's range is measured on a generated probe, so any model can be converted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pulmonode.models.imaging.sampling import AIR_HU, WINDOW_TOP_HU, as_tensor
from pulmonode.models.networks.unet import Merge as FloatMerge
from pulmonode.models.networks.unet import UNet

_WEIGHT_LEVELS = 63  # With over 64, processors without VNNI would overflow their 16-bit sums.
_SUM_ZERO = 96
_HEADROOM = 1.3
_LEAST_SHARE = 0.25  # Of its layer's range, for a channel that the probe hardly stirs.
_PROBE = 48

Ranges = dict[nn.Module, Tensor]
"""For each module, two rows: the lowest and the highest value in each channel of its output."""


@dataclass(frozen=True)
class Coding:
    """A byte stands for `(byte - zero) * scale`, with a scale for each channel."""

    scale: Tensor
    zero: int = 0


_WINDOWED = Coding(torch.tensor([1 / 127]), 127)


class Window(nn.Module):
    def forward(self, hu: Tensor) -> Tensor:
        step = 254 / (WINDOW_TOP_HU - AIR_HU)
        return torch.add(torch.tensor(0.5 - AIR_HU * step), hu.clamp(AIR_HU, WINDOW_TOP_HU), alpha=step).to(torch.uint8)


class Conv(nn.Module):
    """Answers in floats if it has no coding for its output. Bytes cannot fall below 0, which is the ReLU."""

    def __init__(self, conv: nn.Conv2d | nn.Conv3d, given: Coding, out: Coding | None) -> None:
        super().__init__()
        assert conv.bias is not None
        weight = (conv.weight.detach().movedim(1, -1) * given.scale).movedim(-1, 1)
        scale = weight.flatten(1).abs().amax(1).clamp(min=1e-12) / _WEIGHT_LEVELS
        levels = _rounded((weight.movedim(0, -1) / scale).movedim(-1, 0))
        self._scale, self._bias = (part / (out.scale if out else 1) for part in (scale, conv.bias.detach()))
        self._zeros = torch.zeros(len(scale), dtype=torch.long)
        self._given = given
        self._out = out
        self._shape = list(conv.stride), list(conv.padding), list(conv.dilation), 1
        self._weight = torch.ops.onednn.qconv_prepack(levels, self._scale, 1.0, given.zero, *self._shape, None)

    def forward(self, x: Tensor) -> Tensor:
        weights = self._weight, self._scale, self._zeros, self._bias
        out = (self._out.zero, None) if self._out else (0, torch.float32)
        y: Tensor = torch.ops.onednn.qconv_pointwise(
            x, 1.0, self._given.zero, *weights, *self._shape, 1.0, *out, "none", [], ""
        )
        return y


class Merge(nn.Module):
    """Both inputs have the same scale, so their bytes are added, stopping at 255. The skip is overwritten."""

    def forward(self, low: Tensor, skip: Tensor) -> Tensor:
        count, channels, depth, height, width = low.shape
        rows = (
            low.permute(0, 2, 3, 4, 1)[..., None, :]
            .expand(-1, -1, -1, -1, 2, -1)
            .reshape(count, depth, 1, height, 1, -1)
        )
        cells = skip.permute(0, 2, 3, 4, 1).view(count, depth, 2, height, 2, 2 * width * channels)
        torch.minimum(cells, 255 - rows, out=cells).add_(rows)
        return skip


class Pool(nn.Module):
    """Max pooling by halves, as torch's own is slow on bytes."""

    def forward(self, x: Tensor) -> Tensor:
        for axis in (2, 3, 4):
            x = x.movedim(axis, 0)
            even, odd = x[0::2], x[1::2]
            x = torch.maximum(even, odd if len(odd) == len(even) else torch.cat([odd, even[-1:]])).movedim(0, axis)
        return x


def convert_unet(net: UNet, ranges: Ranges) -> None:
    def joint(skip: nn.Sequential, lift: nn.Module, merge: nn.Module) -> tuple[Coding, Coding]:
        highs = [ranges[module][1] for module in (_convs(skip)[-1][2], lift, merge)]
        scale = _scale(torch.maximum(torch.stack(highs).amax(0) / (255 - _SUM_ZERO), -ranges[lift][0] / _SUM_ZERO))
        return Coding(scale), Coding(scale, _SUM_ZERO)

    top, top_sum = joint(net.down1, net.lift1, net.merge1)
    middle, middle_sum = joint(net.down2, net.lift2, net.merge2)
    bottom, raised, last = (_coding(ranges, _convs(layers)[-1][2]) for layers in (net.down3, net.up2, net.up1))
    for layers, given, out in (
        (net.down1, _WINDOWED, top),
        (net.down2, top, middle),
        (net.down3, middle, bottom),
        (net.up2, middle_sum, raised),
        (net.up1, top_sum, last),
    ):
        convert_layers(layers, ranges, given, out)
    convs = {"lift2": (bottom, middle_sum), "lift1": (raised, top_sum), "head": (last, None)}
    for name, codings in convs.items():
        net.add_module(name, Conv(getattr(net, name), *codings))
    net.add_module("merge1", Merge())
    net.add_module("merge2", Merge())


def convert_layers(layers: nn.Sequential, ranges: Ranges, given: Coding = _WINDOWED, out: Coding | None = None) -> None:
    """For a chain in which a ReLU follows each convolution but perhaps the last, and batch norm is folded."""
    convs = _convs(layers)
    for number, (parent, index, conv) in enumerate(convs, 1):
        coding = _coding(ranges, conv) if number < len(convs) else out
        parent[index] = Conv(conv, given, coding)
        if coding:
            given = coding
            for later, layer in enumerate(list(parent)[index + 1 :], index + 1):
                if isinstance(layer, nn.Conv2d | nn.Conv3d):
                    break
                if not isinstance(layer, nn.MaxPool3d):
                    parent[later] = nn.Identity()
                elif layer.kernel_size == 2:
                    parent[later] = Pool()


def measure(net: nn.Module, run: Callable[[], object]) -> dict[str, Tensor]:
    """The ranges that the network's convolutions and sums reach during `run`, by the modules' names."""
    names: dict[nn.Module, str] = {
        module: name for name, module in net.named_modules() if isinstance(module, nn.Conv2d | nn.Conv3d | FloatMerge)
    }
    ranges: dict[str, Tensor] = {}

    def note(module: nn.Module, _: object, out: Tensor) -> None:
        rows = out.movedim(1, -1).flatten(0, -2)
        ranges[names[module]] = torch.stack([rows.amin(0), rows.amax(0)])

    hooks = [module.register_forward_hook(note) for module in names]
    with torch.no_grad():
        run()
    for hook in hooks:
        hook.remove()
    return ranges


@cache
def probe() -> Tensor:
    """Cubes of HU with what a chest holds: noise, a wall with bone, vessels, and a ball of each size and density."""
    rng = np.random.default_rng(0)
    offsets = torch.cartesian_prod(*[torch.arange(_PROBE) - (_PROBE - 1) / 2] * 3)
    cubes = []
    for number, (radius, hu) in enumerate(
        [(2, 50), (3, 900), (4, -450), (5, 50), (7, 200), (10, 50), (14, 50), (19, 100)]
    ):
        cube = torch.full([len(offsets)], -950.0 + 30 * number)
        normal, *ways = F.normalize(as_tensor(rng.normal(size=(6, 3))), dim=1)
        shapes = [(offsets @ normal - 4 - 2.5 * number, 40), (offsets @ normal - 9 - 2.5 * number, 700)]
        for way in ways:
            aside = offsets - as_tensor(rng.uniform(-16, 16, 3))
            shapes.append((rng.uniform(0.6, 3.5) - torch.linalg.cross(aside, way[None]).norm(dim=1), 100))
        for inside, level in [*shapes, (radius - offsets.norm(dim=1), hu)]:
            cube = torch.maximum(cube, cube.lerp(torch.tensor(float(level)), (inside / 1.5 + 0.5).clamp(0, 1)))
        cubes.append(cube + as_tensor(rng.normal(0, (20, 90)[number % 2], len(cube))))
    return torch.stack(cubes).view(-1, *[_PROBE] * 3)


def _rounded(weight: Tensor) -> Tensor:
    """Each tap's rounding error is carried to the next. Neighbouring voxels are alike, so the errors mostly cancel."""
    sums = weight.flatten(2).cumsum(2).round()
    return torch.diff(F.pad(sums, (1, 0))).reshape(weight.shape).to(torch.int8).contiguous()


def _convs(layers: nn.Sequential) -> list[tuple[nn.Sequential, int, nn.Conv2d | nn.Conv3d]]:
    """Each convolution, with where it stands."""
    chains = (module for module in layers.modules() if isinstance(module, nn.Sequential))
    return [
        (chain, index, layer)
        for chain in chains
        for index, layer in enumerate(chain)
        if isinstance(layer, nn.Conv2d | nn.Conv3d)
    ]


def _coding(ranges: Ranges, conv: nn.Module) -> Coding:
    return Coding(_scale(ranges[conv][1] / 255))


def _scale(needed: Tensor) -> Tensor:
    return _HEADROOM * needed.clamp(min=max(_LEAST_SHARE * float(needed.max()), 1e-6))
