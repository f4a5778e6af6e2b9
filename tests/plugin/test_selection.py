"""Which series of a study is analysed, and the reason for each that is not."""

from copy import deepcopy

import pytest
from pydicom import uid

from pulmonode.dicom_node.series.files import find_series, walk
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.series_selection import select
from pulmonode.plugin.config.settings import SelectionRules
from tests.dicom_node import forms
from tests.support import save, study_in


def copy_as_series(images, **fields):
    series, copies = uid.generate_uid(), deepcopy(images)
    for image in copies:
        image.update({"SeriesInstanceUID": series, "SOPInstanceUID": uid.generate_uid(), **fields})
    return copies


def changed(images, where, **fields):
    for image in images[where]:
        image.update(fields)
    return images


def another_phase(images):
    again = copy_as_series(images[60:70], SeriesInstanceUID=images[0].SeriesInstanceUID)
    for image in again:
        forms.store(image, image.pixel_array + 1)
    return images + again


ALL = slice(None)
UNFIT = {
    "missing_slices": lambda images: images[:70] + images[71:],
    "missing_slices, with no lungs in what is left": lambda images: images[:4] + images[-3:],
    "corrupt_pixels": lambda images: changed(images, slice(70, 71), PixelData=b"\0" * 100),
    "corrupt_pixels, in every slice": lambda images: changed(images[:8], ALL, PixelData=b"\0" * 100),
    "thick_slices": lambda images: changed(images[::3], ALL, SliceThickness=7.5),
    "mixed_patients": lambda images: changed(images, slice(70), PatientID="OTHER"),
    "irregular_geometry, two phases that nothing tells apart": another_phase,
    "irregular_geometry, a slice aside": lambda images: changed(
        images, slice(70, 71), ImagePositionPatient=[0, 0, -204]
    ),
    "irregular_geometry, no positions": lambda images: changed(images, ALL, ImagePositionPatient=None),
    "too_large": lambda images: changed(images, ALL, Rows=8192, Columns=8192, PixelSpacing=[0.05, 0.05]),
    "too_large, in millimetres": lambda images: changed(images, ALL, PixelSpacing=[90, 90]),
    "not_hounsfield, an offset": lambda images: changed(images[60:70], ALL, RescaleIntercept=None),
    "not_hounsfield, a map": lambda images: changed(images[60:70], ALL, RescaleType="MGML"),
    "child": lambda images: changed(images, ALL, PatientAge="012Y"),
    "no_lungs": lambda images: images[:10],
    "not_a_volume": lambda images: images[70:72],
    "not_axial": lambda images: changed(images, ALL, ImageOrientationPatient=[1, 0, 0, 0, 0, -1]),
}


@pytest.mark.parametrize("case", UNFIT)
def test_each_reason(case, real_images, tmp_path, analyzer):
    selection = select(study_in(save(UNFIT[case](real_images), tmp_path)), Timer(), SelectionRules(), analyzer.pipeline)
    (refusal,) = selection.excluded_series.values()
    assert (selection.scan, refusal.reason) == (None, case.split(",")[0])
    assert (selection.subject is None) == (refusal.status == "skipped")


def test_the_best_axial_series_of_a_full_study_is_chosen(real_images, tmp_path, analyzer):
    others = {
        "not_a_volume": copy_as_series(real_images[:1], ImageOrientationPatient=[1, 0, 0, 0, 0, -1]),
        "not_axial": copy_as_series(real_images[:9], ImageOrientationPatient=[0, 1, 0, 0, 0, -1]),
        "better_series, thicker": copy_as_series(real_images[::2], SliceThickness=5),
        "better_series, a projection": copy_as_series(real_images, ImageType=["DERIVED", "SECONDARY", "MIP"]),
        "better_series, thinner but only the bases": copy_as_series(
            forms.overlapping(deepcopy(real_images[:50])), SliceThickness=1.25
        ),
    }
    for images in (*others.values(), real_images):
        save(images, tmp_path)
    save(copy_as_series(real_images[:1], SOPClassUID=uid.SecondaryCaptureImageStorage), tmp_path)
    (tmp_path / "notes.txt").write_text("stray")
    selection = select(study_in(tmp_path), Timer(), SelectionRules(), analyzer.pipeline)
    assert selection.scan.series.uid == real_images[0].SeriesInstanceUID
    assert {key: refusal.reason for key, refusal in selection.excluded_series.items()} == {
        images[0].SeriesInstanceUID: case.split(",")[0] for case, images in others.items()
    }


@pytest.mark.parametrize(
    ("part", "warning"), [(slice(60, None), "only part of the lungs"), (slice(None, None, 2), "slices are 5 mm thick")]
)
def test_partial_and_thick_scans_are_analysed_with_a_warning(part, warning, real_images, tmp_path, analyzer):
    (given,) = select(
        study_in(save(real_images[part], tmp_path)), Timer(), SelectionRules(), analyzer.pipeline
    ).scan.warnings
    assert warning in given


def test_a_file_cut_short_is_never_dropped_in_silence(chest_images, tmp_path, analyzer):
    for size, name in ((170, "IM50"), (5000, "IM60")):
        path = save(chest_images, tmp_path / name) / name
        path.write_bytes(path.read_bytes()[:size])
        found = find_series(walk([path.parent]))
        (refusal,) = select(
            *found.studies.values(), Timer(), SelectionRules(), analyzer.pipeline
        ).excluded_series.values()
        assert refusal.status == "refused"


@pytest.mark.parametrize(
    ("rules", "kernel"),
    [({}, "B30f"), ({"prefer": ["LUNG", "b7."]}, "B70f"), ({"thickness_mm": 5}, "B70f"), ({"avoid": "B30"}, "B70f")],
)
def test_a_site_can_change_the_ranking(rules, kernel, chest_images, tmp_path, analyzer):
    save(copy_as_series(chest_images, ConvolutionKernel="B30f"), tmp_path)
    save(copy_as_series(chest_images[::2], ConvolutionKernel="B70f"), tmp_path)
    assert (
        select(study_in(tmp_path), Timer(), SelectionRules(**rules), analyzer.pipeline).scan.header.ConvolutionKernel
        == kernel
    )
