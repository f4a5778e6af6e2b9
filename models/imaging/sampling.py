"""Resample a volume for the networks, and cut patches out of it, on whichever device holds it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from pulmonode.models.imaging.volume import Floats, Grid, Volume, regrid, upright

AIR_HU = -1000
WINDOW_TOP_HU = 500
COARSE_MM = 3
CPU = torch.device("cpu")
_SLICES_AT_ONCE = {"cpu": 4 * COARSE_MM, "cuda": 32 * COARSE_MM}


class Voxels(Grid[Tensor]):
    """A volume as 16-bit integers on a device."""

    @classmethod
    def of(cls, volume: Volume, device: torch.device = CPU) -> "Voxels":
        return cls(torch.from_numpy(np.ascontiguousarray(volume.hu)).to(device), volume.affine)

    def volume(self) -> Volume:
        return Volume(self.hu.cpu().numpy(), self.affine)


def to_1mm(volume: Volume, device: torch.device = CPU) -> Voxels:
    """Resample linearly to an upright 1 mm grid, a few slices at a time to bound memory."""
    volume = upright(volume)
    scale = np.round(volume.spacing_mm, 5)
    depth = len(volume.hu)
    shape = np.maximum(np.array(volume.hu.shape) * scale, 1).astype(int)
    out = torch.empty(shape.tolist(), dtype=torch.int16, device=device)
    source_slices = np.clip((np.arange(len(out)) + 0.5) / scale[0] - 0.5, 0, depth - 1)
    for start in range(0, len(out), step := _SLICES_AT_ONCE.get(device.type, COARSE_MM)):
        wanted = source_slices[start : start + step]
        low, high = int(wanted[0]), min(int(wanted[-1]) + 2, depth)
        slab = Voxels.of(Volume(volume.hu[low:high], volume.affine), device).hu.float().clamp_(min=-1024)
        planes = F.interpolate(slab[None], scale_factor=scale[1:].tolist(), mode="bilinear")[0]
        mixed = _linear(wanted - low, high - low, device) @ planes.flatten(1)
        out[start : start + step] = mixed.round_().view(-1, *planes.shape[1:])
    return Voxels(out, regrid(volume.affine, 1 / scale, 0.5 / scale - 0.5))


def to_coarse(fine: Voxels) -> Voxels:
    """Average a 1 mm volume to 3 mm, where a mass looks the size of a nodule."""
    slabs = []
    for slab in torch.split(fine.hu, _SLICES_AT_ONCE.get(fine.hu.device.type, COARSE_MM)):
        whole, rest = slab.tensor_split([len(slab) // COARSE_MM * COARSE_MM])
        means = [whole.float().view(len(whole) // COARSE_MM, COARSE_MM, *slab.shape[1:]).mean(1)]
        if len(rest):
            means.append(rest.float().mean(0, keepdim=True))
        slabs.append(F.avg_pool2d(torch.cat(means), COARSE_MM, ceil_mode=True))
    return Voxels(torch.cat(slabs).round_().short(), regrid(fine.affine, COARSE_MM, (COARSE_MM - 1) / 2))


def as_tensor(array: ArrayLike, device: torch.device = CPU) -> Tensor:
    """A float copy, whatever the array's strides. It does not wait for a GPU's queue."""
    return torch.from_numpy(np.array(array, dtype=np.float32, order="C")).to(device, non_blocking=True)


def window(hu: Tensor) -> Tensor:
    """Map -1000 to 500 HU onto -1 to 1."""
    return hu.clamp(AIR_HU, WINDOW_TOP_HU).float().sub_(AIR_HU).mul_(2 / (WINDOW_TOP_HU - AIR_HU)).sub_(1)


class Window(nn.Module):
    """A network's first step. It brings HU to the network's device and precision."""

    like: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("like", torch.empty(0), persistent=False)

    def forward(self, hu: Tensor) -> Tensor:
        return window(hu.to(self.like.device)).to(self.like.dtype)


def cut(array: Tensor, first: ArrayLike, shape: ArrayLike) -> Tensor:
    """A box of an array, mirroring the array where the box passes its edge. It may share the array's memory."""
    low = np.asarray(first)
    sides = list(zip(low.tolist(), (low + shape).tolist(), array.shape, strict=True))
    box = array[tuple(slice(a, b) if a >= 0 and b <= n else slice(None) for a, b, n in sides)]
    for axis, (a, b, n) in enumerate(sides):
        if a < 0 or b > n:
            folded = torch.arange(a, b, device=array.device) % (2 * n)
            box = box.index_select(axis, torch.minimum(folded, 2 * n - 1 - folded))
    return box


def sample(
    block: Tensor, center: ArrayLike, matrix: NDArray[Any], shape: tuple[int, ...], outside: str = "reflection"
) -> Tensor:
    """Interpolate a patch whose voxel i lies at `center + matrix @ (i - middle)` in the block."""
    size = np.array(block.shape)
    rows = np.vstack([(2 * matrix / size[:, None]).T, (2 * np.asarray(center) + 1) / size - 1])
    *steps, middle = as_tensor(rows[:, ::-1], block.device)
    z, y, x = (
        (torch.arange(n, device=block.device) - (n - 1) / 2)[:, None] * step
        for n, step in zip(shape, steps, strict=True)
    )
    grid = (z + middle)[:, None, None] + (y[:, None] + x)
    return F.grid_sample(block.float()[None, None], grid[None], padding_mode=outside, align_corners=False)[0, 0]


def patches(places: list[tuple[Voxels, Floats]], field_voxels: float, size: int) -> Tensor:
    """For each grid and point in LPS, an upright cube of `size` samples a side, in HU, that spans `field_voxels`."""
    side = int(field_voxels) + 4
    centers = np.array([grid.to_index(lps_mm) for grid, lps_mm in places])
    firsts = np.round(centers - (side - 1) / 2).astype(int)
    blocks = torch.stack([cut(grid.hu, first, side) for (grid, _), first in zip(places, firsts, strict=True)]).float()
    positions = (centers - firsts)[..., None] + (np.arange(size) - (size - 1) / 2) * field_voxels / size
    z, y, x = _linear(positions, side, blocks.device).unbind(1)  # An upright cube is sampled one axis at a time.
    layers = (z @ blocks.flatten(2)).view(-1, size * side, side) @ x.mT
    return y[:, None] @ layers.view(-1, size, side, size)


def views(cubes: Tensor, chosen: range) -> list[tuple[Tensor, list[int]]]:
    """Some of four flips of a batch of cubes, each with the axes that flip it back."""
    flips: tuple[list[int], ...] = ([], [-1, -2], [-1, -3], [-2, -3])
    return [(cubes.flip(flips[view]) if view else cubes, flips[view]) for view in chosen]


def _linear(places: Floats, length: int, device: torch.device) -> Tensor:
    """The matrix that interpolates a row of `length` values at the given places."""
    return as_tensor(np.maximum(1 - np.abs(places[..., None] - np.arange(length)), 0), device)
