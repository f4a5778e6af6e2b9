"""Set cubes and outlined nodules into whole scans, so that they pass through every stage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage, signal

from pulmonode.models.data.dataset import Case, Labels, Outlined
from pulmonode.models.data.implants import BLOCK, Implant, paste
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.sampling import COARSE_MM, Voxels, as_tensor, cut, to_coarse, window
from pulmonode.models.imaging.volume import Bools, Floats, Volume

_SIDE = 48
_CELLS = _SIDE // COARSE_MM
_FEATHER = 6
_CUBES_PER_SCAN = 9
_PASTED_PER_SCAN = 16
_SPARE_MM = 15
_AERATED_HU = -650


def composites(cubes: Sequence[Case], hosts: Sequence[Case]) -> Iterator[tuple[Case, list[Case]]]:
    """Copies of the hosts whose only reference nodules are those of the cubes, set in where the surroundings match."""
    waiting = list(cubes)
    fruitless = 0
    for turn in range(len(cubes) * len(hosts)):
        if not waiting:
            return
        if fruitless == len(hosts):
            raise DataError("the validation scans have no room for the validation cubes")
        case, placed = _fill(hosts[turn % len(hosts)], waiting[:_CUBES_PER_SCAN])
        waiting = [cube for cube in waiting if cube not in placed]
        fruitless = 0 if placed else fruitless + 1
        if placed:
            yield case, placed


def with_pasted(nodules: Sequence[Outlined], hosts: Sequence[Case]) -> Iterator[tuple[Case, list[Outlined]]]:
    """The same for nodules that come without their surroundings. They go to random places in aerated lung."""
    rng = np.random.default_rng(0)
    for turn, start in enumerate(range(0, len(nodules), _PASTED_PER_SCAN)):
        host = hosts[turn % len(hosts)]
        hu = torch.from_numpy(np.array(host.volume.hu))
        depth_mm = ndimage.distance_transform_edt(host.chest.lungs) * COARSE_MM
        margin = BLOCK // 2 // COARSE_MM + 2
        inner = (slice(margin, -margin),) * 3
        free = np.zeros(depth_mm.shape, bool)
        free[inner] = host.chest.coarse_on_host.hu[inner] < _AERATED_HU
        for row in np.vstack([host.labels.nodules, host.labels.excluded]):
            _reserve(free, host.chest.coarse.to_index(row[:3]), (_SPARE_MM + row[3]) / COARSE_MM)
        placed = []
        rows = []
        for nodule in nodules[start : start + _PASTED_PER_SCAN]:
            cells = np.argwhere(free & (depth_mm > nodule.diameter_mm / 2 + COARSE_MM))
            if not len(cells):
                continue
            cell = cells[rng.integers(len(cells))]
            implant = Implant.of(nodule)
            first = cell * COARSE_MM - BLOCK // 2
            box = tuple(map(slice, first, first + BLOCK))
            hu[box] = paste(hu[box].float(), implant.hu, implant.opacity).round().short()
            _reserve(free, cell.astype(float), (2 * _SPARE_MM + nodule.diameter_mm / 2) / COARSE_MM)
            placed.append(nodule)
            rows.append([*host.volume.to_lps(first + implant.center), nodule.diameter_mm])
        labels = Labels(np.reshape(rows, (-1, 4)), np.empty((0, 4)))
        yield replace(host, volume=Volume(hu.numpy(), host.volume.affine), labels=labels), placed


def _fill(host: Case, cubes: list[Case]) -> tuple[Case, list[Case]]:
    hu = np.array(host.volume.hu)
    coarse = _levels(host.chest.coarse)
    if min(coarse.shape) <= _CELLS + 1:
        return host, []
    # Indexed by a block's first cell. Places are not picked by the search region, which is under test.
    free = _by_first_cell(ndimage.maximum_filter(host.chest.lungs, 9))
    for row in host.labels.nodules:
        _reserve(
            free, host.chest.coarse.to_index(row[:3]) - _CELLS / 2, (_SIDE / 2 + _SPARE_MM + row[3] / 2) / COARSE_MM
        )
    placed = []
    nodules = []
    for cube in cubes:
        if not free.any():
            break
        nodule = cube.own_nodule
        center = cube.volume.to_index(nodule[:3])
        first = np.round(center - (_SIDE - 1) / 2).astype(int)
        block = cut(cube.voxels.hu, first, _SIDE).float()
        cell = np.array(
            np.unravel_index(np.where(free, _mismatch(coarse, block, nodule[3]), np.inf).argmin(), free.shape)
        )
        box = tuple(slice(start, start + _SIDE) for start in cell * COARSE_MM)
        hu[box] = as_tensor(hu[box]).lerp(block, _alpha()).round().numpy()
        _reserve(free, cell.astype(float), _CELLS)
        placed.append(cube)
        nodules.append([*host.volume.to_lps(cell * COARSE_MM + center - first), nodule[3]])
    labels = Labels(np.reshape(nodules, (-1, 4)), np.empty((0, 4)))
    return replace(host, volume=Volume(hu, host.volume.affine), labels=labels), placed


def _levels(grid: Voxels) -> Floats:
    return np.asarray(window(grid.hu.clamp(max=100)).numpy())


def _mismatch(coarse: Floats, block: torch.Tensor, diameter_mm: float) -> Floats:
    """Squared difference, but for a constant, between the host and the block outside its nodule."""
    template = _levels(to_coarse(Voxels(block.short(), np.eye(4))))
    radius_mm = np.linalg.norm(np.indices(template.shape) - (_CELLS - 1) / 2, axis=0) * COARSE_MM
    shell = (radius_mm > diameter_mm / 2 + 3).astype(np.float32)
    squares, products = (
        signal.correlate(host, kernel, "valid", "fft")
        for host, kernel in ((coarse**2, shell), (coarse, shell * template))
    )
    return np.asarray(squares - 2 * products)[:-1, :-1, :-1]


def _by_first_cell(mask: Bools) -> Bools:
    return mask[tuple(slice(_CELLS // 2, n - _CELLS // 2) for n in mask.shape)].copy()


def _reserve(free: Bools, cell: Floats, reach: float) -> None:
    free[tuple(slice(max(round(index - reach), 0), max(round(index + reach), 0)) for index in cell)] = False


def _alpha() -> torch.Tensor:
    ramp = ((_SIDE / 2 - (torch.arange(_SIDE) - (_SIDE - 1) / 2).abs()) / _FEATHER).clamp(max=1)
    return ramp[:, None, None] * ramp[:, None] * ramp
