"""The sickest chests: disease is drawn into a real validation scan, and must be reported as what it is."""

import numpy as np
import pytest
from scipy import ndimage

from pulmonode.dicom_node.series.pixels import decode
from pulmonode.dicom_node.series.stacks import build_stack
from pulmonode.models.evaluation.measurement import dice
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.scan import Scan
from pulmonode.plugin.config.settings import GuidanceRule
from pulmonode.plugin.guidelines import with_guidance
from tests.support import shared, study_in

LUNG_RADS = [GuidanceRule(system="lung-rads")]


@pytest.fixture(scope="module")
def healthy(analyzer):
    """LIDC-IDRI-0306 at half its matrix, the coordinates of its voxels, and which are in each lung."""
    stack = build_stack(*study_in(shared("ct/LIDC-IDRI-0306")))
    volume = Volume(decode(stack).hu[:, ::2, ::2].copy(), stack.affine * (1, 2, 2, 1))
    chest = analyzer.pipeline.prepare(volume)
    lps_mm = volume.to_lps(np.moveaxis(np.indices(volume.hu.shape), 0, -1))
    return volume, lps_mm, chest.sides[tuple(np.moveaxis(chest.cells(lps_mm), -1, 0))]


def analyze_filled(analyzer, volume, mask):
    share = ndimage.gaussian_filter(ndimage.binary_dilation(mask).astype(np.float32), 0.6)
    tissue_hu = np.random.default_rng(0).normal(35, 15, mask.shape)
    source = Volume((volume.hu + share * np.maximum(tissue_hu - volume.hu, 0)).astype(np.int16), volume.affine)
    return analyzer.analyze(Scan(source=source, chest=analyzer.pipeline.prepare(source), thickness_mm=2.5), Timer())


@pytest.mark.parametrize(("diameter_mm", "lung", "up_mm", "lobe"), [(45, 1, 60, "RUL"), (100, 2, 0, None)])
def test_a_mass_is_one_finding_with_its_whole_outline(analyzer, healthy, diameter_mm, lung, up_mm, lobe):
    volume, lps_mm, sides = healthy
    center = lps_mm[sides == lung].mean(axis=0) + np.array([0, -10, up_mm])
    mass = (np.linalg.norm((lps_mm - center) * (1, 0.9, 1.1), axis=-1) < diameter_mm / 2) & (sides == lung)
    analysis = analyze_filled(analyzer, volume, mass)
    (finding,) = (finding for finding in analysis.findings.nodules if finding.mean_diameter_mm > 15)
    outline = np.zeros_like(mass)
    outline[analysis.segments[finding.number].box] = analysis.segments[finding.number].mask
    assert dice(outline, mass) > 0.8
    assert finding.is_mass and finding.score > 0.8
    assert finding.side == ("right" if lung == 1 else "left")
    assert finding.lobe == (lobe or finding.lobe)
    assert finding.mean_hu == pytest.approx(35, abs=20)
    assert with_guidance(analysis.findings, LUNG_RADS, [""], 60).guidance.category == "4B"


@pytest.mark.parametrize("disease", ["white-out", "effusion"])
def test_airless_lung_is_named_with_its_side_and_volume_and_gets_no_all_clear(analyzer, healthy, disease):
    volume, lps_mm, sides = healthy
    airless = sides == 2
    if disease == "effusion":
        airless &= lps_mm[..., 1] > lps_mm[airless][:, 1].max() - 45
    findings = analyze_filled(analyzer, volume, airless).findings
    (unassessed,) = findings.unassessed
    assert unassessed.side == "left"
    assert unassessed.volume_ml == pytest.approx(airless.sum() * volume.voxel_mm3 / 1000, rel=0.35)
    assert findings.warnings == [str(unassessed)]
    assert findings.lungs_whole
    assert not any(finding.is_mass for finding in findings.nodules)
    assert with_guidance(findings, LUNG_RADS, [""], 60).guidance.category == "0"
    assert "not be assessed" in with_guidance(findings, [GuidanceRule(system="fleischner")], [""], 60).guidance.advice
