"""Find masses that are drawn into the validation scans, in the enlarged shapes of validation nodules.

Training draws lumpy ellipsoids at 3 mm. These are the readers' outlines, filled in at 1 mm.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from pulmonode.models.data.dataset import Case, Dataset, Outlined
from pulmonode.models.evaluation.detection import Figures
from pulmonode.models.evaluation.measurement import dice
from pulmonode.models.imaging.disease import find_opacities
from pulmonode.models.imaging.lungs import SIDES
from pulmonode.models.imaging.morphology import dilate, erode
from pulmonode.models.imaging.sampling import COARSE_MM, as_tensor, sample
from pulmonode.models.imaging.volume import Bools, Volume, bounding_box
from pulmonode.models.pipeline import Pipeline
from pulmonode.models.timing import Progress, Timer

SIZES_MM = (30, 150)
_MASSES_PER_SCAN = 10
_MAX_MASSES = 100
_LEAST_SHAPE_MM = 10
_FOUND_DICE = 0.3


@dataclass(frozen=True)
class DrawnMass:
    """`dice` is that of the finding that overlaps it most."""

    diameter_mm: float
    dice: float
    findings_on_it: int
    in_unassessed_lung: bool


def find_drawn_masses(pipeline: Pipeline, validation: Dataset, progress: Progress) -> list[DrawnMass]:
    shapes = [nodule for nodule in validation.outlined if nodule.diameter_mm >= _LEAST_SHAPE_MM]
    scans = [scan for scan in validation.scans if scan.chest.has_lungs]
    count = min(_MASSES_PER_SCAN * len(scans), _MAX_MASSES) if shapes else 0
    results = []
    for number, diameter_mm in enumerate(np.geomspace(*SIZES_MM, count)):
        rng = np.random.default_rng(number)
        source, truth = draw_mass(scans[number % len(scans)], shapes[rng.integers(len(shapes))], diameter_mm, rng)
        results.append(_look_for(pipeline, source, truth, diameter_mm))
        progress("finding drawn masses", number + 1, count)
    return results


def mass_figures(masses: list[DrawnMass]) -> Figures:
    found = [mass for mass in masses if mass.dice >= _FOUND_DICE]
    return {
        "drawn": len(masses),
        "found": len(found),
        "found_as_one_finding": sum(mass.findings_on_it == 1 for mass in found),
        "others_in_unassessed_lung": sum(mass.in_unassessed_lung for mass in masses if mass.dice < _FOUND_DICE),
        "median_dice": float(np.median([mass.dice for mass in masses])),
    }


def draw_mass(scan: Case, shape: Outlined, diameter_mm: float, rng: Generator) -> tuple[Volume, Bools]:
    """The scan with a mass in one lung, and the mass. The pleura cuts off what does not fit."""
    lung = scan.chest.sides == rng.choice([side for side in SIDES if (scan.chest.sides == side).any()])
    depth_mm = ndimage.distance_transform_edt(lung) * COARSE_MM
    cells = np.argwhere(depth_mm >= min(diameter_mm / 5, 0.8 * depth_mm.max()))
    center = cells[rng.integers(len(cells))] * COARSE_MM + 1

    turn = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    matrix = turn / shape.volume.spacing_mm[:, None] * shape.diameter_mm / diameter_mm
    low = np.maximum(center - int(diameter_mm), 0)
    high = np.minimum(center + int(diameter_mm), scan.volume.hu.shape)
    box = tuple(map(slice, low, high))
    middle = shape.volume.to_index(shape.center_lps_mm) + matrix @ ((low + high - 1) / 2 - center)
    inside = sample(as_tensor(shape.mask), middle, matrix, tuple(high - low), outside="zeros").numpy() > 0.5

    def at_1mm(mask: Bools) -> Bools:
        return np.asarray(mask[np.ix_(*(np.arange(side.start, side.stop) // COARSE_MM for side in box))])

    hu = np.array(scan.volume.hu)
    share = ndimage.uniform_filter((inside & at_1mm(dilate(lung, 1))).astype(np.float32), 3)
    tissue_hu = rng.uniform(15, 55) + rng.uniform(10, 30) * rng.standard_normal(share.shape, np.float32)
    hu[box] += (share * np.maximum(tissue_hu - hu[box], 0)).astype(np.int16)
    truth = np.zeros(hu.shape, bool)
    truth[box] = inside & (at_1mm(erode(lung, 1)) | (at_1mm(dilate(lung, 1)) & (scan.volume.hu[box] < -400)))
    return Volume(hu, scan.volume.affine), truth


def _look_for(pipeline: Pipeline, source: Volume, truth: Bools, diameter_mm: float) -> DrawnMass:
    chest = pipeline.prepare(source)
    dices = []
    for nodule in pipeline.nodules(source, chest, pipeline.min_score, Timer()):
        if 2 * (nodule.outline.mask & truth[nodule.outline.box]).sum() > nodule.outline.mask.sum():
            mask = np.zeros_like(truth)
            mask[nodule.outline.box] = nodule.outline.mask
            box = bounding_box(mask | truth)
            dices.append(dice(mask[box], truth[box]))
    on_cells = truth[::COARSE_MM, ::COARSE_MM, ::COARSE_MM]
    unassessed = sum((opacity.mask & on_cells).sum() for opacity in find_opacities(chest))
    return DrawnMass(diameter_mm, max(dices, default=0), len(dices), bool(2 * unassessed > on_cells.sum()))
