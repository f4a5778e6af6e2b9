"""Place the fissures, and so the lobes: an atlas says where they may lie, and the scan where they do."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pulmonode.models.imaging.lungs import LEFT, RIGHT, Chest, Side
from pulmonode.models.imaging.sampling import COARSE_MM
from pulmonode.models.imaging.volume import Bools, Floats, bounding_box

Lobe = Literal["RUL", "RML", "RLL", "LUL", "LLL"]

NEAR_FISSURE_MM = 10
_PRIORS_FILE = Path(__file__).parents[1] / "weights" / "fissures.json"
_MIN_LUNG_VOXELS = 5000
_DEGREE = 3
_VESSEL_HU = (8, 150)
_SHEET_HU = 30
_SHEET_WEIGHT = 0.6
_EVIDENCE_WEIGHT = 0.3
_HORIZONTAL_WEIGHT = 0.25  # That fissure is small and often incomplete, so the atlas has more say.
# Of the first three terms: the tilt to the back, the tilt to the side, and the height.
_SHIFTS = np.array(list(product(np.linspace(-0.36, 0.36, 7), np.linspace(-0.3, 0.3, 5), np.linspace(-1.5, 1.5, 25))))
_VOLUME_LOSS_SPREAD = (0.1, 0.05, 0.35)  # It moves a fissure further than in any of the atlas's scans.
_SEARCHES = (24, 8, 3)  # How many of the best surfaces go on to each stage.
_CANDIDATES = 48
_ELITE = 7
_ROUNDS = 7
_FIRST_SPREAD = 0.5


class Fissure(StrEnum):
    RIGHT_OBLIQUE = "right oblique"
    HORIZONTAL = "horizontal"
    LEFT_OBLIQUE = "left oblique"


@dataclass(frozen=True)
class FissurePrior:
    """The mean and covariance of a fissure's coefficients. Its height is a smooth function of the other two axes."""

    mean: Floats
    covariance: Floats


@dataclass(frozen=True)
class LobePlace:
    lobe: Lobe
    near_fissure: bool


@dataclass(frozen=True)
class LungFrame:
    """Coordinates in which a lung has its centre at 0 and a spread of 1 along each axis."""

    center: Floats
    spread: Floats

    @classmethod
    def of(cls, points: Floats) -> "LungFrame":
        return cls(points.mean(axis=0), points.std(axis=0))

    def terms(self, points: Floats) -> Floats:
        """A surface's terms at each point's (y, x). The curved ones level off, so it goes on as a plane at the edge."""
        _, y, x = ((points - self.center) / self.spread).T
        v, u = np.tanh([y, x])
        curved = [v**i * u**j for i in range(_DEGREE + 1) for j in range(_DEGREE + 1 - i)]
        return np.column_stack([y, x, *curved])

    def heights(self, points: Floats, coefficients: Floats) -> Floats:
        """A surface's z above or below each point."""
        return np.asarray(self.terms(points) @ coefficients * self.spread[0] + self.center[0])


@cache
def fissure_priors() -> dict[Fissure, FissurePrior]:
    return {
        Fissure(name): FissurePrior(np.array(prior["mean"]), np.array(prior["covariance"]))
        for name, prior in json.loads(_PRIORS_FILE.read_text()).items()
    }


class ChestLobes:
    """The lobes of lungs that are shown whole. A lung's fissures are placed when they are first needed."""

    def __init__(self, chest: Chest) -> None:
        self._chest = chest
        self._lungs: dict[Side, LungLobes | None] = {}

    def place(self, lps_mm: Floats) -> LobePlace | None:
        side = self._chest.side_of(lps_mm)
        if not side:
            return None
        if side not in self._lungs:
            label = RIGHT if side == "right" else LEFT
            is_large_enough = (self._chest.sides == label).sum() >= _MIN_LUNG_VOXELS
            self._lungs[side] = LungLobes(self._chest, label) if is_large_enough else None
        lung = self._lungs[side]
        return lung.place(self._chest.coarse.to_index(lps_mm)) if lung else None


class LungLobes:
    """The lobes of one lung that is shown whole. Points are indices of the coarse grid."""

    def __init__(self, chest: Chest, side: int) -> None:
        priors = fissure_priors()
        lung = chest.sides == side
        self._side = side
        self._box = bounding_box(lung)
        self._first = np.array([axis.start for axis in self._box])
        lung = lung[self._box]
        self._frame = LungFrame.of(np.argwhere(lung) + self._first)
        evidence = _fissure_evidence(chest.coarse_on_host.hu[self._box], lung)
        self._oblique = self._fit(priors[Fissure.RIGHT_OBLIQUE if side == RIGHT else Fissure.LEFT_OBLIQUE], evidence)
        if side == RIGHT:
            voxels = np.indices(lung.shape).reshape(3, -1).T[: lung[0].size] + self._first
            oblique_z = self._frame.heights(voxels, self._oblique).reshape(lung.shape[1:]) - self._first[0]
            above = np.arange(len(lung))[:, None, None] > oblique_z + 3
            self._horizontal = self._fit(priors[Fissure.HORIZONTAL], _HORIZONTAL_WEIGHT * evidence * above)

    def lobes(self, points: Floats) -> list[Lobe]:
        is_lower = self._height_mm(points, self._oblique) < 0
        if self._side == LEFT:
            return list(np.where(is_lower, "LLL", "LUL").tolist())
        is_middle = self._height_mm(points, self._horizontal) < 0
        return list(np.select([is_lower, is_middle], ["RLL", "RML"], "RUL").tolist())

    def place(self, point: Floats) -> LobePlace:
        (lobe,) = self.lobes(point[None])
        fissures = [self._oblique, self._horizontal] if lobe in ("RUL", "RML") else [self._oblique]
        distance_mm = min(abs(self._height_mm(point[None], fissure)[0]) for fissure in fissures)
        return LobePlace(lobe, near_fissure=bool(distance_mm < NEAR_FISSURE_MM))

    def _height_mm(self, points: Floats, coefficients: Floats) -> Floats:
        """How far each point lies above a fissure, at right angles to it."""
        here, behind, beside = (self._frame.heights(points + step, coefficients) for step in np.diag([0.0, 1, 1]))
        return np.asarray((points[:, 0] - here) * COARSE_MM / np.sqrt(1 + (behind - here) ** 2 + (beside - here) ** 2))

    def _fit(self, prior: FissurePrior, evidence: Floats) -> Floats:
        """The surface with the most evidence on it, less a heavy-tailed cost for being unlike the atlas's."""
        rows, columns = np.nonzero(evidence[:, ::2, ::2].any(axis=0))
        points = np.column_stack([np.zeros(len(rows)), 2 * rows, 2 * columns]) + self._first
        profiles = np.pad(evidence[:, 2 * rows, 2 * columns].T, ((0, 0), (1, 1))).astype(np.float32, order="C")
        covariance = prior.covariance.copy()
        covariance[:3, :3] += np.diag(_VOLUME_LOSS_SPREAD) ** 2
        root = np.linalg.cholesky(covariance)

        usual_slices = (self._frame.heights(points, prior.mean) - self._first[0] + 1.5).astype(np.float32)
        to_slices = (self._frame.spread[0] * self._frame.terms(points) @ root).T.astype(np.float32)
        profile_starts = np.arange(len(profiles), dtype=np.int32) * profiles.shape[1]

        def costs(candidates: Floats) -> Floats:
            slices = (usual_slices + candidates.astype(np.float32) @ to_slices).clip(0, profiles.shape[1] - 1)
            gain = _EVIDENCE_WEIGHT * profiles.take(profile_starts + slices.astype(np.int32)).sum(axis=1)
            return np.asarray(len(root) * np.log1p((candidates**2).sum(axis=1) / len(root)) - gain)

        # The searches start from the best of the usual surface's shifts and tilts.
        shifts = np.zeros((len(_SHIFTS), len(root)))
        shifts[:, :3] = _SHIFTS
        fits = np.linalg.solve(root, shifts.T).T
        rng = np.random.default_rng(0)
        for count in _SEARCHES:
            fits = _minimize(costs, fits[np.argsort(costs(fits))[:count]], rng)
        best = fits[costs(fits).argmin()]
        return np.asarray(prior.mean + root @ best)


def _minimize(costs: Callable[[Floats], Floats], starts: Floats, rng: np.random.Generator) -> Floats:
    """The cross-entropy method, from each start: draw candidates around the best ones so far."""
    count, terms = starts.shape
    means = starts[:, None]
    spreads = np.full(means.shape, _FIRST_SPREAD)
    for _ in range(_ROUNDS):
        candidates = means + spreads * rng.standard_normal((count, _CANDIDATES, terms))
        ranks = costs(candidates.reshape(-1, terms)).reshape(count, _CANDIDATES).argsort(axis=1)
        elite = np.take_along_axis(candidates, ranks[:, :_ELITE, None], axis=1)
        means = elite.mean(axis=1, keepdims=True)
        spreads = 0.7 * elite.std(axis=1, keepdims=True) + 0.3 * spreads
    return means[:, 0]


def _fissure_evidence(hu: NDArray[np.int16], lung: Bools) -> Floats:
    """Above 0 on a thin sheet that no vessels cross. A sheet, unlike a vessel, runs on from side to side."""
    inner = ndimage.binary_erosion(lung)
    if not inner.any():
        return np.zeros(hu.shape)

    def mean_within(values: Floats, size: tuple[int, int, int]) -> Floats:
        share = ndimage.uniform_filter(inner.astype(np.float32), size)
        return np.asarray(ndimage.uniform_filter(values * inner, size) / np.maximum(share, 0.05))

    def standardized(values: Floats) -> Floats:
        return np.asarray((values - values[inner].mean()) / max(values[inner].std(), 1e-6) * inner)

    sideways = ndimage.correlate1d(hu.astype(np.float32), [-0.5, 1, -0.5], axis=2)
    vessels = np.log(np.clip(abs(sideways), *_VESSEL_HU))
    free_of_vessels = mean_within(vessels, (9, 5, 5)) - mean_within(vessels, (1, 1, 3))
    without_vessels = ndimage.minimum_filter1d(hu, 3, axis=2).astype(np.float32)
    sheet = ndimage.correlate1d(without_vessels, [-0.5, 0, 1, 0, -0.5], axis=0).clip(-_SHEET_HU, _SHEET_HU)
    return standardized(free_of_vessels) + _SHEET_WEIGHT * standardized(sheet)
