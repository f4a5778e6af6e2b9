import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulmonode.models.imaging.measure import measure
from pulmonode.models.imaging.volume import Volume

AFFINE = np.array([[0, 0, 0.5, 0], [0, 0.7, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1]])


def ellipsoid(long_mm, short_mm, angle=0.0):
    z, y, x = (np.indices((21, 61, 81)).T - [10, 30, 40]).T * np.array([2, 0.7, 0.5])[:, None, None, None]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    return (2 * along / long_mm) ** 2 + (2 * across / short_mm) ** 2 + (z / 19) ** 2 < 1


@given(st.floats(14, 30), st.floats(5, 12), st.floats(0, np.pi))
def test_axes_are_axial_whatever_the_angle_and_pixel_shape(long_mm, short_mm, angle):
    mask = ellipsoid(long_mm, short_mm, angle)
    found = measure(Volume(np.full(mask.shape, 30, np.int16), AFFINE), mask, "solid")
    assert (found.axes.long_mm, found.axes.short_mm) == pytest.approx((long_mm, short_mm), abs=1)
    assert found.volume_mm3 == pytest.approx(np.pi / 6 * long_mm * short_mm * 38, rel=0.05)
    assert (found.mean_hu, found.calcified, found.solid_core) == (30, False, None)


def test_a_part_solid_nodule_reports_its_core():
    hu = np.where(ellipsoid(8, 6), 20, -600).astype(np.int16)
    assert measure(Volume(hu, AFFINE), ellipsoid(20, 16), "part-solid").solid_core.long_axis_mm == pytest.approx(
        8, abs=0.7
    )


def test_one_voxel_can_be_measured():
    found = measure(Volume(np.full((1, 1, 1), 900, np.int16), AFFINE), np.ones((1, 1, 1), bool), "solid")
    assert (found.axes.long_mm, found.axes.short_mm, found.calcified) == (pytest.approx(0.7), pytest.approx(0.5), True)
