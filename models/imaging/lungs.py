"""Find the lungs on the 3 mm grid, and the region around them where a nodule may lie."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from pulmonode.models.imaging.morphology import dilate, erode, geodesic_dilate
from pulmonode.models.imaging.sampling import COARSE_MM, CPU, Voxels, to_1mm, to_coarse
from pulmonode.models.imaging.volume import Bools, Floats, Volume

_TISSUE_HU = -400
_PARENCHYMA_HU = (-960, -500)
_MIN_PARENCHYMA_SHARE = 0.2  # Bowel gas, sinuses and the air beside an arm are plain air inside.
_FOAM_HU = -900  # Mattresses are lighter than this, and are not enclosed by the body.
_SURELY_LUNG_ML = 150
_MIN_PART_ML = 25
_MIN_LUNGS_ML = 60
_IN_PLANE = (0, 1, 1)
_CLOSING_REACH = 5  # Bridges the dent that a 30 mm nodule on the pleura leaves in the lung.
_MARGIN_VOXELS = 2
_CUT_AREA_MM2 = 2000  # More lung than this in an end slice means that the scan stops short.
_SURELY_ASIDE_MM = 30

Side = Literal["left", "right"]


@dataclass(frozen=True)
class Chest:
    """A scan prepared for the networks. The masks are on the coarse grid."""

    fine: Voxels
    coarse: Voxels
    tissue: Bools
    lungs: Bools
    region: Bools

    @property
    def has_lungs(self) -> bool:
        return bool(self.lungs.sum() * self.coarse.voxel_mm3 >= 1000 * _MIN_LUNGS_ML)

    @property
    def lungs_whole(self) -> bool:
        ends = [self.lungs[0], self.lungs[-1]]
        sides = [self.lungs[:, 0], self.lungs[:, -1], self.lungs[:, :, 0], self.lungs[:, :, -1]]
        return all(face.sum() * COARSE_MM**2 < _CUT_AREA_MM2 for face in ends + sides)

    def near_lungs(self, lps_mm: Floats, reach_mm: float = 0) -> bool:
        """Whether the search region comes within `reach_mm` of a point."""
        reach = int(reach_mm / COARSE_MM)
        return bool(self.region[tuple(slice(max(i - reach, 0), i + reach + 1) for i in self._cells(lps_mm))].any())

    def in_region(self, points_lps_mm: Floats) -> Bools:
        return np.asarray(self.region[tuple(self._cells(points_lps_mm).T)])

    def _cells(self, lps_mm: Floats) -> NDArray[np.intp]:
        return np.asarray(
            np.clip(np.round(self.coarse.to_index(lps_mm)).astype(int), 0, np.array(self.region.shape) - 1)
        )

    def side_of(self, lps_mm: Floats) -> Side | None:
        """The lung that a point belongs to, or None where the scan does not show that for sure."""
        z, y, x = np.round(self.coarse.to_index(lps_mm)).astype(int)
        levels = slice(max(z - 3, 0), max(z, 0) + 4)
        body = _body(self.tissue[levels])
        parts, count = ndimage.label(erode(self.lungs[levels], _IN_PLANE))
        if not count or not body.any() or self.lungs[:, :, [0, -1]].sum() * COARSE_MM**2 > _CUT_AREA_MM2:
            return None
        midline = np.nonzero(body)[2].mean()
        voxels = np.argwhere(parts)
        nearest = voxels[np.linalg.norm(voxels - [z - levels.start, y, x], axis=1).argmin()]
        share_left = (np.nonzero(parts == parts[tuple(nearest)])[2] > midline).mean()
        if abs(x - midline) * COARSE_MM > _SURELY_ASIDE_MM:
            return "left" if x > midline else "right"
        return "left" if share_left > 0.8 else "right" if share_left < 0.2 else None


def prepare(source: Volume, device: torch.device = CPU) -> Chest:
    return chest_of(to_1mm(source, device))


def chest_of(fine: Voxels) -> Chest:
    coarse = to_coarse(fine)
    on_host = coarse.volume()
    lungs = _find_lungs(on_host, tissue := on_host.hu > _TISSUE_HU)
    return Chest(fine, coarse, tissue, lungs, erode(dilate(lungs, _CLOSING_REACH + _MARGIN_VOXELS), _CLOSING_REACH))


def _find_lungs(coarse: Volume, tissue: Bools) -> Bools:
    sides = _sides(_body(tissue))
    air = (sides >= 3) & ~tissue  # A tight field of view may cut away the fourth side.
    # Labelling the cores parts the lungs from outside air that touches them through a thin wall.
    cores, count = ndimage.label(erode(air, _IN_PLANE))
    inner = erode(air, 1)
    spongy = inner & (coarse.hu > _PARENCHYMA_HU[0]) & (coarse.hu < _PARENCHYMA_HU[1])
    all_ml, inner_ml, spongy_ml, enclosed_ml, dense_ml = (
        np.bincount(cores[part], minlength=count + 1) * coarse.voxel_mm3 / 1000
        for part in (air, inner, spongy, air & (sides == 4), spongy & (coarse.hu > _FOAM_HU))
    )
    keep = (all_ml >= _MIN_PART_ML) & (spongy_ml > _MIN_PARENCHYMA_SHARE * inner_ml)
    keep &= (enclosed_ml > 0.6 * all_ml) | (dense_ml > _SURELY_LUNG_ML)
    keep[0] = False
    return geodesic_dilate(keep.take(cores), air, 4)


def _body(tissue: Bools) -> Bools:
    """Tissue without the table, blankets and tubing, which are thin."""
    return dilate(erode(tissue, _IN_PLANE), _IN_PLANE)


def _sides(body: Bools) -> NDArray[np.uint8]:
    """On how many of its four sides each voxel has the body in its slice."""
    sides = np.zeros(body.shape, np.uint8)
    for axis in (1, 2):
        length, seen = body.shape[axis], body.any(axis, keepdims=True)
        at = np.arange(length, dtype=np.int16).reshape([-1] + [1] * (2 - axis))
        first, from_end = (
            np.where(seen, one.argmax(axis, keepdims=True), length).astype(np.int16)
            for one in (body, np.flip(body, axis))
        )
        sides += at >= first
        sides += at < length - from_end
    return sides
