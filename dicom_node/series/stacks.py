"""Find the stacks in a series, and judge them before any pixel is decoded."""

from collections import Counter
from dataclasses import replace

import numpy as np

from pulmonode.dicom_node.series.files import Series, text
from pulmonode.dicom_node.series.frames import Frame, read_frames
from pulmonode.dicom_node.series.parting import part
from pulmonode.dicom_node.series.spacing import MAX_STRAY_MM
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.schema.reasons import NotAnalyzed, Reason
from pulmonode.schema.series_part import SeriesPart

MAX_THICKNESS_MM = 5.0
MIN_SLICES = 5
MAX_VOXELS = 2**31
MAX_EXTENT_MM = (2200, 820, 820)
_MIN_AXIAL_COSINE = np.cos(np.radians(40))
_MAX_STRAGGLERS = 2
MIN_SCATTERED = 20


def find_stacks(series: Series) -> list[Stack] | NotAnalyzed:
    """The series' axial stacks, longest first, or why it has none."""
    grids, unplaced = _grids_of(series)
    if refusal := _find_no_volume(series, grids, unplaced):
        return refusal
    axial = [grid for grid in grids if _is_axial(grid[0])]
    stacks = _named_apart([stack for grid in axial for stack in _stacks_on(grid, is_largest=grid is grids[0])])
    volumes = sorted(
        (stack for stack in stacks if len(stack.slices) >= MIN_SLICES), key=lambda stack: -len(stack.slices)
    )
    if not volumes:
        return NotAnalyzed(Reason.NOT_A_VOLUME, "repeated slices at a few levels, as in bolus tracking")
    stray = sum(map(len, axial)) - sum(map(_count, volumes))
    rest = [f"{_images(stray)} where slabs overlap, apart from the rest or on another grid"] if stray else []
    rest += [f"{_images(count)} whose {fault}" for fault, count in unplaced.items()]
    return [
        replace(stack, left_out=[*(_describe(other) for other in volumes if other is not stack), *rest])
        for stack in volumes
    ]


def build_stack(series: Series, stored: SeriesPart | None = None) -> Stack | NotAnalyzed:
    """The stack of an earlier result: the part that it names, or else all of the series' largest grid."""
    if stored is None:
        grids, unplaced = _grids_of(series)
        if refusal := _find_no_volume(series, grids, unplaced):
            return refusal
        stack = Stack.of(grids[0])
    else:
        stacks = find_stacks(series)
        if isinstance(stacks, NotAnalyzed):
            return stacks
        named = [stack for stack in stacks if (stack.name or "") == stored.name]
        if not named:
            return NotAnalyzed(Reason.MISSING_SLICES, "the series no longer holds this stack")
        stack = named[0].between(stored.from_mm, stored.to_mm)
    if len(stack.slices) < MIN_SLICES:
        return NotAnalyzed(Reason.NOT_A_VOLUME, f"fewer than {MIN_SLICES} slices")
    return find_excess(stack) or stack


def find_scattered(series: list[Series]) -> NotAnalyzed | None:
    """Whether series that are each too short for a volume are together one scan, which lost its UIDs."""
    pooled = Series("", "", [image for short in series for image in short.images])
    grids, _ = _grids_of(pooled)
    slices = Stack.of(grids[0]).slices if grids and _is_axial(grids[0][0]) else []
    headers = [frame.image.header for frame in slices]
    count = len({(text(header, "StudyInstanceUID"), text(header, "SeriesInstanceUID")) for header in headers})
    if len(slices) < MIN_SCATTERED or count == 1:
        return None
    return NotAnalyzed(
        Reason.IRREGULAR_GEOMETRY,
        f"{len(slices)} slices of one scan bear {count} different SeriesInstanceUIDs or StudyInstanceUIDs",
    )


def find_excess(stack: Stack) -> NotAnalyzed | None:
    first = stack.slices[0]
    extent_mm = [float(np.linalg.norm(stack.positions_mm[-1] - stack.positions_mm[0])), *(first.pixel_mm * first.shape)]
    if min(extent_mm) < 3:
        return NotAnalyzed(Reason.NOT_A_VOLUME, "a field less than 3 mm across")
    return find_too_large(extent_mm, stack.voxels, MAX_VOXELS)


def find_too_large(extent_mm: list[float], voxels: int, max_voxels: int) -> NotAnalyzed | None:
    if (np.array(extent_mm) > MAX_EXTENT_MM).any():
        found, limit = (" x ".join(f"{side:.0f}" for side in sides) for sides in (extent_mm, MAX_EXTENT_MM))
        return NotAnalyzed(Reason.TOO_LARGE, f"a field of {found} mm; the limit is {limit} mm")
    if voxels > max_voxels:
        return NotAnalyzed(Reason.TOO_LARGE, f"{voxels:,} voxels; the limit is {max_voxels:,}")
    return None


def find_fault(stack: Stack) -> NotAnalyzed | None:
    """Why a stack cannot be analysed safely, if its headers show a reason."""
    return _find_gap(stack) or _find_shift(stack) or find_thick(stack.thickness_mm)


def find_thick(thickness_mm: float) -> NotAnalyzed | None:
    if thickness_mm <= MAX_THICKNESS_MM + 0.05:
        return None
    return NotAnalyzed(Reason.THICK_SLICES, f"slices of {thickness_mm:g} mm; the limit is {MAX_THICKNESS_MM:g} mm")


def find_mixed_patients(series: Series) -> NotAnalyzed | None:
    for keyword in ("PatientID", "PatientName"):
        if len({text(image.header, keyword).rstrip("^=").casefold() for image in series.images} - {""}) > 1:
            return NotAnalyzed(Reason.MIXED_PATIENTS, f"the slices differ in {keyword}")
    return None


def _grids_of(series: Series) -> tuple[list[list[Frame]], Counter[str]]:
    """The frames by matrix, angle and pixel size, largest set first; and those without a place, counted by cause."""
    grids: list[list[Frame]] = []
    unplaced: Counter[str] = Counter()
    for image in series.images:
        frames, faults = read_frames(image)
        unplaced.update(faults)
        for frame in frames:
            grid = next((grid for grid in grids if grid[0].same_plane_grid(frame)), None)
            if grid is None:
                grids.append([frame])
            else:
                grid.append(frame)
    return sorted(grids, key=len, reverse=True), unplaced


def _find_no_volume(series: Series, grids: list[list[Frame]], unplaced: Counter[str]) -> NotAnalyzed | None:
    largest = len(grids[0]) if grids else 0
    if unplaced.total() >= MIN_SLICES and unplaced.total() > largest:
        ((fault, count),) = unplaced.most_common(1)
        reason = Reason.NOT_HOUNSFIELD if fault.startswith("Rescale") else Reason.IRREGULAR_GEOMETRY
        return NotAnalyzed(reason, f"{fault} in {_images(count)}")
    if largest < MIN_SLICES and series.damaged:
        return NotAnalyzed(Reason.CORRUPT_HEADERS, f"{series.damaged} files have a header that cannot be parsed")
    if largest < MIN_SLICES:
        return NotAnalyzed(Reason.NOT_A_VOLUME, f"fewer than {MIN_SLICES} parallel slices, as in a scout or a report")
    if not any(len(grid) >= MIN_SLICES and _is_axial(grid[0]) for grid in grids):
        return NotAnalyzed(Reason.NOT_AXIAL, "a coronal, sagittal or oblique reformat")
    return None


def _is_axial(frame: Frame) -> bool:
    return bool(abs(frame.normal[2]) >= _MIN_AXIAL_COSINE)


def _stacks_on(grid: list[Frame], is_largest: bool) -> list[Stack]:
    rows, columns = grid[0].shape
    grid_name = "" if is_largest else f"{rows} x {columns} pixels of {grid[0].pixel_mm.max():.2f} mm"
    stacks = []
    for slab in part(grid):
        stack = _without_stragglers(Stack.of(slab.frames))
        is_all = is_largest and _count(stack) == len(grid)
        stacks.append(replace(stack, name=None if is_all else ", ".join(filter(None, [grid_name, slab.name]))))
    return stacks


def _without_stragglers(stack: Stack) -> Stack:
    """An image or two beyond a gap at either end are extras, and no part of the scan."""
    if len(stack.slices) < 2 * MIN_SLICES:
        return stack
    gaps = np.flatnonzero(stack.gaps)
    last = len(stack.slices) - 1
    first_kept = gaps[gaps < _MAX_STRAGGLERS].max(initial=-1) + 1
    last_kept = gaps[gaps >= last - _MAX_STRAGGLERS].min(initial=last)
    return stack.between(stack.depths_mm[first_kept], stack.depths_mm[last_kept])


def _named_apart(stacks: list[Stack]) -> list[Stack]:
    seen: Counter[str] = Counter()
    named = []
    for stack in stacks:
        name = stack.name or ""
        seen[name] += 1
        named.append(stack if seen[name] == 1 else replace(stack, name=f"{name} ({seen[name]})"))
    return named


def _count(stack: Stack) -> int:
    return len(stack.slices) + len(stack.repeats)


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count} images"


def _describe(stack: Stack) -> str:
    return f"{stack.name or 'another matrix or angle'} ({_images(_count(stack))})"


def _find_gap(stack: Stack) -> NotAnalyzed | None:
    """A nodule could lie in a gap."""
    if not stack.gaps.any():
        return None
    widest_mm = np.diff(stack.depths_mm)[stack.gaps].max()
    return NotAnalyzed(Reason.MISSING_SLICES, f"{widest_mm:.1f} mm gap between slices {stack.step_mm:.1f} mm apart")


def _find_shift(stack: Stack) -> NotAnalyzed | None:
    if stack.shifts_mm.max() <= 2 * MAX_STRAY_MM:
        return None
    return NotAnalyzed(Reason.IRREGULAR_GEOMETRY, f"a slice lies {stack.shifts_mm.max():.1f} mm aside from the next")
