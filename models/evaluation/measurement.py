"""Compare outlines and sizes with the readers' consensus, from the detector's own marks."""

from dataclasses import dataclass

import numpy as np

from pulmonode.models.data.dataset import Case, Dataset, Outlined
from pulmonode.models.evaluation.detection import Figures
from pulmonode.models.imaging.measure import equivalent_diameter_mm
from pulmonode.models.imaging.volume import Bools, Floats, Volume, regrid
from pulmonode.models.networks.detector import Mark, suppress
from pulmonode.models.pipeline import Pipeline

_ROOM = 12  # Voxels around a crop, so that an outline that spills over it is counted in full.


@dataclass(frozen=True)
class Compared:
    dice: float
    diameter_error_mm: float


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
    dices, errors_mm = np.array([[nodule.dice, nodule.diameter_error_mm] for nodule in compared]).T
    draws = np.random.default_rng(0).integers(len(compared), size=(1000, len(compared)))

    def figure(of_draws: Floats, whole: float) -> Figures:
        return {"value": float(whole), "interval": np.percentile(of_draws, (2.5, 97.5)).tolist()}

    return {
        "nodules": len(compared),
        "mean_dice": figure(dices[draws].mean(axis=1), dices.mean()),
        "median_diameter_error_mm": figure(np.median(abs(errors_mm)[draws], axis=1), np.median(abs(errors_mm))),
        "diameter_bias_mm": figure(errors_mm[draws].mean(axis=1), errors_mm.mean()),
    }


def _mark_on(pipeline: Pipeline, case: Case, nodule: Floats) -> Mark | None:
    box = tuple(slice(int(index) - 16, int(index) + 16) for index in case.volume.to_index(nodule[:3]))
    marks = suppress(pipeline.finder.detector.detect_in_box(case.voxels, box))
    return next((mark for mark in marks if np.linalg.norm(mark.center_lps_mm - nodule[:3]) < nodule[3] / 2), None)


def _compare(pipeline: Pipeline, case: Case, nodule: Floats, outlined: Outlined, mark: Mark) -> Compared:
    source = Volume(np.pad(outlined.volume.hu, _ROOM, mode="edge"), regrid(outlined.volume.affine, 1, -_ROOM))
    outline = pipeline.segmenter.outline(case.voxels, source, mark)
    mask = np.zeros(source.hu.shape, bool)
    mask[outline.box] = outline.mask
    return Compared(
        dice=dice(mask, np.pad(outlined.mask, _ROOM)),
        diameter_error_mm=equivalent_diameter_mm(mask.sum() * source.voxel_mm3) - nodule[3],
    )
