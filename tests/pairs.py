"""Make a later scan out of an earlier one: breathing, a shift, growth, another slice thickness and noise."""

import numpy as np
import torch
from torch.nn import functional as F

from pulmonode.models.imaging.volume import Volume, regrid


class Breath:
    """A smooth map from the later scan's voxels to the earlier one's, on an upright 1 mm grid.

    Nodules, rows of (z, y, x, diameter, growth in volume), keep their shape in it, as they are stiffer than lung.
    """

    def __init__(self, shape, nodules, rng):
        self.shape, self.nodules = np.array(shape), nodules
        self.shift, self.depth = rng.uniform(-12, 12, 3), rng.uniform(8, 22) * rng.choice([-1, 1])
        self.turn = np.radians(rng.uniform(-4, 4))
        self.waves = [(rng.normal(0, 1 / 55, 3), rng.uniform(0, 6.3), rng.normal(0, 1.8, 3)) for _ in range(4)]
        self.centers = nodules[:, :3].copy()
        for _ in range(40):
            self.centers += nodules[:, :3] - self.smooth(torch.tensor(self.centers)).numpy()

    def smooth(self, at):
        """The diaphragm moves most, and the chest widens with it."""
        z, y, x = (at - at.new_tensor(self.shape / 2)).unbind(-1)
        low = (0.5 - z / self.shape[0]).clamp(0, 1)
        moved = torch.stack(
            [self.depth * low**2, self.depth * y / 450 - self.turn * x, self.depth * x / 900 + self.turn * y], -1
        )
        for direction, phase, size in self.waves:
            moved += torch.sin(at @ at.new_tensor(direction) + phase)[..., None] * at.new_tensor(size)
        return at + moved + at.new_tensor(self.shift)

    def __call__(self, hu):
        grid = torch.stack(torch.meshgrid(*map(torch.arange, map(float, self.shape)), indexing="ij"), -1)
        source = torch.stack([self.smooth(plane) for plane in grid])
        for (*place, diameter, growth), center in zip(self.nodules, self.centers, strict=True):
            scale, radius = growth ** (1 / 3), growth ** (1 / 3) * diameter / 2 + 2
            box = tuple(slice(max(int(at - radius - 14), 0), int(at + radius + 15)) for at in center)
            offsets = grid[box] - grid.new_tensor(center)
            weight = ((radius + 14 - offsets.norm(dim=-1, keepdim=True)) / 14).clamp(0, 1)
            source[box] = source[box].lerp(grid.new_tensor(place) + offsets / scale, weight)
        source = (source.mul_(2).add_(1) / source.new_tensor(self.shape) - 1).flip(-1)
        return F.grid_sample(
            torch.from_numpy(hu).float()[None, None], source[None], padding_mode="border", align_corners=False
        )[0, 0]


def scanned(hu, affine, thickness_mm, noise_hu, rng):
    """Average 1 mm slices into thicker ones, from a random start, and add noise."""
    first = thickness_mm / 2 + rng.uniform(0, thickness_mm)
    middles = np.arange(first, len(hu) - thickness_mm, thickness_mm)
    weights = np.clip((thickness_mm + 1) / 2 - abs(middles[:, None] - np.arange(len(hu))), 0, 1)
    thick = np.tensordot(
        (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32), np.asarray(hu, np.float32), 1
    )
    noisy = thick + noise_hu * rng.standard_normal(thick.shape, np.float32)
    return Volume(noisy.round().astype(np.int16), regrid(affine, (thickness_mm, 1, 1), (first, 0, 0)))
