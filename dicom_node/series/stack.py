"""Parallel slices in order, and the volume that they stand for."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pulmonode.dicom_node.series import spacing
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.dicom_node.series.numbers import Floats
from pulmonode.dicom_node.series.spacing import MAX_STRAY_MM, SAME_PLACE_MM, Levels
from pulmonode.schema.series_part import SeriesPart

MAX_HELD_VOXELS = 2**30
_AVERAGED_MM = 1.0  # The networks see no finer than this.

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Stack:
    """`slices` are in order along their normal, and `repeats` pairs a slice's index with another frame at its place.

    The volume has a level for each slice, unless the slices are unevenly spaced or too many to hold.
    `name` is None for a stack that is all of its series' largest grid, and `left_out` describes the series' rest.
    """

    slices: list[Frame]
    repeats: list[tuple[int, Frame]] = field(default_factory=list)
    name: str | None = None
    left_out: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, frames: list[Frame]) -> "Stack":
        normal = frames[0].normal
        slices: list[Frame] = []
        repeats = []
        for frame in sorted(frames, key=lambda frame: float(frame.position_mm @ normal)):
            if slices and (frame.position_mm - slices[-1].position_mm) @ normal < SAME_PLACE_MM:
                repeats.append((len(slices) - 1, frame))
            else:
                slices.append(frame)
        return cls(slices, repeats)

    @cached_property
    def frames(self) -> list[Frame]:
        """For each level of the volume, the slice that shows it best."""
        return [self.slices[index] for index in self.levels.nearest_slices]

    @property
    def part(self) -> SeriesPart | None:
        if self.name is None:
            return None
        return SeriesPart(self.name, round(float(self.depths_mm[0]), 3), round(float(self.depths_mm[-1]), 3))

    @cached_property
    def positions_mm(self) -> Floats:
        return np.array([frame.position_mm for frame in self.slices])

    @cached_property
    def depths_mm(self) -> Floats:
        return np.asarray(self.positions_mm @ self.slices[0].normal)

    @cached_property
    def is_even(self) -> bool:
        return spacing.is_even(self.depths_mm)

    @cached_property
    def gaps(self) -> Mask:
        """For each step from a slice to the next, whether tissue goes unseen there."""
        return spacing.find_gaps(self.depths_mm, self._thicknesses_mm)

    @cached_property
    def shifts_mm(self) -> Floats:
        """For each step, how far it goes sideways from the stack's course."""
        steps_mm = np.diff(self.positions_mm, axis=0) - np.diff(self.depths_mm)[:, None] * self._course
        return np.asarray(np.linalg.norm(steps_mm, axis=1))

    @property
    def step_mm(self) -> float:
        return float(np.median(np.diff(self.depths_mm)))

    @cached_property
    def grid_step_mm(self) -> float:
        """The step of the finest slab, which is that of the levels before any averaging."""
        return spacing.step_of(self.depths_mm) if self.is_even else spacing.finest_step_mm(self.depths_mm)

    @property
    def length_mm(self) -> float:
        return float(np.ptp(self.depths_mm))

    @cached_property
    def thickness_mm(self) -> float:
        """What limits the detail along the stack: the slices' thickness, or their distance if that is more.

        Of several slabs, the coarsest counts.
        """
        slabs = [] if self.is_even else spacing.even_runs(self.depths_mm)
        thickness_mm = max(map(self._thickness_of, slabs or [slice(None)]))
        return round(max(thickness_mm, self.levels.step_mm if self._averaging > 1 else 0), 2)

    @property
    def finest_thickness_mm(self) -> float:
        slabs = [] if self.is_even else spacing.even_runs(self.depths_mm)
        return round(min(map(self._thickness_of, slabs or [slice(None)])), 2)

    @property
    def voxels(self) -> int:
        """The size of the volume before any averaging. It is known without laying out the levels."""
        levels = round(self.length_mm / self.grid_step_mm) + 1 if self.length_mm else 1
        return levels * math.prod(self.slices[0].shape)

    @cached_property
    def levels(self) -> Levels:
        levels = spacing.levels_for(self.depths_mm)
        return levels.averaged(self._averaging) if self._averaging > 1 else levels

    @property
    def affine(self) -> Floats:
        """From (level, row, column) to LPS millimetres. Under gantry tilt it is sheared."""
        affine = self.affine_of_slices
        if not self.is_even or self._averaging > 1:
            affine[:3, 0] = self._course * self.levels.step_mm
            affine[:3, 3] += self._course * (self.levels.first_mm - self.depths_mm[0])
        return affine

    @property
    def affine_of_slices(self) -> Floats:
        """The same from (slice, row, column), which holds only for an even stack."""
        first = self.slices[0]
        affine = np.eye(4)
        affine[:3, 0] = (self.slices[-1].position_mm - first.position_mm) / (len(self.slices) - 1)
        affine[:3, 1] = first.orientation[3:] * first.pixel_mm[0]
        affine[:3, 2] = first.orientation[:3] * first.pixel_mm[1]
        affine[:3, 3] = first.position_mm
        return affine

    def between(self, from_mm: float, to_mm: float) -> "Stack":
        inside = (self.depths_mm > from_mm - SAME_PLACE_MM / 2) & (self.depths_mm < to_mm + SAME_PLACE_MM / 2)
        first = int(inside.argmax())
        return replace(
            self,
            slices=self.slices[first : first + int(inside.sum())],
            repeats=[(index - first, frame) for index, frame in self.repeats if inside[index]],
            name=self.name or "",
        )

    def even_around(self, from_mm: float, to_mm: float) -> "Stack":
        """The stretch that holds these depths, up to the nearest gap, sideways shift or coarser slab on each side."""
        steps_mm = np.diff(self.depths_mm)
        inside = (self.depths_mm[1:] > from_mm) & (self.depths_mm[:-1] < to_mm)
        coarser = steps_mm > spacing.GAP_FACTOR * steps_mm[inside].max(initial=0)
        breaks = self.gaps | coarser | (self.shifts_mm > MAX_STRAY_MM)
        starts_mm = self.depths_mm[1:][breaks]
        ends_mm = self.depths_mm[:-1][breaks]
        return self.between(
            starts_mm[starts_mm <= from_mm].max(initial=-np.inf), ends_mm[ends_mm >= to_mm].min(initial=np.inf)
        )

    def on_slices(self, first_level: int, mask: Mask) -> dict[int, Mask]:
        """An outline in the volume, as its planes that are not empty, by the index of the slice that each lies on."""
        offsets = self.levels.of_slices - first_level
        reached = np.flatnonzero((offsets >= 0) & (offsets < len(mask)))
        planes = {int(index): mask[offsets[index]] for index in reached if mask[offsets[index]].any()}
        widest = int(mask.sum(axis=(1, 2)).argmax())
        return planes or {self.levels.nearest_slices[first_level + widest]: mask[widest]}

    def on_levels(self, first_slice: int, mask: Mask) -> tuple[int, Mask]:
        """An outline on the slices, as its first level and its mask in the volume."""
        offsets = np.array(self.levels.nearest_slices) - first_slice
        reached = np.flatnonzero((offsets >= 0) & (offsets < len(mask)))
        if len(reached) == 0:
            return int(self.levels.of_slices[first_slice]), np.asarray(mask.any(axis=0, keepdims=True))
        return int(reached[0]), mask[offsets[reached]]

    @cached_property
    def _thicknesses_mm(self) -> Floats:
        return np.array([frame.thickness_mm or 0 for frame in self.slices], float)

    def _thickness_of(self, slab: slice) -> float:
        return float(max(np.median(np.diff(self.depths_mm[slab])), np.median(self._thicknesses_mm[slab])))

    @cached_property
    def _course(self) -> Floats:
        """How a slice's corner moves for each millimetre along the normal."""
        if self.is_even:
            return np.asarray((self.positions_mm[-1] - self.positions_mm[0]) / self.length_mm)
        return np.asarray(np.median(np.diff(self.positions_mm, axis=0) / np.diff(self.depths_mm)[:, None], axis=0))

    @cached_property
    def _averaging(self) -> int:
        """How many levels become one, so that a photon-counting chest is never held at its full size."""
        if self.voxels <= MAX_HELD_VOXELS:
            return 1
        return max(math.ceil(self.voxels / MAX_HELD_VOXELS), int(_AVERAGED_MM / self.grid_step_mm + 0.01))
