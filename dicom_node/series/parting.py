"""Tell apart the acquisitions, phases and reconstructions that share a grid in one series.

No attribute parts frames by itself, as scanners change most of them within one scan. An attribute only cuts the frames
into slabs. Slabs that show the same stretch of the body go into different stacks, and the others are joined end to end.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from pulmonode.dicom_node.series import spacing
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.dicom_node.series.numbers import Floats, whole_number
from pulmonode.dicom_node.series.spacing import SAME_PLACE_MM

_RECONSTRUCTION = (
    "RescaleType",
    "ImageType",
    "FrameType",
    "ConvolutionKernel",
    "KVP",
    "MonoenergeticEnergyEquivalent",
    "SliceThickness",
)
_PHASE = (
    "StackID",
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "NominalPercentageOfCardiacPhase",
    "NominalPercentageOfRespiratoryPhase",
    "TriggerTime",
)
_ACQUISITION = ("AcquisitionNumber", "FrameAcquisitionNumber")
_UNQUOTED = ("FrameOfReferenceUID", "SeriesDescription", "ImageComments", "ContrastBolusAgent")
_PAUSE_S = 3
_MIN_SLAB = 3
_TIME = re.compile(r"(?:\d{8})?(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)")


@dataclass(frozen=True)
class Slab:
    """Frames that belong together, and what tells them from the others."""

    name: str
    frames: list[Frame]

    @cached_property
    def depths_mm(self) -> Floats:
        """In the frames' order, and growing towards the head."""
        normal = self.frames[0].normal
        return np.asarray(np.array([frame.position_mm for frame in self.frames]) @ normal * np.sign(normal[2]))

    @property
    def is_even(self) -> bool:
        return spacing.is_even(np.sort(self.depths_mm))

    def covers(self, depths_mm: Floats) -> NDArray[np.bool_]:
        """Which depths lie at one of the slab's slices, or between two with no slice missing."""
        places_mm = np.sort(self.depths_mm)
        places_mm = places_mm[np.diff(places_mm, prepend=-np.inf) >= SAME_PLACE_MM]
        covered = np.abs(depths_mm[:, None] - places_mm).min(axis=1) < SAME_PLACE_MM
        if len(places_mm) > 1:
            steps_mm = np.diff(places_mm)
            closed = np.array([False, *(steps_mm <= spacing.GAP_FACTOR * spacing.usual_nearby(steps_mm)), False])
            covered |= closed[np.searchsorted(places_mm, depths_mm)]
        return np.asarray(covered)


def part(frames: list[Frame]) -> list[Slab]:
    """The stacks among the frames of one grid. Frames that are in none lie where joined slabs overlap."""
    return _part(Slab("", frames), _CUTS)


def _part(whole: Slab, cuts: Sequence[Callable[[Slab], list[Slab]]]) -> list[Slab]:
    if not cuts:
        return [whole]
    slabs = cuts[0](whole)
    in_slabs = sum(len(slab.frames) for slab in slabs if len(slab.frames) >= _MIN_SLAB)
    if len(slabs) == 1 or 2 * in_slabs < len(whole.frames):
        return _part(whole, cuts[1:])
    chains = _chain(slabs)
    names = [
        ", ".join(filter(None, [whole.name, chain[0].name])) if len(chains) > 1 else whole.name for chain in chains
    ]
    stacks = [Slab(name, _join(chain)) for name, chain in zip(names, chains, strict=True)]
    kept_all = len(stacks) == 1 and len(stacks[0].frames) == len(whole.frames)
    # An attribute that would tear holes in an even stack says nothing about it.
    if kept_all or (whole.is_even and not all(stack.is_even for stack in stacks)):
        return _part(whole, cuts[1:])
    return [found for stack in stacks for found in _part(stack, cuts[1:])]


def _chain(slabs: list[Slab]) -> list[list[Slab]]:
    """In the order of scanning, each slab continues the latest chain that does not show the same stretch."""
    chains: list[list[Slab]] = []
    for slab in sorted(slabs, key=lambda slab: (min(map(_order, slab.frames)), slab.name)):
        chain = next((chain for chain in reversed(chains) if not _repeats(slab, chain)), None)
        if chain is None:
            chains.append([slab])
        else:
            chain.append(slab)
    return chains


def _repeats(slab: Slab, chain: list[Slab]) -> bool:
    others = Slab("", [frame for link in chain for frame in link.frames])
    return bool(max(others.covers(slab.depths_mm).mean(), slab.covers(others.depths_mm).mean()) > 0.5)


def _join(chain: list[Slab]) -> list[Frame]:
    """Where slabs overlap, the upper one stays whole: a chest then keeps its bases, and not the abdomen's."""
    slabs = sorted(chain, key=lambda slab: -slab.depths_mm.max())
    frames = list(slabs[0].frames)
    for slab in slabs[1:]:
        covered = Slab("", frames).covers(slab.depths_mm)
        frames += [frame for frame, is_covered in zip(slab.frames, covered, strict=True) if not is_covered]
    return frames


def _grouped(whole: Slab, keys: Iterable[Hashable], name: Callable[[Hashable], str]) -> list[Slab]:
    groups = defaultdict(list)
    for key, frame in zip(keys, whole.frames, strict=True):
        groups[key].append(frame)
    return [Slab(name(key), frames) for key, frames in groups.items()]


def _by_attribute(keyword: str, whole: Slab) -> list[Slab]:
    def name(written: Hashable) -> str:
        """Free text could name the patient."""
        return f"one {keyword}" if keyword in _UNQUOTED else f"{keyword} {str(written)[:64] or 'absent'}"

    return _grouped(whole, (frame.attributes.text(keyword) for frame in whole.frames), name)


def _by_field(whole: Slab) -> list[Slab]:
    corners_mm = (tuple(np.round(frame.position_mm[:2]).tolist()) for frame in whole.frames)
    return _grouped(whole, corners_mm, lambda corner_mm: f"the field at {corner_mm} mm")


def _by_time(pause_s: float, whole: Slab) -> list[Slab]:
    times_s = np.array([_time_s(frame) for frame in whole.frames])
    moments_s = np.unique(times_s)
    starts_s = moments_s[np.diff(moments_s, prepend=-np.inf) > pause_s]
    after_s = starts_s[np.searchsorted(starts_s, times_s, side="right") - 1] - starts_s[0]
    return _grouped(whole, after_s.tolist(), lambda seconds: f"the acquisition at {seconds:g} s")


def _by_numbering(whole: Slab) -> list[Slab]:
    """Each stretch over which the images, by their numbers, move one way in even steps."""
    numbers = [_number(frame) for frame in whole.frames]
    if len(set(numbers)) < len(numbers):
        return [whole]
    order = sorted(range(len(numbers)), key=numbers.__getitem__)
    depths_mm = whole.depths_mm[order]
    firsts = np.arange(len(order))
    for run in spacing.even_runs(depths_mm):
        firsts[run] = run.start
    keys = [numbers[order[first]] for first in firsts[np.argsort(order)]]
    return _grouped(whole, (instance + index for instance, index in keys), lambda first: f"image {first} onwards")


def _time_s(frame: Frame) -> float:
    for keyword in ("FrameAcquisitionDateTime", "AcquisitionTime", "AcquisitionDateTime"):
        if match := _TIME.match(frame.attributes.text(keyword)):
            return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
    return 0


def _number(frame: Frame) -> tuple[int, int]:
    return whole_number(frame.image.header, "InstanceNumber", 0), frame.index


def _order(frame: Frame) -> tuple[float, ...]:
    return _time_s(frame), whole_number(frame.image.header, "AcquisitionNumber", 0), *_number(frame)


_CUTS: list[Callable[[Slab], list[Slab]]] = [
    *(partial(_by_attribute, keyword) for keyword in (*_RECONSTRUCTION, *_PHASE, *_UNQUOTED)),
    _by_field,
    partial(_by_time, _PAUSE_S),
    *(partial(_by_attribute, keyword) for keyword in _ACQUISITION),
    partial(_by_time, 0),
    _by_numbering,
]
