import numpy as np
import pytest

from pulmonode.dicom_node.series.pixels import decode
from pulmonode.dicom_node.series.stacks import build_stack
from pulmonode.models.data.prepare import read_image
from pulmonode.models.imaging.lungs import prepare
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.demo import phantom
from tests.support import shared, study_in


@pytest.mark.parametrize("patient", ["0003", "0306", "0350"])
def test_the_region_covers_luna16s_lungs_and_knows_their_sides(patient):
    (series,) = study_in(shared(f"ct/LIDC-IDRI-{patient}"))
    stack = build_stack(series)
    chest = prepare(Volume(decode(stack).hu, stack.affine))
    masks = read_image(shared(f"lung_masks/{series.uid}.mhd"))
    assert chest.has_lungs and chest.lungs_whole
    lungs = [masks.to_lps(np.argwhere(masks.hu == label)[::4001]) for label in (3, 4)]
    for side, points in zip(("right", "left"), sorted(lungs, key=lambda points: points[:, 0].mean()), strict=True):
        assert np.mean([chest.near_lungs(point) for point in points]) > 0.995
        sides = [chest.side_of(point) for point in points[::3]]
        assert set(sides) <= {side, None}
        assert sides.count(side) > 0.9 * len(sides)


def test_a_nodule_on_the_pleura_stays_in_the_region():
    chest = prepare(phantom.chest([phantom.Ball((-124, 4, -20), 28)], pixels=128, step_mm=3))
    assert chest.near_lungs(np.array([-124, 4, -20]))
    assert not chest.near_lungs(np.array([-152, 4, -20]))


def test_a_tight_field_of_view_still_shows_lungs_but_not_whole(small_chest):
    chest = prepare(small_chest.crop((slice(0, None), slice(0, None), slice(55, 200))))
    assert chest.has_lungs
    assert not chest.lungs_whole


def test_bowel_gas_and_bare_air_are_no_lungs():
    body = phantom.chest([], pixels=128, step_mm=3, lungs=False)
    body.hu[20:60, 45:70, 40:80] = -1000
    assert not prepare(body).has_lungs
    assert not prepare(Volume(np.full_like(body.hu, -1000), body.affine)).has_lungs
