"""Places in the training volumes to draw samples from."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from pulmonode.models.data.dataset import Case, Dataset, Outlined
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.sampling import COARSE_MM
from pulmonode.models.imaging.volume import Floats

T = TypeVar("T")

LEARNED_MM = (0.0, 42.0)  # Larger lesions are the anatomy network's.
_SUBSOLID_MM = 5
_AERATED_HU = -650


@dataclass(frozen=True, eq=False)
class SampleLocation:
    case: Case
    lps_mm: Floats


class Locations:
    """The nodules of a training set, and random places in its lungs."""

    def __init__(self, dataset: Dataset) -> None:
        self.scans = [scan for scan in dataset.scans if scan.chest.has_lungs]
        self.cubes = dataset.cubes
        self.nodules = nodule_locations(dataset)
        if not self.scans or not self.nodules:
            raise DataError("training needs at least one whole chest scan and one nodule outside the validation fold")
        self._region_cells = {scan: np.flatnonzero(scan.chest.region) for scan in self.scans}
        self._aerated_cells = {scan: _aerated_cells(scan) for scan in self.scans}
        self.subsolid = [nodule for nodule in dataset.outlined if nodule.type != "solid" and _counts(nodule)]
        self.solid = [nodule for nodule in dataset.outlined if nodule.type == "solid" and _counts(nodule)]

    def anywhere(self, rng: Generator) -> SampleLocation:
        """A random place in the search region."""
        scan = pick(self.scans, rng)
        cells = self._region_cells[scan]
        return _within(scan, cells[rng.integers(len(cells))], rng)

    def in_lung(self, rng: Generator, clearance_mm: float) -> SampleLocation:
        """A random place in aerated lung, at least this far from the pleura where the lung is large enough."""
        scan = pick(self.scans, rng)
        cells, depths_mm = self._aerated_cells[scan]
        first = min(int(np.searchsorted(depths_mm, np.float32(clearance_mm))), len(cells) - 1)
        return _within(scan, cells[rng.integers(first, len(cells))], rng)

    def outlined(self, rng: Generator) -> Outlined:
        """A nodule to paste. Subsolid ones are rare, so they get half of the turns."""
        groups = [group for group in (self.solid, self.subsolid) if group]
        return pick(pick(groups, rng), rng)

    @property
    def has_outlined(self) -> bool:
        return bool(self.solid or self.subsolid)


def nodule_locations(dataset: Dataset, sizes_mm: tuple[float, float] = LEARNED_MM) -> list[SampleLocation]:
    in_scans = [(scan, row) for scan in dataset.scans for row in scan.labels.nodules]
    nodules = [(cube, cube.own_nodule) for cube in dataset.cubes] + in_scans
    return [SampleLocation(case, row[:3]) for case, row in nodules if sizes_mm[0] <= row[3] <= sizes_mm[1]]


def pick(items: list[T], rng: Generator) -> T:
    return items[rng.integers(len(items))]


def _counts(nodule: Outlined) -> bool:
    """A nodule is to be found if most readers marked it, and whatever their count if it is suspicious or subsolid."""
    return nodule.readers >= 3 or nodule.suspicious or (nodule.type != "solid" and nodule.diameter_mm >= _SUBSOLID_MM)


def _aerated_cells(scan: Case) -> tuple[np.ndarray, np.ndarray]:
    """The coarse voxels of aerated lung, and their distance from the pleura, in its order."""
    depths_mm = (ndimage.distance_transform_edt(scan.chest.lungs).ravel() - 0.5) * COARSE_MM
    cells = np.flatnonzero(scan.chest.lungs & (scan.chest.coarse_on_host.hu < _AERATED_HU))
    cells = cells[np.argsort(depths_mm[cells], kind="stable")]
    return cells.astype(np.int32), depths_mm[cells].astype(np.float32)


def _within(scan: Case, cell: int, rng: Generator) -> SampleLocation:
    index = np.array(np.unravel_index(cell, scan.chest.sides.shape))
    return SampleLocation(scan, scan.chest.coarse.to_lps(index + rng.uniform(-0.5, 0.5, 3)))
