import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulmonode.models.imaging.sampling import Voxels, patches, to_1mm, to_coarse
from pulmonode.models.imaging.volume import Volume

SLOPE = np.array([7.0, -5.0, 9.0])
spacings = st.lists(st.floats(0.5, 3).map(lambda mm: round(mm, 3)), min_size=3, max_size=3)
signs = st.lists(st.sampled_from([-1, 1]), min_size=3, max_size=3)


def ramp(spacing_mm, order=(0, 1, 2), sign=(1, 1, 1)):
    """A volume whose HU is a linear function of the patient coordinates."""
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[:, order] * np.multiply(spacing_mm, sign)
    shape = (40 / np.array(spacing_mm)).astype(int)
    index = np.moveaxis(np.indices(shape), 0, -1)
    return Volume(np.round(index @ affine[:3, :3].T @ SLOPE).astype(np.int16), affine)


@given(spacings, st.permutations([0, 1, 2]), signs)
def test_resampling_keeps_values_at_their_place_in_the_patient(spacing_mm, order, sign):
    fine = to_1mm(ramp(spacing_mm, order, sign))
    assert fine.affine[:3, :3] == pytest.approx(np.eye(3)[::-1], abs=1e-4)
    for volume, index in ((fine, (9, 20, 30)), (to_coarse(fine), (3, 6, 9))):
        assert volume.hu[index].item() == pytest.approx(volume.to_lps(index) @ SLOPE, abs=2)


@given(st.lists(st.floats(14, 24), min_size=3, max_size=3))
def test_a_patch_is_centred_on_its_point(center):
    volume = ramp([1, 1, 1])
    assert patches([(Voxels.of(volume), np.array(center))], 18, 9)[0, 5, 4, 4].item() == pytest.approx(
        (center + np.array([2, 0, 0])) @ SLOPE, abs=0.1
    )
