"""Compare outlines, sizes and types with the readers' consensus, from the detector's own marks."""

from dataclasses import dataclass

import numpy as np

from pulmonode.models.data.dataset import Case, Dataset, Outlined
from pulmonode.models.evaluation.detection import Figures
from pulmonode.models.imaging.measure import equivalent_diameter_mm
from pulmonode.models.imaging.volume import Bools, Floats, Volume, regrid
from pulmonode.models.networks.detector import Mark, suppress
from pulmonode.models.networks.texture import TYPES, type_of_rating
from pulmonode.models.pipeline import Pipeline

_ROOM = 12  # Voxels around a crop, so that an outline that spills over it is counted in full.


@dataclass(frozen=True)
class Compared:
    dice: float
    diameter_error_mm: float
    true_type: int
    given_type: int


def dice(a: Bools, b: Bools) -> float:
    return float(2 * (a & b).sum() / (a.sum() + b.sum()))


def compare(pipeline: Pipeline, validation: Dataset) -> list[Compared]:
    """One comparison for each outlined nodule that the detector proposes."""
    compared = []
    for case, nodule, outlined in validation.outlined_in_context():
        if (mark := _mark_on(pipeline, case, nodule)) is not None:
            compared.append(_compare(pipeline, case, nodule, outlined, mark))
    return compared


def measurement_figures(compared: list[Compared]) -> Figures:
    dices, errors_mm = np.array([[one.dice, one.diameter_error_mm] for one in compared]).T
    types = np.array([[one.true_type, one.given_type] for one in compared])
    draws = np.random.default_rng(0).integers(len(compared), size=(1000, len(compared)))

    def figure(of_draws: Floats, whole: float) -> Figures:
        return {"value": float(whole), "interval": np.percentile(of_draws, (2.5, 97.5)).tolist()}

    return {
        "nodules": len(compared),
        "mean_dice": figure(dices[draws].mean(axis=1), dices.mean()),
        "median_diameter_error_mm": figure(np.median(abs(errors_mm)[draws], axis=1), np.median(abs(errors_mm))),
        "diameter_bias_mm": figure(errors_mm[draws].mean(axis=1), errors_mm.mean()),
        "type_balanced_accuracy": figure(np.array([_balanced(types[draw]) for draw in draws]), _balanced(types)),
        "types": {
            name: {given: int((types == (i, j)).all(axis=1).sum()) for j, given in enumerate(TYPES)}
            for i, name in enumerate(TYPES)
        },
    }


def _balanced(types: np.ndarray) -> float:
    return float(np.mean([(types[types[:, 0] == kind, 1] == kind).mean() for kind in np.unique(types[:, 0])]))


def _mark_on(pipeline: Pipeline, case: Case, nodule: Floats) -> Mark | None:
    box = tuple(slice(int(at) - 16, int(at) + 16) for at in case.volume.to_index(nodule[:3]))
    marks = suppress(pipeline.finder.detector.read(case.voxels, box))
    return next((mark for mark in marks if np.linalg.norm(mark.center_lps_mm - nodule[:3]) < nodule[3] / 2), None)


def _compare(pipeline: Pipeline, case: Case, nodule: Floats, outlined: Outlined, mark: Mark) -> Compared:
    source = Volume(np.pad(outlined.volume.hu, _ROOM, mode="edge"), regrid(outlined.volume.affine, 1, -_ROOM))
    outline = pipeline.segmenter.outline(case.voxels, source, mark)
    mask = np.zeros(source.hu.shape, bool)
    mask[outline.box] = outline.mask
    # A crop has no pixels beyond the readers' last slice, so the type is judged on the part within it.
    within = mask[(slice(_ROOM, -_ROOM),) * 3]
    given = pipeline.texture.classify(*((outlined.volume, within) if within.any() else (source, mask)))
    return Compared(
        dice=dice(mask, np.pad(outlined.mask, _ROOM)),
        diameter_error_mm=equivalent_diameter_mm(mask.sum() * source.voxel_mm3) - nodule[3],
        true_type=TYPES.index(type_of_rating(outlined.texture)),
        given_type=TYPES.index(given),
    )
