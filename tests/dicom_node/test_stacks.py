"""However a series is split, interleaved or re-spaced, a volume is of one acquisition, and hides no gap."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset

from pulmonode.dicom_node.series import stack as stack_module
from pulmonode.dicom_node.series.files import Image, Series
from pulmonode.dicom_node.series.stacks import build_stack, find_excess, find_fault, find_stacks

STEPS_MM = st.sampled_from([0.625, 1.0, 1.25, 2.0, 2.5])
TELLS = {
    "number": lambda scan, index: {"AcquisitionNumber": scan + 1},
    "number of each rotation": lambda scan, index: {"AcquisitionNumber": 100 * scan + index // 4},
    "time": lambda scan, index: {"AcquisitionTime": f"120{scan}00"},
    "time of each slice": lambda scan, index: {"AcquisitionTime": f"120{scan}{index / 8:06.3f}"},
    "kernel": lambda scan, index: {"ConvolutionKernel": f"B{scan}0f"},
    "phase": lambda scan, index: {"NominalPercentageOfCardiacPhase": 10.0 * scan},
    "energy": lambda scan, index: {"KVP": 80 + 60 * scan},
    "numbering": lambda scan, index: {"InstanceNumber": 1000 * scan + index},
}


def slab(depths_mm, thickness_mm, scan=0, tell="number", **fields):
    """Headers alone. Each image's path says which acquisition it belongs to."""
    images = []
    for index, depth_mm in enumerate(depths_mm):
        header = Dataset()
        header.update({"Rows": 16, "Columns": 16, "PixelSpacing": [2, 2], "SliceThickness": thickness_mm})
        header.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        header.ImagePositionPatient = [0, 0, round(float(depth_mm), 4)]
        header.update(TELLS[tell](scan, index) | fields)
        images.append(Image(Path(str(scan)), header, 0, (0, 0)))
    return images


def series_of(images, seed=0):
    return Series("1", "2", [images[index] for index in np.random.default_rng(seed).permutation(len(images))])


def scans_in(stack):
    return [int(frame.image.path.name) for frame in stack.slices]


def level_depths_mm(stack):
    return stack.affine[2, 3] + stack.affine[2, 0] * np.arange(len(stack.frames))


@given(
    step_mm=STEPS_MM,
    lengths=st.lists(st.integers(24, 32), min_size=2, max_size=3),
    offset=st.sampled_from([0, 0.2, 1 / 3, 0.5, 1, 2.5]),
    tell=st.sampled_from(list(TELLS)),
    turn_back=st.booleans(),
    seed=st.integers(0, 9),
)
def test_acquisitions_of_one_stretch_are_never_merged(step_mm, lengths, offset, tell, turn_back, seed):
    images = []
    for scan, length in enumerate(lengths):
        depths_mm = (np.arange(length) + scan * offset) * step_mm
        images += slab(depths_mm[::-1] if turn_back and scan % 2 else depths_mm, step_mm, scan, tell)
    series = series_of(images, seed)
    stacks = find_stacks(series)
    assert sorted(map(scans_in, stacks)) == [[scan] * length for scan, length in enumerate(lengths)]
    assert [stack.name for stack in find_stacks(series_of(images, seed + 1))] == [stack.name for stack in stacks]
    for stack in stacks:
        assert len(stack.left_out) == len(lengths) - 1
        assert scans_in(build_stack(series, stack.part)) == scans_in(stack)


@given(
    slabs=st.lists(st.tuples(STEPS_MM, st.integers(24, 30), st.floats(-1.5, 1)), min_size=2, max_size=4),
    tell=st.sampled_from(["number", "time", "numbering"]),
    seed=st.integers(0, 9),
)
def test_slabs_are_joined_without_loss_and_each_level_shows_its_own_depth(slabs, tell, seed):
    images = []
    top_mm = 0
    for scan, (step_mm, length, seam) in enumerate(slabs):
        depths_mm = top_mm + (seam + np.arange(length)) * step_mm
        images += slab(depths_mm, step_mm, scan, tell)
        top_mm = depths_mm[-1]
    (stack,) = find_stacks(series_of(images, seed))
    all_mm = [image.header.ImagePositionPatient[2] for image in images]
    step_mm = stack.levels.step_mm
    assert find_fault(stack) is None
    assert scans_in(stack) == sorted(scans_in(stack))
    assert bool(stack.left_out) == (len(stack.slices) < len(images))
    assert level_depths_mm(stack)[[0, -1]] == pytest.approx([min(all_mm), max(all_mm)], abs=1.01 * step_mm)
    shown_mm = [
        sum(stack.depths_mm[index] * weight for index, weight in level.items()) for level in stack.levels.sources
    ]
    assert shown_mm == pytest.approx(level_depths_mm(stack), abs=0.53 * step_mm)


@given(step_mm=STEPS_MM, missing=st.sets(st.integers(3, 36), min_size=1, max_size=8), tell=st.sampled_from(list(TELLS)))
def test_missing_slices_are_never_bridged(step_mm, missing, tell):
    images = slab(np.arange(40) * step_mm, step_mm, tell=tell)
    (stack,) = find_stacks(series_of([image for index, image in enumerate(images) if index not in missing]))
    assert find_fault(stack).reason == "missing_slices"


@given(keyword=st.sampled_from(["AcquisitionNumber", "InstanceNumber", "KVP"]), seed=st.integers(0, 999))
def test_an_attribute_that_changes_at_random_parts_nothing(keyword, seed):
    images = slab(np.arange(40), 2)
    rng = np.random.default_rng(seed)
    for image, drawn in zip(images, rng.permutation(40) % rng.choice([2, 3, 40]), strict=True):
        image.header.update({keyword: int(drawn)})
    (stack,) = find_stacks(series_of(images))
    assert (len(stack.slices), stack.part, stack.left_out) == (40, None, [])


@given(depth_mm=st.floats(-3000, 3000) | st.floats(0, 75), scan=st.integers(0, 1))
def test_one_extra_image_refuses_nothing(depth_mm, scan):
    images = slab(np.arange(30) * 2.5, 2.5)
    (stack,) = find_stacks(series_of(images + slab([depth_mm], 2.5, scan)))
    assert (find_excess(stack), find_fault(stack)) == (None, None)
    assert stack.levels.step_mm == pytest.approx(2.5, abs=0.02)
    assert {image.header.ImagePositionPatient[2] for image in images} <= set(stack.depths_mm.round(1))


def test_where_slabs_overlap_the_upper_one_stays_whole():
    chest = slab(np.arange(100, 200, 2), 2, 0)
    (stack,) = find_stacks(series_of(chest + slab(np.arange(-99, 130, 2), 2, 1)))
    assert scans_in(stack) == [1] * 100 + [0] * 50


def test_two_fields_of_one_size_are_told_apart():
    left = slab(range(20), 1, 1, AcquisitionNumber=1)
    for image in left:
        image.header.ImagePositionPatient[0] = 150
    assert sorted(map(scans_in, find_stacks(series_of(slab(range(20), 1) + left)))) == [[0] * 20, [1] * 20]


def test_a_photon_counting_chest_is_held_at_a_fifth_of_its_size():
    images = slab(np.arange(1500) * 0.2, 0.2, Rows=1024, Columns=1024, PixelSpacing=[0.35, 0.35])
    (stack,) = find_stacks(Series("1", "2", images))
    assert (find_excess(stack), len(stack.frames), stack.thickness_mm) == (None, 300, 1)
    assert level_depths_mm(stack)[:2] == pytest.approx([0.4, 1.4])


@pytest.mark.parametrize("depths_mm", [[*range(0, 20, 2), *range(20, 30)], np.arange(60) * 0.5])
def test_an_outline_comes_back_from_the_slices_to_the_same_slices(depths_mm, monkeypatch):
    monkeypatch.setattr(stack_module, "MAX_HELD_VOXELS", 40 * 16 * 16)
    (stack,) = find_stacks(series_of(slab(depths_mm, 2)))
    for first_level, length in ((3, 1), (4, 5), (17, 6)):
        planes = stack.on_slices(first_level, np.ones((length, 2, 2), bool))
        off_mm = stack.depths_mm[list(planes)] - level_depths_mm(stack)[first_level : first_level + length].mean()
        assert np.abs(off_mm).max() <= length / 2 + 0.5
        again = stack.on_slices(*stack.on_levels(min(planes), np.array(list(planes.values()))))
        assert again.keys() == planes.keys()
