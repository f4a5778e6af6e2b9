"""Random changes of pose and of image quality, as scanners and patients vary."""

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor

from pulmonode.models.imaging.volume import Floats

BLOCK = 50  # Every sample is cut to the size of the public cubes first, so none betrays its source.


def pose(rng: Generator, max_zoom: float = 1.25) -> Floats:
    """A matrix from patch steps to volume steps. Some only flip and turn, which keeps the image sharp."""
    matrix = np.diag(rng.choice([-1.0, 1.0], 3))[[0, 2, 1] if rng.random() < 0.5 else [0, 1, 2]]
    kind = rng.random()
    if kind < 0.25:
        return matrix
    if kind < 0.75:
        turn = Rotation.from_rotvec([rng.uniform(-np.pi, np.pi), 0, 0]) * Rotation.from_rotvec(rng.normal(0, 0.12, 3))
    else:
        turn = Rotation.from_quat(rng.normal(size=4))
    zoom = max_zoom ** rng.uniform(-1, 1) * np.exp(rng.normal(0, 0.04, 3))
    return np.asarray(turn.as_matrix() @ matrix * zoom)


def quarter_turn(rng: Generator) -> Floats:
    """The same for a turn about the body's axis by 0, 90, 180 or 270 degrees."""
    return np.asarray(Rotation.from_rotvec([rng.integers(4) * np.pi / 2, 0, 0]).as_matrix().round())


def degrade(hu: Tensor, rng: Generator) -> Tensor:
    """Simulate thick slices, soft and sharp kernels, low dose and contrast agent on an upright block."""
    if rng.random() < 0.2:
        hu = (_thick_slices(len(hu), rng.uniform(1.5, 3.2), rng.random()) @ hu.flatten(1)).view_as(hu)
    if rng.random() < 0.3:
        hu = hu + float(rng.uniform(10, 70)) * torch.randn_like(hu)
    if rng.random() < 0.35:
        around = hu.roll(1, 1) + hu.roll(-1, 1) + hu.roll(1, 2) + hu.roll(-1, 2)
        hu = hu + float(rng.uniform(-0.12, 0.2)) * (4 * hu - around)
    if rng.random() < 0.6:
        hu = (hu + 900) * float(rng.uniform(0.9, 1.12)) - 900 + float(rng.normal(0, 25))
    return hu


def _thick_slices(depth: int, thickness_mm: float, phase: float) -> Tensor:
    """The matrix that averages 1 mm slices into thick ones, and interpolates them back."""
    centers = (np.arange(-1, depth / thickness_mm + 2) - phase) * thickness_mm
    distance = np.abs(np.arange(depth)[:, None] - centers)
    average = np.clip(thickness_mm / 2 + 0.5 - distance, 0, 1).T
    matrix = np.clip(1 - distance / thickness_mm, 0, 1) @ (average / np.maximum(average.sum(1, keepdims=True), 1e-6))
    return torch.tensor(matrix / matrix.sum(1, keepdims=True), dtype=torch.float32)
