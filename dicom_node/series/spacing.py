"""The spacing of slices along a stack: where it has gaps, and the even levels on which they become a volume."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pulmonode.dicom_node.series.numbers import Floats

GAP_FACTOR = 1.5
SAME_PLACE_MM = 0.02
MAX_STRAY_MM = 0.5
_MIN_RUN_STEPS = 4  # Fewer equal steps in a row are a seam or a stray image, not a slab with a spacing of its own.
_NEARBY_STEPS = 7
_HALF_A_LEVEL = 0.51


@dataclass(frozen=True)
class Levels:
    """The evenly spaced planes of a volume, made from slices that may not be."""

    first_mm: float
    step_mm: float
    sources: list[dict[int, float]]
    """For each level, the weight of each slice that goes into it."""
    places: Floats
    """For each slice, its place in levels."""

    @cached_property
    def nearest_slices(self) -> list[int]:
        return [
            min(weights, key=lambda index: abs(self.places[index] - level))
            for level, weights in enumerate(self.sources)
        ]

    @cached_property
    def of_slices(self) -> NDArray[np.intp]:
        return np.floor(self.places + 0.5).astype(np.intp)

    def averaged(self, count: int) -> "Levels":
        """Each `count` levels as one."""
        sources = []
        for start in range(0, len(self.sources) - count + 1, count):
            weights: dict[int, float] = {}
            for level in self.sources[start : start + count]:
                for index, weight in level.items():
                    weights[index] = weights.get(index, 0) + weight / count
            sources.append(weights)
        middle = (count - 1) / 2
        first_mm = self.first_mm + middle * self.step_mm
        return Levels(first_mm, count * self.step_mm, sources, (self.places - middle) / count)


def is_even(depths_mm: Floats) -> bool:
    """Whether sorted depths lie on one grid, with each place taken once."""
    steps_mm = np.diff(depths_mm)
    if len(steps_mm) == 0:
        return True
    usual_mm = np.median(steps_mm)
    stray_mm = np.abs(depths_mm - np.linspace(depths_mm[0], depths_mm[-1], len(depths_mm))).max()
    alike = steps_mm.min() >= max(usual_mm / 2, SAME_PLACE_MM) and steps_mm.max() <= GAP_FACTOR * usual_mm
    return bool(alike and stray_mm <= MAX_STRAY_MM)


def find_gaps(depths_mm: Floats, thicknesses_mm: Floats) -> NDArray[np.bool_]:
    """Which steps are both wider than is usual there and wider than the slices are thick, so that tissue goes unseen.

    A thickness of zero is unknown. A slab's own even spacing then stands for it.
    """
    steps_mm = np.diff(depths_mm)
    if is_even(depths_mm):
        return np.zeros(len(steps_mm), bool)
    usual_mm = np.minimum(np.median(steps_mm), usual_nearby(steps_mm))
    thicknesses_mm = thicknesses_mm.copy()
    for run in even_runs(depths_mm):
        thicknesses_mm[run] = np.where(thicknesses_mm[run] > 0, thicknesses_mm[run], steps_mm[run.start])
    bridged_mm = 1.1 * np.maximum(thicknesses_mm[:-1], thicknesses_mm[1:])
    return np.asarray((steps_mm > GAP_FACTOR * usual_mm + SAME_PLACE_MM) & (steps_mm > bridged_mm))


def usual_nearby(steps_mm: Floats) -> Floats:
    return np.asarray(ndimage.median_filter(steps_mm, _NEARBY_STEPS, mode="mirror"))


def even_runs(depths_mm: Floats) -> list[slice]:
    """The stretches of slices that follow each other at one distance. Two of them may share an end."""
    steps_mm = np.diff(depths_mm)
    changes = np.flatnonzero(np.abs(np.diff(steps_mm)) > SAME_PLACE_MM + 0.01 * np.abs(steps_mm[1:])) + 1
    bounds = pairwise([0, *changes.tolist(), len(steps_mm)])
    return [slice(first, last + 1) for first, last in bounds if last - first >= _MIN_RUN_STEPS]


def step_of(depths_mm: Floats) -> float:
    return float(depths_mm[-1] - depths_mm[0]) / max(len(depths_mm) - 1, 1)


def finest_step_mm(depths_mm: Floats) -> float:
    return min((step_of(depths_mm[run]) for run in even_runs(depths_mm)), default=float(np.median(np.diff(depths_mm))))


def levels_for(depths_mm: Floats) -> Levels:
    """Levels at the finest slab's spacing.

    A slab with that spacing keeps its pixels, and moves by half a level at most. Between other slices, levels are
    interpolated.
    """
    if is_even(depths_mm):
        sources = [{index: 1.0} for index in range(len(depths_mm))]
        return Levels(float(depths_mm[0]), step_of(depths_mm), sources, np.arange(len(depths_mm), dtype=float))
    step_mm = finest_step_mm(depths_mm)
    fine_runs = [run for run in even_runs(depths_mm) if step_of(depths_mm[run]) < 1.01 * step_mm]
    longest = max(fine_runs, key=lambda run: run.stop - run.start, default=slice(0, 1))
    origin_mm = float(depths_mm[longest.start])
    if fine_runs:
        step_mm = step_of(depths_mm[longest])
    places = (depths_mm - origin_mm) / step_mm
    for run in fine_runs:
        # Halves round away from the longest slab, so that slabs which overlap by half a slice keep every slice.
        start = np.sign(places[run.start]) * np.floor(abs(places[run.start]) + _HALF_A_LEVEL)
        snapped = start + np.arange(run.stop - run.start)
        if np.abs(snapped - places[run]).max() <= _HALF_A_LEVEL:
            places[run] = snapped
    first = np.ceil(places[0] - 0.01)
    places = np.round(places - first, 2)
    return Levels(origin_mm + first * step_mm, step_mm, _interpolate(places), places)


def _interpolate(places: Floats) -> list[dict[int, float]]:
    order = np.argsort(places, kind="stable")
    ordered = places[order]
    sources = []
    for level in range(int(ordered[-1]) + 1):
        above = int(np.searchsorted(ordered, level))
        if above == 0 or ordered[above] == level:
            sources.append({int(order[above]): 1.0})
        else:
            share = float((level - ordered[above - 1]) / (ordered[above] - ordered[above - 1]))
            sources.append({int(order[above - 1]): 1 - share, int(order[above]): share})
    return sources
