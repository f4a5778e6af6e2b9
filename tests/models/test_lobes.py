import numpy as np
import pytest
import torch
from scipy import ndimage

from pulmonode.models.imaging.lobes import Fissure, LungFrame, LungLobes, fissure_priors
from pulmonode.models.imaging.lungs import LEFT, Chest
from pulmonode.models.imaging.sampling import Voxels
from tests.support import analyze_folder, shared


@pytest.mark.parametrize("shift_voxels", [-8, 0, 10])
def test_a_fissure_is_found_where_the_scan_shows_it_and_not_where_the_atlas_has_it(shift_voxels):
    rng = np.random.default_rng(0)
    points = np.argwhere(np.ones((90, 64, 44))).astype(float)
    is_lung = (((points - (45, 32, 22)) / (42, 29, 19)) ** 2).sum(axis=1) < 1
    fissure_z = (
        LungFrame.of(points[is_lung]).heights(points, fissure_priors()[Fissure.LEFT_OBLIQUE].mean) + shift_voxels
    )
    above = (points[:, 0] - fissure_z).reshape(90, 64, 44)
    vessels = ndimage.gaussian_filter(rng.exponential(60, above.shape), 0.5) * (abs(above) > 3)
    grid = Voxels(torch.from_numpy(-880 + vessels + 25 * (abs(above) < 0.7)).short(), np.eye(4))
    lobes = LungLobes(Chest(grid, grid, (LEFT * is_lung).astype(np.uint8).reshape(above.shape)), LEFT)

    truth = np.where(above.ravel() > 0, "LUL", "LLL")
    assert np.mean(lobes.lobes(points[is_lung]) == truth[is_lung]) > 0.96
    column = points[(points[:, 1] == 32) & (points[:, 2] == 22)]
    on_fissure = column[abs(above[:, 32, 22]).argmin()]
    assert lobes.place(on_fissure).near_fissure
    assert not lobes.place(on_fissure + np.array([15, 0, 0])).near_fissure


def test_real_nodules_get_their_lobes(analyzer):
    (findings,) = analyze_folder(analyzer, shared("ct/LIDC-IDRI-0003")).values()
    largest = max(findings.nodules, key=lambda finding: finding.volume_mm3)
    assert (largest.lobe, largest.near_fissure) == ("LLL", False)
    assert "left lower lobe" in largest.kind
    assert all(finding.lobe[0] == finding.side[0].upper() for finding in findings.nodules)
