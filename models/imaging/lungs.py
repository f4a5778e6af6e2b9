"""A chest as the networks see it: both lungs on the 3 mm grid, and the region around them where a nodule may lie."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pulmonode.models.imaging.morphology import dilate, erode
from pulmonode.models.imaging.sampling import COARSE_MM, Voxels
from pulmonode.models.imaging.volume import Bools, Floats, Volume

TISSUE_HU = -400
RIGHT = 1
LEFT = 2
_MIN_LUNGS_ML = 60
_MIN_AERATED_SHARE = 0.05
_CLOSING_REACH = 3
_MARGIN_VOXELS = 2
_CUT_AREA_MM2 = 2000  # More lung than this at the edge of the images means that they stop short.
_SIDE_REACH_VOXELS = 5

Side = Literal["left", "right"]
SIDES: dict[int, Side] = {RIGHT: "right", LEFT: "left"}


@dataclass(frozen=True)
class Disease:
    """For each coarse voxel, the probability of a mass, and of an opacity such as consolidation or collapse."""

    mass: NDArray[np.float32]
    opacity: NDArray[np.float32]


@dataclass(frozen=True)
class Chest:
    """A scan prepared for the networks. `sides` has each lung as it would be without disease: RIGHT, LEFT or 0."""

    fine: Voxels
    coarse: Voxels
    sides: NDArray[np.uint8]
    disease: Disease | None = None

    @cached_property
    def coarse_on_host(self) -> Volume:
        return self.coarse.volume()

    @cached_property
    def tissue(self) -> Bools:
        return self.coarse_on_host.hu > TISSUE_HU

    @cached_property
    def lungs(self) -> Bools:
        return self.sides > 0

    @cached_property
    def region(self) -> Bools:
        return erode(dilate(self.lungs, _CLOSING_REACH + _MARGIN_VOXELS), _CLOSING_REACH)

    @cached_property
    def has_lungs(self) -> bool:
        """However sick they are, lungs hold some air. The network can take a trunk with none for two collapsed ones."""
        aerated = (self.lungs & ~self.tissue).sum()
        is_enough = aerated * self.coarse.voxel_mm3 >= 1000 * _MIN_LUNGS_ML
        return bool(is_enough and aerated >= _MIN_AERATED_SHARE * self.lungs.sum())

    @cached_property
    def lungs_whole(self) -> bool:
        ends = [self.lungs[0], self.lungs[-1]]
        sides = [self.lungs[:, 0], self.lungs[:, -1], self.lungs[:, :, 0], self.lungs[:, :, -1]]
        return all(face.sum() * COARSE_MM**2 < _CUT_AREA_MM2 for face in ends + sides)

    def in_region(self, points_lps_mm: Floats) -> Bools:
        return np.asarray(self.region[tuple(self.cells(points_lps_mm).T)])

    def cells(self, lps_mm: Floats) -> NDArray[np.intp]:
        """The nearest voxel of the coarse grid."""
        index = np.round(self.coarse.to_index(lps_mm)).astype(int)
        return np.asarray(np.clip(index, 0, np.array(self.sides.shape) - 1))

    def side_of(self, lps_mm: Floats) -> Side | None:
        """The lung that is nearest to a point, or None if neither is near."""
        cell = self.cells(lps_mm)
        first = np.maximum(cell - _SIDE_REACH_VOXELS, 0)
        around = self.sides[tuple(map(slice, first, cell + _SIDE_REACH_VOXELS + 1))]
        voxels = np.argwhere(around)
        if not len(voxels):
            return None
        nearest = voxels[np.linalg.norm(voxels + first - cell, axis=1).argmin()]
        return SIDES[int(around[tuple(nearest)])]
