"""Cover the search region with boxes that hold few other voxels, counting the halo that each box needs."""

from collections.abc import Iterable, Iterator

import numpy as np

from pulmonode.models.imaging.sampling import COARSE_MM
from pulmonode.models.imaging.volume import Bools, bounding_box
from pulmonode.models.networks.unet import ALIGNMENT

Box = tuple[slice, ...]

_MAX_VOXELS = 8e6  # It bounds the memory of the network's first layers.
_CALL_VOXELS = 2e5  # What one more call of the network costs.


def tiles(region: Bools, ranges: Iterable[range], halo: int) -> Iterator[Box]:
    """Boxes on the 1 mm grid that cover the coarse `region` in the given ranges of slices, and do not overlap."""
    for span in ranges:
        levels = slice(span.start // COARSE_MM, -(-span.stop // COARSE_MM))
        if region[levels].any():
            for z, y, x in _split(region[levels], np.array([levels.start, 0, 0]), halo):
                yield slice(max(z.start, span.start), min(z.stop, span.stop)), y, x


def _split(part: Bools, first: np.ndarray, halo: int) -> Iterator[Box]:
    """Cut where that saves the most, again and again."""
    tight = bounding_box(part)
    part, first = part[tight], first + [side.start for side in tight]
    shadows = [np.asarray(part.any(axis=axis)) for axis in range(3)]
    whole, (cost, axis, at) = (
        _cost(np.array(part.shape), halo),
        min(_best_cut(shadows, axis, halo) for axis in range(3)),
    )
    if cost + _CALL_VOXELS >= whole > _MAX_VOXELS:
        axis = int(np.argmax(part.shape))
        at = part.shape[axis] // 2
    elif cost + _CALL_VOXELS >= whole:
        yield tuple(
            slice(COARSE_MM * low, COARSE_MM * (low + n)) for low, n in zip(first.tolist(), part.shape, strict=True)
        )
        return
    for half, shift in zip(np.split(part, [at], axis), (0, at), strict=True):
        yield from _split(half, first + shift * np.eye(3, dtype=int)[axis], halo)


def _best_cut(shadows: list[Bools], axis: int, halo: int) -> tuple[float, int, int]:
    """The cost of the two tight boxes after the best cut across an axis. `shadows` are the mask's projections."""
    planes = [
        shadows[gone] if axis == min({0, 1, 2} - {gone}) else shadows[gone].T for gone in range(3) if gone != axis
    ]
    if (length := len(planes[0])) < 2:
        return np.inf, axis, 0
    costs = []
    for order in (slice(None), slice(None, None, -1)):
        so_far = [np.logical_or.accumulate(plane[order])[:-1] for plane in planes]
        extents = [seen.shape[1] - seen[:, ::-1].argmax(axis=1) - seen.argmax(axis=1) for seen in so_far]
        costs.append(_cost(np.array([np.arange(1, length), *extents]), halo)[order])
    best = int((total := costs[0] + costs[1]).argmin())
    return float(total[best]), axis, best + 1


def _cost(sides: np.ndarray, halo: int) -> np.ndarray:
    return np.asarray(np.prod(COARSE_MM * sides + 2 * halo + ALIGNMENT - 1, axis=0))
