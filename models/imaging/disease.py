"""From the anatomy network's maps to masses, and to lung that cannot be assessed."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pulmonode.models.imaging.lungs import SIDES, Chest, Side
from pulmonode.models.imaging.measure import Outline, equivalent_diameter_mm
from pulmonode.models.imaging.morphology import dilate, geodesic_dilate
from pulmonode.models.imaging.sampling import as_tensor, sample
from pulmonode.models.imaging.volume import Bools, Floats, Volume, bounding_box

_MIN_MASS_MM = 20
_MIN_PATCH_ML = 5
_MIN_OPACITY_ML = 40
_SURE_PROBABILITY = 0.7
_DOUBTFUL_MIN_MM = 30
_DOUBTFUL_MIN_AERATED_SHARE = 0.25
# The core's and the edge's probabilities are shares of the mass's own.
_CORE_SHARE = 0.93
_EDGE_SHARE = 0.4
_EDGE_REACH_VOXELS = 4
_OUTLINE_HU = -550
_CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T


@dataclass(frozen=True)
class Mass:
    """A dense lesion in a lung. Its mask is on the coarse grid, and its centre lies in it."""

    mask: Bools
    center_lps_mm: Floats
    diameter_mm: float
    probability: float


@dataclass(frozen=True)
class Opacity:
    """Consolidation, collapse, fluid or widespread ground glass in one lung. Its mask is on the coarse grid."""

    side: Side
    volume_ml: float
    mask: Bools


def find_masses(chest: Chest) -> list[Mass]:
    """Each is its core and the edge around that. So it leaves out a tail of collapsed lung."""
    if not chest.disease:
        return []
    disease = chest.disease
    is_mass = (disease.mass + disease.opacity > 0.5) & (disease.mass > disease.opacity) & chest.region
    masses = []
    for piece in _pieces(is_mass, np.pi / 6 * _MIN_MASS_MM**3 / chest.coarse.voxel_mm3):
        diameter_mm = equivalent_diameter_mm(piece.sum() * chest.coarse.voxel_mm3)
        probability = float(np.percentile(disease.mass[piece], 75))
        # The aorta and the hila can look a little like a mass.
        if probability < _SURE_PROBABILITY and (
            diameter_mm < _DOUBTFUL_MIN_MM or _aerated_share_around(piece, chest) < _DOUBTFUL_MIN_AERATED_SHARE
        ):
            continue
        core = piece & (disease.mass >= _CORE_SHARE * probability)
        mask = geodesic_dilate(core, disease.mass > _EDGE_SHARE * probability, _EDGE_REACH_VOXELS)
        voxels = np.argwhere(core)
        middle = voxels[np.linalg.norm(voxels - voxels.mean(axis=0), axis=1).argmin()]
        masses.append(Mass(mask, chest.coarse.to_lps(middle), diameter_mm, probability))
    return masses


def find_opacities(chest: Chest) -> list[Opacity]:
    """The dense disease that is no mass: one for each lung that has enough of it."""
    if not chest.disease:
        return []
    disease = chest.disease
    voxel_ml = chest.coarse.voxel_mm3 / 1000
    is_opaque = disease.mass + disease.opacity > 0.5
    if is_opaque.sum() * voxel_ml < _MIN_OPACITY_ML:
        return []
    for mass in find_masses(chest):
        is_opaque &= ~dilate(mass.mask, 1)
    opacities = []
    for label, side in SIDES.items():
        patches = _pieces(is_opaque & (chest.sides == label), _MIN_PATCH_ML / voxel_ml)
        volume_ml = sum(int(patch.sum()) for patch in patches) * voxel_ml
        if volume_ml >= _MIN_OPACITY_ML:
            opacities.append(Opacity(side, volume_ml, np.logical_or.reduce(patches)))
    return opacities


def outline_mass(chest: Chest, source: Volume, mass: Mass) -> Outline:
    """The network says where the mass is, and the scan's own densities where it meets air. Cavities belong to it."""
    assert chest.disease
    cells = bounding_box(dilate(mass.mask, 1))
    first, last = np.array([(side.start, side.stop - 1) for side in cells]).T
    corners = source.to_index(chest.coarse.to_lps(first + _CORNERS * (last - first)))
    low = np.clip(np.floor(corners.min(axis=0)).astype(int), 0, np.array(source.hu.shape) - 1)
    high = np.clip(np.ceil(corners.max(axis=0)).astype(int) + 1, low + 1, source.hu.shape)
    middle = chest.coarse.to_index(source.to_lps((low + high - 1) / 2)) - first
    matrix = np.linalg.solve(chest.coarse.affine[:3, :3], source.affine[:3, :3])
    on_cells = as_tensor(chest.disease.mass[cells] * mass.mask[cells])
    probabilities = sample(on_cells, middle, matrix, tuple(high - low), outside="zeros").numpy()
    is_likely = probabilities > _EDGE_SHARE * mass.probability

    hu = ndimage.uniform_filter(source.hu[tuple(map(slice, low, high))], (1, 3, 3))
    is_dense = is_likely & (hu > _OUTLINE_HU)
    if not is_dense.any():
        return Outline.around(is_likely, low)
    pieces, _ = ndimage.label(is_dense)
    largest = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
    return Outline.around(np.array([ndimage.binary_fill_holes(plane) for plane in largest]), low)


def _aerated_share_around(mask: Bools, chest: Chest) -> float:
    shell = dilate(mask, 2) & ~dilate(mask, 1)
    return float(np.mean(~chest.tissue[shell]))


def _pieces(mask: Bools, least_voxels: float) -> list[Bools]:
    if mask.sum() < least_voxels:
        return []
    pieces, _ = ndimage.label(mask)
    voxels = np.bincount(pieces[mask])
    return [pieces == number for number in np.flatnonzero(voxels >= least_voxels)]
