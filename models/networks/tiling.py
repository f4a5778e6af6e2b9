"""Cover the search region with boxes that hold few other voxels, counting the halo that each box needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pulmonode.models.imaging.sampling import COARSE_MM
from pulmonode.models.imaging.volume import Bools, bounding_box
from pulmonode.models.networks.unet import ALIGNMENT

Box = tuple[slice, ...]
Integers = NDArray[np.intp]

_MAX_VOXELS = 8e6  # It bounds the memory of the network's first layers.
_CALL_VOXELS = 2e5  # What one more call of the network costs.


@dataclass(frozen=True, order=True)
class _Cut:
    """A cut across an axis, before an index. `cost` is the voxels that the network reads for the two tight boxes."""

    cost: float
    axis: int
    index: int


def tiles(region: Bools, ranges: Iterable[range], halo: int) -> Iterator[Box]:
    """Boxes on the 1 mm grid that cover the coarse `region` in the given ranges of slices, and do not overlap."""
    for span in ranges:
        first_slice = span.start // COARSE_MM
        slab = region[first_slice : -(-span.stop // COARSE_MM)]
        if slab.any():
            for z, y, x in _split(slab, np.array([first_slice, 0, 0]), halo):
                yield slice(max(z.start, span.start), min(z.stop, span.stop)), y, x


def _split(part: Bools, first: Integers, halo: int) -> Iterator[Box]:
    """Cut where that saves the most, again and again."""
    tight = bounding_box(part)
    part = part[tight]
    first = first + [side.start for side in tight]
    projections = [np.asarray(part.any(axis=axis)) for axis in range(3)]
    uncut_cost = float(_cost(np.array(part.shape), halo))
    cut = min(_best_cut(projections, axis, halo) for axis in range(3))
    if cut.cost + _CALL_VOXELS >= uncut_cost:
        if uncut_cost <= _MAX_VOXELS:
            yield tuple(map(slice, (COARSE_MM * first).tolist(), (COARSE_MM * (first + part.shape)).tolist()))
            return
        longest = int(np.argmax(part.shape))
        cut = _Cut(uncut_cost, longest, part.shape[longest] // 2)
    before, after = np.split(part, [cut.index], cut.axis)
    yield from _split(before, first, halo)
    yield from _split(after, first + cut.index * np.eye(3, dtype=int)[cut.axis], halo)


def _best_cut(projections: list[Bools], axis: int, halo: int) -> _Cut:
    """`projections` are the mask's along each of the three axes."""
    planes = []  # The two projections that keep `axis`, with it first.
    for dropped in {0, 1, 2} - {axis}:
        is_first = axis == min({0, 1, 2} - {dropped})
        planes.append(projections[dropped] if is_first else projections[dropped].T)
    if len(planes[0]) < 2:
        return _Cut(np.inf, axis, 0)
    costs_before = _costs_of_first_rows(planes, halo)
    costs_after = _costs_of_first_rows([plane[::-1] for plane in planes], halo)[::-1]
    costs = costs_before + costs_after
    return _Cut(float(costs.min()), axis, int(costs.argmin()) + 1)


def _costs_of_first_rows(planes: list[Bools], halo: int) -> Integers:
    """The cost of the tight box around the first row, the first two rows, and so on to all but the last."""
    sides = [np.arange(1, len(planes[0]))]
    for plane in planes:
        seen = np.logical_or.accumulate(plane)[:-1]
        sides.append(seen.shape[1] - seen[:, ::-1].argmax(axis=1) - seen.argmax(axis=1))
    return _cost(np.array(sides), halo)


def _cost(sides: Integers, halo: int) -> Integers:
    return np.asarray(np.prod(COARSE_MM * sides + 2 * halo + ALIGNMENT - 1, axis=0))
