"""Grow and shrink masks by shifting them, which is several times as fast as scipy's filters."""

from typing import Any, TypeVar

import numpy as np

from pulmonode.models.imaging.volume import Bools

A = TypeVar("A")


def dilate(mask: Bools, reach: int | tuple[int, int, int]) -> Bools:
    """Dilate by a box that reaches this far along each axis."""
    for axis, left in enumerate(np.broadcast_to(reach, 3).tolist()):
        done = 0
        while done < left:
            by = min(done + 1, left - done)
            mask = spread(mask, mask.copy(), axis, by, np.logical_or)
            done += by
    return mask


def erode(mask: Bools, reach: int | tuple[int, int, int]) -> Bools:
    """Erode. The array's edge is no border."""
    return ~dilate(~mask, reach)


def geodesic_dilate(seeds: Bools, within: Bools, steps: int) -> Bools:
    for _ in range(steps):
        wider = seeds.copy()
        for axis in range(3):
            spread(seeds, wider, axis, 1, np.logical_or)
        seeds = seeds | (wider & within)
    return seeds


def spread(source: A, into: A, axis: int, by: int, combine: Any) -> A:
    """Combine each element of an array or tensor with the source's that lie `by` before and after it."""
    lower, upper = ((slice(None),) * axis + (side,) for side in (slice(None, -by), slice(by, None)))
    given: Any = source
    out: Any = into
    for here, there in ((lower, upper), (upper, lower)):
        combine(out[here], given[there], out=out[here])
    return into
