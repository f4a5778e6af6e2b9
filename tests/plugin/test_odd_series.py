"""Series as scanners really send them: which images are analysed, and that the outlines lie on those."""

import numpy as np
import pytest
from pydicom import dcmread, uid

from pulmonode.dicom_node.objects.seg import read_masks
from pulmonode.dicom_node.series.stacks import build_stack
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.series_selection import select
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.settings import SelectionRules
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.export.outputs import History
from tests.console.test_review import review
from tests.dicom_node import forms
from tests.dicom_node.test_forms import segment_centers
from tests.plugin.test_selection import ALL, changed, copy_as_series
from tests.site import Site
from tests.support import dciodvfy_errors, nearest_mm, save, study_in


@pytest.fixture
def choose(analyzer, tmp_path):
    return lambda images: select(study_in(save(images, tmp_path / "ct")), Timer(), SelectionRules(), analyzer.pipeline)


def breathed_out(images):
    for image in images:
        hu = image.pixel_array
        forms.store(image, np.where((hu > -920) & (hu < -500), hu + 170, hu))
    return images


@pytest.mark.parametrize("in_one_series", [False, True])
def test_the_inspiration_is_chosen_though_nothing_names_it(in_one_series, choose, chest_images):
    fields = {"SeriesInstanceUID": chest_images[0].SeriesInstanceUID} if in_one_series else {}
    expiration = breathed_out(copy_as_series(chest_images, AcquisitionNumber=1, **fields))
    scan = choose(expiration + changed(chest_images, ALL, AcquisitionNumber=2)).scan
    assert scan.header.AcquisitionNumber == 2
    assert ("left out: AcquisitionNumber 1 (112 images)" in " ".join(scan.warnings)) == in_one_series


@pytest.mark.parametrize(
    "label", [{"RescaleType": "Z_EFF"}, {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_REMOVED"]}]
)
def test_true_hu_goes_before_a_thinner_map(label, choose, chest_images):
    selection = choose(copy_as_series(chest_images, **label) + chest_images[::2])
    assert selection.scan.series.uid == chest_images[0].SeriesInstanceUID
    assert [verdict.reason for verdict in selection.excluded_series.values()] == ["better_series"]


def test_a_gap_clear_of_the_lungs_is_cut_off_and_named(choose, chest_images):
    selection = choose(chest_images[:-6] + chest_images[-4:])
    assert (len(selection.scan.stack.slices), selection.scan.lungs_whole) == (106, True)
    assert "4 of 110 slices, clear of the lungs" in selection.scan.warnings[0]
    assert not selection.whole  # The rest may still be on its way.
    assert build_stack(selection.scan.series, selection.scan.part).slices[-1].position_mm[2] == pytest.approx(123.75)


def test_slices_that_each_have_their_own_series_are_not_called_scouts(choose, chest_images):
    for image in chest_images[:30]:
        image.SeriesInstanceUID = uid.generate_uid()
    selection = choose(chest_images[:30])
    verdict = selection.excluded_series[selection.subject.uid]
    assert verdict.status == "refused"
    assert "30 different SeriesInstanceUIDs" in verdict.detail


def test_outlines_lie_on_the_source_slices_where_the_spacing_changes(choose, chest_images, analyzer, tmp_path):
    images = chest_images[:60] + changed(chest_images[60::2], ALL, SliceThickness=5)
    for image in images[:30]:
        image.ImagePositionPatient[2] += 1
    selection = choose(images)
    result = analyzer.result(selection, Timer(), History())
    findings = result.report.findings
    assert (findings.slices, findings.slice_thickness_mm) == (len(images), 5)
    assert "unevenly spaced" in findings.warnings[-1]
    path = tmp_path / "seg.dcm"
    path.write_bytes(next(encoded.data for encoded in result.objects if encoded.kind == "seg"))
    assert dciodvfy_errors(path) == []
    balls = [ball.center_lps_mm for ball in phantom.NODULES[:2]]
    assert nearest_mm(balls, segment_centers(dcmread(path), images)).max() < 2.5
    for nodule, (_, mask) in zip(findings.reported, read_masks(path, selection.scan.stack), strict=True):
        # A nodule within one thick slice takes all of that slice's thickness in the SEG.
        error = 0.3 if nodule.mean_diameter_mm > 8 else 1.01
        assert mask.sum() * selection.scan.source.voxel_mm3 == pytest.approx(nodule.volume_mm3, rel=error)


def test_a_review_opens_the_stack_that_was_analysed(analyzer, chest_images, tmp_path):
    series_uid = chest_images[0].SeriesInstanceUID
    expiration = breathed_out(copy_as_series(chest_images, AcquisitionNumber=1, SeriesInstanceUID=series_uid))
    site = Site(tmp_path, analyzer)
    study = site.receive(expiration + changed(chest_images, ALL, AcquisitionNumber=2))
    first = site.objects(study)["seg"]
    numbers = [segment.SegmentNumber for segment in first.SegmentSequence]
    assert review(site.user("ada", Role.READER), study, 1, numbers).status_code == 200
    second = site.objects(study)["seg"]
    assert np.array_equal(first.pixel_array, second.pixel_array)
    sources = {source.ReferencedSOPInstanceUID for source in second.SourceImageSequence}
    assert sources <= {image.SOPInstanceUID for image in chest_images}
