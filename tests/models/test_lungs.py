import numpy as np
import pytest

from pulmonode.dicom_node.series.pixels import decode
from pulmonode.dicom_node.series.stacks import build_stack
from pulmonode.models.data.draft_lungs import draft_lungs
from pulmonode.models.data.prepare import read_image
from pulmonode.models.imaging.disease import find_masses, find_opacities
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.demo import phantom
from tests.support import shared, study_in


@pytest.mark.parametrize("patient", ["0003", "0306", "0350"])
def test_the_region_covers_luna16s_lungs_and_knows_their_sides(patient, analyzer):
    (series,) = study_in(shared(f"ct/LIDC-IDRI-{patient}"))
    stack = build_stack(series)
    chest = analyzer.pipeline.prepare(Volume(decode(stack).hu, stack.affine))
    masks = read_image(shared(f"lung_masks/{series.uid}.mhd"))
    assert chest.has_lungs and chest.lungs_whole
    lungs = [masks.to_lps(np.argwhere(masks.hu == label)[::4001]) for label in (3, 4)]
    for side, points in zip(("right", "left"), sorted(lungs, key=lambda points: points[:, 0].mean()), strict=True):
        assert chest.in_region(points).mean() > 0.995
        assert np.mean([chest.side_of(point) == side for point in points]) > 0.99
    assert not find_opacities(chest)
    assert all(mass.diameter_mm < 30 for mass in find_masses(chest))
    drafted = draft_lungs(chest.coarse_on_host)
    assert (drafted == chest.sides)[chest.lungs | (drafted > 0)].mean() > 0.92


def test_a_nodule_on_the_pleura_stays_in_the_region(analyzer):
    chest = analyzer.pipeline.prepare(phantom.chest([phantom.Ball((-124, 4, -20), 28)], pixels=128, step_mm=3))
    assert chest.in_region(np.array([[-124, 4, -20], [-152, 4, -20]])).tolist() == [True, False]


def test_a_tight_field_of_view_still_shows_lungs_but_not_whole(small_chest, analyzer):
    chest = analyzer.pipeline.prepare(small_chest.crop((slice(0, None), slice(0, None), slice(55, 200))))
    assert chest.has_lungs
    assert not chest.lungs_whole


def test_bowel_gas_and_bare_air_are_no_lungs(analyzer):
    body = phantom.chest([], pixels=128, step_mm=3, lungs=False)
    body.hu[20:60, 45:70, 40:80] = -1000
    assert not analyzer.pipeline.prepare(body).has_lungs
    assert not analyzer.pipeline.prepare(Volume(np.full_like(body.hu, -1000), body.affine)).has_lungs
