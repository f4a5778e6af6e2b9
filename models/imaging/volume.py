"""A CT volume in patient space."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

A = TypeVar("A")
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]


@dataclass(frozen=True)
class Grid(Generic[A]):
    """Voxels indexed (slice, row, column), and the affine from that index to LPS millimetres."""

    hu: A
    affine: Floats

    @property
    def spacing_mm(self) -> Floats:
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def voxel_mm3(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    def to_lps(self, index: ArrayLike) -> Floats:
        return np.asarray(np.asarray(index) @ self.affine[:3, :3].T + self.affine[:3, 3])

    def to_index(self, lps_mm: ArrayLike) -> Floats:
        return np.asarray((np.asarray(lps_mm) - self.affine[:3, 3]) @ self._inverse.T)

    @cached_property
    def _inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(self.affine[:3, :3]))


class Volume(Grid[NDArray[np.int16]]):
    def crop(self, box: tuple[slice, ...]) -> "Volume":
        return Volume(self.hu[box], regrid(self.affine, 1, [side.start for side in box]))


def regrid(affine: Floats, step: ArrayLike, first: ArrayLike) -> Floats:
    """The affine of a grid whose index i lies at the old index `first + step * i`."""
    change = np.eye(4)
    change[:3, :3] *= np.asarray(step)
    change[:3, 3] = first
    return affine @ change


def upright(volume: Volume) -> Volume:
    """Turn and flip the axes to run to the head, the back and the left, however the patient lay."""
    directions = volume.affine[:3, :3] / volume.spacing_mm
    order: list[int] = []
    for lps_axis in (2, 1, 0):
        order.append(max(set(range(3)) - set(order), key=lambda axis: abs(directions[lps_axis, axis])))
    hu, affine = volume.hu.transpose(order), volume.affine[:, [*order, 3]]
    steps = np.sign(affine[[2, 1, 0], [0, 1, 2]])
    first = np.where(steps < 0, np.array(hu.shape) - 1, 0)
    return Volume(np.flip(hu, tuple(np.flatnonzero(steps < 0))), regrid(affine, steps, first))


def bounding_box(mask: Bools) -> tuple[slice, ...]:
    """The smallest box that holds a mask that is not empty."""
    axes = range(mask.ndim)
    used = (np.flatnonzero(mask.any(axis=tuple(other for other in axes if other != axis))) for axis in axes)
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in used)
