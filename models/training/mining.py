"""Collect a detector's false marks on the training data."""

from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator

from pulmonode.models.data.dataset import Case
from pulmonode.models.evaluation.froc import on_any
from pulmonode.models.imaging.sampling import Voxels
from pulmonode.models.networks.detector import Detector, Mark, best_first, suppress
from pulmonode.models.training.augment import degrade

_CUBE_MARGIN = 6


@torch.backends.cudnn.flags(enabled=True, benchmark=False)  # Each scan has shapes of its own.
def false_marks(detector: Detector, case: Case, min_logit: float, rng: Generator | None = None) -> list[Mark]:
    """The marks that are clear of every labelled finding, best first. With `rng`, on a random protocol."""
    known = np.vstack([case.labels.nodules, case.labels.excluded])
    known[:, 3] = 1.2 * known[:, 3] + 3
    hu = case.voxels.hu.to(detector.device)
    if rng:
        with torch.autocast(hu.device.type, enabled=False):
            hu = degrade(hu[None].float(), rng.choice([1.0, 3.0, 5.0], 1), rng)[0].clamp(-1024, 3000).short()
    voxels = Voxels(hu, case.voxels.affine)
    if case.kind == "scan":
        marks = detector.find(replace(case.chest, fine=voxels), [range(len(hu))], min_logit)
    else:
        marks = suppress(
            detector.detect_in_box(voxels, tuple(slice(_CUBE_MARGIN, n - _CUBE_MARGIN) for n in hu.shape), min_logit)
        )
    is_clear = ~on_any(np.array([mark.center_lps_mm for mark in marks]).reshape(-1, 3), known)
    return best_first(mark for mark, keep in zip(marks, is_clear, strict=True) if keep)
