"""Random shapes on a grid of voxels."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pulmonode.models.imaging.volume import Floats
from pulmonode.models.training.augment import any_turns, smooth_noise


class Shapes:
    """Each shape is a field of the size of `like`, and points are its indices."""

    def __init__(self, like: Tensor, rng: Generator) -> None:
        self._shape = tuple(like.shape)
        self._device = like.device
        self._rng = rng
        self._axes = [torch.arange(side, device=like.device).float() for side in like.shape]

    def blob(self, center: Floats, radius: float, lumpiness: float, stretch: float) -> Tensor:
        """About how many voxels each voxel lies inside a lumpy ellipsoid."""
        logs = self._rng.normal(0, stretch, (3, 1))
        to_ball = any_turns(self._rng, 1)[0] * np.exp(logs - logs.mean())
        z, y, x = self.offsets_from(center)
        squares = sum(((a * z + b * y) + c * x) ** 2 for a, b, c in to_ball.tolist())
        assert isinstance(squares, Tensor)
        lumps = self.noise(0.8 * radius) + 0.5 * self.noise(max(0.3 * radius, 1.5))
        return radius * (1 + (lumpiness * lumps).clamp(-0.5, 0.5)) - squares.sqrt()

    def height_above_plane(self, point: Floats, normal: Floats | None = None) -> Tensor:
        """In voxels. The plane is a little wavy."""
        normal = self._rng.normal(size=3) if normal is None else normal
        a, b, c = (normal / np.linalg.norm(normal)).tolist()
        z, y, x = self.offsets_from(point)
        height: Tensor = (a * z + b * y) + c * x + 1.2 * self.noise(20)
        return height

    def offsets_from(self, point: Floats) -> tuple[Tensor, Tensor, Tensor]:
        z, y, x = (axis - float(origin) for axis, origin in zip(self._axes, point, strict=True))
        return z[:, None, None], y[:, None], x

    def noise(self, cell_voxels: float) -> Tensor:
        return smooth_noise(1, self._shape, cell_voxels, self._device)[0]
