"""The text to dictate from, the order of its findings, and a site's least size."""

from dataclasses import replace
from datetime import datetime

import pytest

from pulmonode import report_text
from pulmonode.plugin.config.settings import GuidanceRule
from pulmonode.plugin.guidelines.importance import by_importance, without_small_nodules
from pulmonode.schema import DISCLAIMER
from pulmonode.schema.change import Change, IntervalChange, PriorMeasurement
from pulmonode.schema.report_text import nodule_text, summary
from tests.dicom_node.forms import enhanced
from tests.plugin.test_guidance import BENIGN, GLASS, NEW, PART, SOLID, advised, exam, followed, nodule, solid
from tests.support import analyze_folder, save

PLACE = {"lobe": "RUL", "side": "right", "image_number": 112}


def text_of(findings):
    return nodule_text(replace(findings.nodules[0], **PLACE), replace(findings, series_number=3))


def test_a_nodule_reads_as_a_radiologist_dictates_it():
    prior = PriorMeasurement(0.9, 90, 5.5, SOLID, None, long_axis_mm=6.1, short_axis_mm=4.9)
    grown = nodule(SOLID, 7, long_axis_mm=8.2, short_axis_mm=5.8, volume_mm3=190.3)
    findings = exam(replace(grown, change=Change(IntervalChange.GROWN, (), prior)), days=365)
    assert (
        text_of(findings)
        == "Right upper lobe, series 3, image 112: solid, 8 x 6 mm, 190 mm3, grown from 6 x 5 mm in 12 months."
    )
    assert text_of(advised(findings)).endswith("12 months. Mean diameter 7.0 mm, Lung-RADS 3.")


@pytest.mark.parametrize(
    ("findings", "ending"),
    [
        (exam(nodule(SOLID, 6.5)), "solid, 7 x 7 mm, 144 mm3."),
        (exam(nodule(SOLID, 40, spiculated=True)), "solid mass, spiculated, 40 x 40 mm, 33510 mm3."),
        (exam(nodule(PART, 14, 8, solid_short_axis_mm=4)), "1437 mm3, solid part 8 x 4 mm."),
        (exam(nodule(SOLID, 5, change=NEW), days=30), "new since the CT 30 days earlier."),
        (exam(nodule(SOLID, 5, change=Change(IntervalChange.NOT_COMPARED, ()))), "outside the earlier CT."),
        (exam(nodule(SOLID, 5, score=0.12)), "A doubtful mark, with a score of 0.12."),
        (solid(7, (90, 7), (275, 7.2)), "stable for 12 months."),
        (solid(12, (90, 8)), "shrunk from 12 x 12 mm in 3 months."),
        (
            solid(8, (90, 9.9), thickness_mm=5),
            "from 8 x 8 mm in 3 months, though the volume is within the repeat error.",
        ),
        (
            followed(nodule(PART, 12, 6), (90, nodule(SOLID, 12))),
            "changed from 12 x 12 mm (part-solid, 905 mm3, solid part 6 x 6 mm) in 3 months, "
            "though the volume is within the repeat error.",
        ),
    ],
)
def test_each_course_in_words(findings, ending):
    assert text_of(findings).endswith(ending)


def test_a_place_without_an_image_number_has_coordinates_and_a_frame_is_named():
    finding = nodule(SOLID, 5, side="left", center_lps_mm=(60.4, -0.2, -100.6))
    assert nodule_text(finding, exam()).startswith("Left lung, at LPS (60, 0, -101) mm: ")
    assert nodule_text(replace(finding, image_number=1, frame_number=80), exam()).startswith(
        "Left lung, image 1, frame 80: "
    )


def test_the_report_calls_a_mass_a_mass_and_leaves_out_what_was_rejected():
    findings = exam(nodule(SOLID, 40), nodule(SOLID, 9), nodule(SOLID, 5, score=0.99), warnings=["slices are thick"])
    assert summary(findings).startswith("1 mass and 2 nodule candidates detected")
    reviewed = advised(findings.reviewed("ada", datetime(2024, 1, 1), {1, 3}))
    assert [finding.number for finding in reviewed.nodules] == [3, 1]
    for shown in (reviewed, replace(reviewed, nodules=reviewed.all_nodules)):
        first, warning, mass, small, *rest = report_text(shown).splitlines()
        assert first.startswith("1 mass and 1 nodule accepted") and warning == "Warning: slices are thick."
        assert mass.startswith("Mass 1. ") and small.startswith("Nodule 3. ")
        assert "Mass 1 sets that" in rest[-3] and "Reviewed by ada" in rest[-2] and rest[-1] == DISCLAIMER


def test_importance_goes_by_category_and_not_by_score():
    expected = [
        nodule(GLASS, 35, score=0.3),
        nodule(SOLID, 8, change=NEW, score=0.6),
        nodule(SOLID, 16, score=0.6),
        nodule(SOLID, 20, score=0.2),
        nodule(SOLID, 7),
        nodule(PART, 12, 3),
        nodule(GLASS, 20),
        nodule(SOLID, 4, **BENIGN, score=0.999),
    ]
    assert [finding.number for finding in by_importance(exam(*expected[::-1]))] == [8, 7, 6, 5, 4, 3, 2, 1]


def test_the_least_size_hides_nothing_that_is_new_growing_or_followed():
    kept = without_small_nodules(exam(nodule(SOLID, 5.9), nodule(SOLID, 6), nodule(SOLID, 3, change=NEW)), 6)
    assert [finding.mean_diameter_mm for finding in kept.nodules] == [6]
    assert summary(kept).endswith("Not listed: 2 marks under 6 mm.")
    assert "not counted" in advised(kept).guidance.advice
    for findings in (exam(nodule(SOLID, 4, change=NEW)), solid(3, (365, 5)), solid(6, (365, 5.9))):
        assert without_small_nodules(findings, 6).nodules == findings.nodules


def test_the_header_and_the_least_size_reach_the_result(quick_analyzer, new_study, tmp_path):
    images = new_study(PatientSex="F", PatientAge="062Y")
    analyzer = replace(quick_analyzer, guidance=[GuidanceRule(system="lung-rads")], min_diameter_mm=6)
    (classic,) = analyze_folder(analyzer, save(images, tmp_path / "classic")).values()
    ball = classic.reported[0]
    assert classic.min_diameter_mm == 6 and all(finding.mean_diameter_mm >= 6 for finding in classic.nodules)
    assert not {"age", "sex"} & set(ball.brock.unknown)
    (key_image,) = (image for image in images if image.InstanceNumber == ball.image_number)
    assert key_image.ImagePositionPatient[2] == pytest.approx(ball.center_lps_mm[2], abs=ball.mean_diameter_mm / 2)
    assert ball.frame_number is None

    (image,) = enhanced(images)
    (multi_frame,) = analyze_folder(analyzer, save([image], tmp_path / "enhanced")).values()
    frame = image.PerFrameFunctionalGroupsSequence[multi_frame.reported[0].frame_number - 1]
    assert frame.PlanePositionSequence[0].ImagePositionPatient == key_image.ImagePositionPatient
