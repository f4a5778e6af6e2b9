"""Order a series' slices into a stack, and judge its geometry before any pixel is decoded."""

from dataclasses import dataclass

import numpy as np

from pulmonode.dicom_node.series.files import Series, text
from pulmonode.dicom_node.series.frames import Floats, Frame, frames_of
from pulmonode.schema.reasons import NotAnalyzed, Reason

GAP_FACTOR = 1.5
MAX_THICKNESS_MM = 5.0
MIN_SLICES = 5
MAX_VOXELS = 1024 * 1024 * 1024
MAX_EXTENT_MM = (2200, 820, 820)
_MIN_AXIAL_COSINE = np.cos(np.radians(40))
_SAME_PLACE_MM = 0.02
_MAX_STRAY_MM = 0.5


@dataclass(frozen=True)
class Stack:
    """Slices in order along their normal.

    `repeats` pairs a slice's index with another frame at its place. `left_out` counts axial frames on another grid.
    """

    frames: list[Frame]
    repeats: list[tuple[int, Frame]]
    left_out: int

    @property
    def depths_mm(self) -> Floats:
        return np.array([frame.position_mm for frame in self.frames]) @ self.frames[0].normal

    @property
    def step_mm(self) -> float:
        return float(np.median(np.diff(self.depths_mm)))

    @property
    def length_mm(self) -> float:
        return float(np.ptp(self.depths_mm))

    @property
    def thickness_mm(self) -> float:
        """What limits the detail along the stack: the slices' thickness, or their distance if that is more."""
        return round(max(self.step_mm, float(np.median([frame.thickness_mm or 0 for frame in self.frames]))), 2)

    @property
    def affine(self) -> Floats:
        """From (slice, row, column) to LPS millimetres. Under gantry tilt it is sheared."""
        first, last = self.frames[0], self.frames[-1]
        affine = np.eye(4)
        affine[:3, 0] = (last.position_mm - first.position_mm) / (len(self.frames) - 1)
        affine[:3, 1] = first.orientation[3:] * first.pixel_mm[0]
        affine[:3, 2] = first.orientation[:3] * first.pixel_mm[1]
        affine[:3, 3] = first.position_mm
        return affine


def build_stack(series: Series) -> Stack | NotAnalyzed:
    """The largest set of parallel slices in the series, or why there is nothing to decode."""
    grids: list[list[Frame]] = []
    placeless = 0
    for image in series.images:
        frames = frames_of(image)
        placeless += not frames
        for frame in frames:
            grid = next((grid for grid in grids if grid[0].same_plane_grid(frame)), None)
            if grid is None:
                grids.append([frame])
            else:
                grid.append(frame)
    frames = max(grids, key=len, default=[])
    if placeless >= MIN_SLICES and placeless > len(frames):
        return NotAnalyzed(
            Reason.IRREGULAR_GEOMETRY, f"{placeless} images lack a position, orientation or pixel spacing"
        )
    if len(frames) < MIN_SLICES:
        return NotAnalyzed(Reason.NOT_A_VOLUME, f"fewer than {MIN_SLICES} parallel slices, as in a scout or a report")
    if abs(frames[0].normal[2]) < _MIN_AXIAL_COSINE:
        return NotAnalyzed(Reason.NOT_AXIAL, "a coronal, sagittal or oblique reformat")
    parallel = sum(len(grid) for grid in grids if abs(grid[0].normal @ frames[0].normal) > _MIN_AXIAL_COSINE)
    stack = _ordered(frames, left_out=parallel - len(frames))
    if len(stack.frames) < MIN_SLICES:
        return NotAnalyzed(Reason.NOT_A_VOLUME, "repeated slices at one level, as in bolus tracking")
    return _find_excess(stack) or stack


def find_fault(stack: Stack) -> NotAnalyzed | None:
    """Why a stack cannot be analysed safely, if its headers show a reason."""
    return _find_mixed_patients(stack) or find_gap(stack.depths_mm) or _find_stray(stack) or _find_thick(stack)


def find_gap(depths_mm: Floats) -> NotAnalyzed | None:
    """Refuse a stack with missing slices: a nodule could lie in the gap."""
    steps_mm = np.diff(depths_mm)
    usual_mm = np.median(steps_mm)
    if steps_mm.max() <= GAP_FACTOR * usual_mm:
        return None
    return NotAnalyzed(Reason.MISSING_SLICES, f"{steps_mm.max():.1f} mm gap between slices {usual_mm:.1f} mm apart")


def _ordered(frames: list[Frame], left_out: int) -> Stack:
    normal = frames[0].normal
    kept: list[Frame] = []
    repeats = []
    for frame in sorted(frames, key=lambda frame: float(frame.position_mm @ normal)):
        if kept and (frame.position_mm - kept[-1].position_mm) @ normal < _SAME_PLACE_MM:
            repeats.append((len(kept) - 1, frame))
        else:
            kept.append(frame)
    return Stack(kept, repeats, left_out)


def _find_excess(stack: Stack) -> NotAnalyzed | None:
    first = stack.frames[0]
    voxels = (len(stack.frames) + len(stack.repeats)) * first.shape[0] * first.shape[1]
    if voxels > MAX_VOXELS:
        return NotAnalyzed(Reason.TOO_LARGE, f"{voxels:,} voxels; the limit is {MAX_VOXELS:,}")
    extent_mm = [float(np.linalg.norm(stack.affine[:3, 0])) * len(stack.frames), *(first.pixel_mm * first.shape)]
    if (np.array(extent_mm) > MAX_EXTENT_MM).any():
        found, limit = (" x ".join(f"{side:.0f}" for side in sides) for sides in (extent_mm, MAX_EXTENT_MM))
        return NotAnalyzed(Reason.TOO_LARGE, f"a field of {found} mm; the limit is {limit} mm")
    if min(extent_mm) < 3:
        return NotAnalyzed(Reason.NOT_A_VOLUME, "a field less than 3 mm across")
    return None


def _find_mixed_patients(stack: Stack) -> NotAnalyzed | None:
    headers = [frame.image.header for frame in [*stack.frames, *(frame for _, frame in stack.repeats)]]
    for keyword in ("PatientID", "PatientName"):
        if len({text(header, keyword).rstrip("^=").casefold() for header in headers} - {""}) > 1:
            return NotAnalyzed(Reason.MIXED_PATIENTS, f"the slices differ in {keyword}")
    return None


def _find_stray(stack: Stack) -> NotAnalyzed | None:
    positions_mm = np.array([frame.position_mm for frame in stack.frames])
    stray_mm = np.linalg.norm(positions_mm - np.linspace(positions_mm[0], positions_mm[-1], len(positions_mm)), axis=1)
    if stray_mm.max() <= _MAX_STRAY_MM:
        return None
    return NotAnalyzed(Reason.IRREGULAR_GEOMETRY, f"a slice lies {stray_mm.max():.1f} mm off the series' even grid")


def _find_thick(stack: Stack) -> NotAnalyzed | None:
    if stack.thickness_mm <= MAX_THICKNESS_MM + 0.05:
        return None
    return NotAnalyzed(
        Reason.THICK_SLICES, f"slices of {stack.thickness_mm:g} mm; the limit is {MAX_THICKNESS_MM:g} mm"
    )
