import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from pulmonode.models.imaging.measure import Appearance, axial_axes, measure
from pulmonode.models.imaging.volume import Volume

AFFINE = np.array([[0, 0, 0.5, 0], [0, 0.7, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1]])
SOLID = Appearance("solid")


def ellipsoid(long_mm, short_mm, angle=0.0, height_mm=38, center=(10, 30, 40)):
    z, y, x = (np.indices((21, 61, 81)).T - center).T * np.array([2, 0.7, 0.5])[:, None, None, None]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    return (2 * along / long_mm) ** 2 + (2 * across / short_mm) ** 2 + (2 * z / height_mm) ** 2 < 1


def filled(mask, hu, around_hu=-850):
    return Volume(np.where(mask, hu, around_hu).astype(np.int16), AFFINE)


@given(st.floats(14, 30), st.floats(5, 12), st.floats(0, np.pi))
def test_axes_are_axial_whatever_the_angle_and_pixel_shape(long_mm, short_mm, angle):
    mask = ellipsoid(long_mm, short_mm, angle)
    found = measure(filled(mask, 30), mask, SOLID)
    assert (found.axes.long_mm, found.axes.short_mm) == pytest.approx((long_mm, short_mm), abs=1.3)
    assert found.volume_mm3 == pytest.approx(np.pi / 6 * long_mm * short_mm * 38, rel=0.05)
    assert (found.core_hu, found.calcification, found.solid_core) == (30, None, None)


def test_the_axes_of_balls_are_not_biased():
    rng = np.random.default_rng(0)
    errors_mm = []
    for size_mm in rng.uniform(4, 20, 40):
        mask = ellipsoid(size_mm, size_mm, center=(10, 30 + rng.random(), 40 + rng.random()))
        axes = axial_axes(filled(mask, 30), mask)
        errors_mm.append((axes.long_mm + axes.short_mm) / 2 - size_mm)
    assert np.mean(errors_mm) == pytest.approx(0, abs=0.2)


def test_a_blurred_solid_nodule_does_not_read_as_fat():
    mask = ellipsoid(10, 10, height_mm=10)
    hu = ndimage.gaussian_filter(filled(mask, 40).hu, (0.5, 1, 1))
    assert hu[mask].mean() < -90
    assert measure(Volume(hu, AFFINE), mask, SOLID).core_hu == pytest.approx(40, abs=30)


def test_a_cavity_does_not_count_in_the_density():
    mask = ellipsoid(30, 30)
    assert measure(filled(mask & ~ellipsoid(18, 18, height_mm=22), 40), mask, SOLID).core_hu == 40


def test_a_part_solid_nodule_reports_its_core():
    found = measure(filled(ellipsoid(8, 6), 20, -600), ellipsoid(20, 16), Appearance("part-solid"))
    assert found.solid_core.long_axis_mm == pytest.approx(8, abs=1)


@pytest.mark.parametrize(
    ("hu", "looks_benign", "expected"), [(900, True, "benign pattern"), (900, False, "other"), (40, True, None)]
)
def test_calcification_needs_calcium_and_its_pattern_is_the_networks(hu, looks_benign, expected):
    volume = filled(ellipsoid(6, 6), hu, 40)
    assert measure(volume, ellipsoid(12, 12), Appearance("solid", False, looks_benign)).calcification == expected


def test_one_voxel_can_be_measured():
    found = measure(Volume(np.full((1, 1, 1), 900, np.int16), AFFINE), np.ones((1, 1, 1), bool), SOLID)
    assert 0 < found.axes.short_mm <= found.axes.long_mm <= 0.7
    assert (found.core_hu, found.calcification) == (900, "other")
