"""Whether a scan shows the lungs whole, where its field is round."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from pulmonode.models.imaging.sampling import to_1mm, to_coarse
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.analysis.scan import Scan


@pytest.mark.parametrize(("radius_mm", "is_whole"), [(165, True), (110, False)])
def test_a_round_field_that_cuts_the_lungs_is_partial(radius_mm, is_whole, small_chest):
    """With a perfect mask, so that this tests the rule and not the model."""
    outside = np.hypot(*(np.indices((256, 256)) - 127.5)) * small_chest.spacing_mm[1] > radius_mm
    source = Volume(np.where(outside, -1024, small_chest.hu).astype(np.int16), small_chest.affine)
    coarse = to_coarse(to_1mm(source))
    lungs = ndimage.binary_opening(np.abs(coarse.volume().hu + 860) < 60)
    chest = SimpleNamespace(coarse=coarse, lungs=lungs, lungs_whole=True)
    assert Scan(source=source, chest=chest, thickness_mm=2.5).lungs_whole == is_whole
