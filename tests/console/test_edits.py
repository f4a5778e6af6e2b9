"""Adding and correcting nodules through the API, and what follows from it in later scans."""

from unittest.mock import patch

import highdicom as hd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulmonode.models.imaging import registration
from pulmonode.models.imaging.measure import equivalent_diameter_mm
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.analysis import outlines
from pulmonode.plugin.demo import phantom
from tests.console.reading import blind_to, nodule_at, share_networks
from tests.desk import Desk
from tests.site import Site
from tests.support import comments, dciodvfy_errors

BIG, MIDDLE, SMALL = (np.array(ball.center_lps_mm, float) for ball in phantom.NODULES)
SHIFT = np.array([20, -15, 300])  # Of the second of the `visits`, in which the small ball is gone and another is new.
NEW = np.array([80, -20, 55]) + SHIFT


class Reader(Desk):
    def __init__(self, folder, analyzer, **settings):
        super().__init__(share_networks(Site(folder, analyzer, guidance=[{"system": "lung-rads"}], **settings)))

    def findings(self, study):
        return self.get(f"studies/{study}")["findings"]

    def ask(self, what, study, rejected=(), **edits):
        detail = self.get(f"studies/{study}")
        numbers = [nodule["number"] for nodule in detail["findings"]["nodules"]]
        verdicts = {"accepted": [number for number in numbers if number not in rejected], "rejected": rejected}
        return self.post(f"studies/{study}/{what}", revision=detail["study"]["revision"], **verdicts, **edits)

    def preview(self, study, **edits):
        return self.ask("preview", study, **edits).raise_for_status().json()["findings"]

    def send(self, study, **edits):
        self.ask("review", study, **edits).raise_for_status()
        self.site.work()
        return self.findings(study)


def cross(center, long_mm, short_mm):
    """Callipers through a point."""
    return {
        "long_lps_mm": (center + np.outer([-0.5, 0.5], [long_mm, 0, 0])).tolist(),
        "short_lps_mm": (center + np.outer([-0.5, 0.5], [0, short_mm, 0])).tolist(),
    }


@pytest.fixture(scope="module", autouse=True)
def _register_once():
    """Every pair here is that of `visits`."""
    register, kept = registration.register, []

    def once(*chests):
        if not kept:
            kept.append(register(*chests))
        return kept[0]

    with patch.object(registration, "register", once):
        yield


@pytest.fixture(scope="module")
def missed_the_big_one(tmp_path_factory, quick_analyzer, small_chest):
    """For previews alone, which change nothing. Nodule 1 is the middle ball, and 2 the small one."""
    reader = Reader(tmp_path_factory.mktemp("edits"), blind_to(quick_analyzer, BIG))
    reader.site.receive(phantom.slices(small_chest))
    return reader


def test_an_added_nodule_is_numbered_and_advised_on_and_the_objects_say_who_did_what(
    tmp_path, quick_analyzer, chest_images
):
    reader = Reader(tmp_path, blind_to(quick_analyzer, BIG))
    study = reader.site.receive(chest_images)
    before = reader.findings(study)
    assert before["guidance"]["category"] == "4A"
    edits = {
        "added": [{"at_lps_mm": np.add(BIG, (4, -3, 0)).tolist()}],
        "corrected": {1: {"type": "non-solid", "lobe": "LUL", "callipers": cross(MIDDLE, 9, 12)}},
    }
    previewed = reader.preview(study, **edits)
    assert reader.findings(study) == before
    after = reader.send(study, **edits)
    assert after["nodules"] == previewed["nodules"]

    added, corrected = nodule_at(after, BIG), nodule_at(after, MIDDLE)
    assert (added["number"], added["origin"], added["accepted"]) == (1, "reader", True)
    assert added["mean_diameter_mm"] == pytest.approx(16, abs=1.5)
    assert (after["guidance"]["category"], after["guidance"]["nodule"]) == ("4B", 1)
    assert (corrected["number"], corrected["origin"], corrected["category"]) == (3, "model", "2")
    assert (corrected["long_axis_mm"], corrected["short_axis_mm"], corrected["mean_diameter_mm"]) == (12, 9, 10.5)
    assert corrected["tracking_uid"] == nodule_at(before, MIDDLE)["tracking_uid"]

    objects = reader.site.objects(study)
    sr, seg = objects["sr"], objects["seg"]
    assert "Nodule 1: added by ada. Nodule 3: axes, type and lobe set by ada." in comments(sr)
    assert [segment.SegmentAlgorithmType for segment in seg.SegmentSequence] == ["SEMIAUTOMATIC", *["AUTOMATIC"] * 2]
    assert (seg.SegmentSequence[0].SegmentDescription, seg.ContentCreatorName.family_name) == ("added by ada", "ada")
    content = hd.sr.srread(sr.filename).content
    assert [element.value.family_name for element in sr.iterall() if element.keyword == "PersonName"] == ["ada"]
    authorship = [
        [item.value.meaning for item in group.get_qualitative_evaluations() if "by" in item.name.meaning]
        for group in content.get_volumetric_roi_measurement_groups()
    ]
    assert authorship == [["Person"], ["Device"], ["Device", "Axes", "Type", "Lobe"]]
    assert dciodvfy_errors(sr.filename) == dciodvfy_errors(seg.filename) == []

    colleague = Desk(reader.site, "bob")
    request = {"revision": 2, "accepted": [1, 2, 3], "corrected": {1: {"resize_mm": -2}, 3: {"callipers": "none"}}}
    assert colleague.post(f"studies/{study}/review", **request).json() == {"revision": 3}
    assert "added by ada; outline set by bob" in comments(reader.site.objects(study)["sr"])
    assert nodule_at(reader.findings(study), MIDDLE)["long_axis_mm"] == nodule_at(before, MIDDLE)["long_axis_mm"]


def test_a_verdict_changes_no_number_and_an_outline_changes_every_measure(missed_the_big_one):
    reader = missed_the_big_one
    before = nodule_at(reader.findings(1), SMALL)
    assert nodule_at(reader.preview(1, rejected=[1]), SMALL)["number"] == before["number"] == 2
    larger = nodule_at(reader.preview(1, corrected={2: {"resize_mm": 6}}), SMALL)
    gain_mm = equivalent_diameter_mm(larger["volume_mm3"]) - equivalent_diameter_mm(before["volume_mm3"])
    assert gain_mm == pytest.approx(6, abs=0.1)
    assert larger["mean_diameter_mm"] - before["mean_diameter_mm"] == pytest.approx(6, abs=1.5)
    assert (larger["number"], larger["category"], before["category"]) == (1, "4A", "3")


def test_a_drag_outlines_what_a_click_does_not(missed_the_big_one, small_chest):
    in_lung = small_chest.to_lps(np.argwhere(small_chest.hu < -800)[::997])
    place = next(
        point
        for point in in_lung[np.argsort(np.linalg.norm(in_lung - (80, 0, 40), axis=1))]
        if small_chest.hu[outlines.ball(small_chest, point, 14).box].max() < -750
    )
    refused = missed_the_big_one.ask("preview", 1, added=[{"at_lps_mm": place.tolist()}])
    assert (refused.status_code, "drag across it" in refused.text) == (422, True)
    dragged = missed_the_big_one.preview(1, added=[{"at_lps_mm": place.tolist(), "diameter_mm": 14}])
    assert nodule_at(dragged, place)["long_axis_mm"] == pytest.approx(14, rel=0.5)


def test_the_marks_that_are_not_listed_can_be_looked_at_and_added(missed_the_big_one):
    marks = missed_the_big_one.get("studies/1/marks")
    assert np.linalg.norm(marks[0]["center_lps_mm"] - BIG) < 3
    assert all(np.linalg.norm(mark["center_lps_mm"] - place) > 4 for mark in marks for place in (MIDDLE, SMALL))
    assert nodule_at(missed_the_big_one.preview(1, added=[{"at_lps_mm": marks[0]["center_lps_mm"]}]), BIG)


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({"added": [{"at_lps_mm": [0, 0, 9e9]}]}, "outside the scan"),
        ({"added": [{"at_lps_mm": [160, 160, 0]}]}, "not in or near a lung"),
        ({"added": [{"at_lps_mm": MIDDLE.tolist()}]}, "already"),
        ({"added": [{"at_lps_mm": BIG.tolist()}] * 2}, "already"),
        ({"added": [{"at_lps_mm": MIDDLE.tolist()}], "rejected": [1]}, "accept or correct it instead"),
        ({"added": [{"at_lps_mm": [0, "nan", 0]}]}, "finite"),
        ({"corrected": {7: {"type": "solid"}}}, "no nodule 7"),
        ({"corrected": {1: {"size": 3}}}, "size: Extra"),
        ({"corrected": {1: {"prior": "new"}}}, "no images of an earlier CT"),
        ({"corrected": {1: {"callipers": cross(MIDDLE, 9, 0)}}}, "from 0.5 to 300 mm"),
        ({"corrected": {1: {"callipers": cross(np.add(MIDDLE, (0, 0, 30)), 9, 8)}}}, "outline reaches"),
        ({"corrected": {1: {"callipers": cross(np.add(MIDDLE, (40, 0, 0)), 9, 8)}}}, "cross the nodule"),
        ({"corrected": {1: {"solid_callipers": cross(MIDDLE, 4, 3)}}}, "part-solid"),
        ({"corrected": {1: {"type": "part-solid", "solid_callipers": cross(MIDDLE, 30, 3)}}}, "longer than the nodule"),
        ({"correct": {1: {"type": "non-solid"}}}, "correct: Extra"),
    ],
)
def test_an_edit_that_cannot_be_made_names_its_cause(missed_the_big_one, edits, cause):
    answer = missed_the_big_one.ask("review", 1, **edits)
    assert answer.status_code in (400, 422) and cause in answer.json()["detail"]


@given(st.floats(-12, 12), st.floats(0, 6), st.sampled_from([0.6, 1.25, 5]))
def test_a_larger_outline_holds_a_smaller_one_and_spares_its_neighbour(by_mm, more_mm, thickness_mm):
    hu = np.random.default_rng(0).integers(-1000, 100, (30, 40, 40), np.int16)
    volume = Volume(hu, np.diag([thickness_mm, 0.7, 0.7, 1]))
    nodule, neighbour = (outlines.ball(volume, np.array([5, 6, x_mm]), 8) for x_mm in (8, 17))
    whole = tuple(slice(0, size) for size in hu.shape)
    smaller, larger = (outlines.resized(volume, nodule, mm, [neighbour]) for mm in (by_mm, by_mm + more_mm))
    assert len(smaller.pixels_in(smaller.key_slice))
    assert not (outlines.voxels_in(whole, [smaller]) & ~outlines.voxels_in(whole, [larger])).any()
    assert not (outlines.voxels_in(whole, [larger]) & outlines.voxels_in(whole, [neighbour])).any()


def test_later_scans_follow_the_readers_of_the_prior(tmp_path, quick_analyzer, visits):
    reader = Reader(tmp_path, blind_to(quick_analyzer, MIDDLE, MIDDLE + SHIFT))
    earlier, later = visits()
    first, second = reader.site.receive(earlier), reader.site.receive(later)
    assert [nodule["course"] for nodule in reader.findings(second)["comparison"]["absent"]] == ["no longer seen"]

    small = nodule_at(reader.findings(first), SMALL)["number"]
    reader.ask("review", first, rejected=[small], added=[{"at_lps_mm": MIDDLE.tolist()}]).raise_for_status()
    assert reader.findings(second)["comparison"]["absent"] == []
    reader.site.work()
    text = comments(reader.site.objects(second)["sr"])
    assert "No longer seen" not in text and "where a reader marked it before" in text
    followed = nodule_at(reader.findings(second), MIDDLE + SHIFT)
    assert followed["tracking_uid"] == nodule_at(reader.findings(first), MIDDLE)["tracking_uid"]
    assert (followed["followed"], followed["change"]["course"]) == (True, "stable")

    small = nodule_at(reader.findings(first), SMALL)["number"]
    reader.send(first, rejected=[small])  # It says the same, so nothing follows from it.
    assert [len(reader.get(f"studies/{study}")["revisions"]) for study in (first, second)] == [2, 2]

    grown = nodule_at(reader.preview(second, corrected={followed["number"]: {"resize_mm": 4}}), MIDDLE + SHIFT)
    assert (grown["change"]["course"], grown["category"]) == ("grown", "4B")


def test_a_readers_nodule_that_is_not_found_again_is_not_called_gone(tmp_path, quick_analyzer, visits):
    reader = Reader(tmp_path, blind_to(quick_analyzer, SMALL))
    earlier, later = visits()
    reader.send(reader.site.receive(earlier), added=[{"at_lps_mm": SMALL.tolist()}])
    findings = reader.findings(reader.site.receive(later))
    assert not any(nodule["followed"] for nodule in findings["nodules"])
    assert [nodule["course"] for nodule in findings["comparison"]["absent"]] == [
        "marked by a reader, and not found again"
    ]


def test_a_review_gains_a_late_prior_and_its_pairings_hold(tmp_path, quick_analyzer, visits):
    reader = Reader(tmp_path, quick_analyzer)
    earlier, later = visits()
    second = reader.site.receive(later)
    reader.send(second, corrected={1: {"lobe": "RLL"}})
    first = reader.site.receive(earlier)
    findings = reader.findings(second)
    big, new = nodule_at(findings, BIG + SHIFT), nodule_at(findings, NEW)
    assert (big["change"]["course"], big["lobe"], findings["review"]["reviewer"]) == ("grown", "RLL", "ada")
    text = comments(reader.site.objects(second)["sr"])
    assert "no earlier" not in text and "worked out after the review" in text
    assert reader.preview(second)["warnings"] == []

    twice = {new["number"]: {"prior": BIG.tolist()}, big["number"]: {"prior": BIG.tolist()}}
    assert "the same one of the prior" in reader.ask("preview", second, corrected=twice).text
    reader.send(second, corrected={new["number"]: {"prior": SMALL.tolist()}, big["number"]: {"prior": "new"}})
    middle = nodule_at(reader.findings(first), MIDDLE)["number"]
    before = reader.send(first, rejected=[middle])  # The second is compared anew.
    after = reader.findings(second)
    assert reader.get(f"studies/{second}")["study"]["revision"] == 5
    assert nodule_at(after, NEW)["tracking_uid"] == nodule_at(before, SMALL)["tracking_uid"]
    unpaired = nodule_at(after, BIG + SHIFT)
    assert unpaired["change"]["course"] == "new"
    assert unpaired["tracking_uid"] != nodule_at(before, BIG)["tracking_uid"]
    assert [nodule["mean_diameter_mm"] for nodule in after["comparison"]["absent"]] == [pytest.approx(16, abs=1.5)]
    again = nodule_at(reader.preview(second, corrected={unpaired["number"]: {"prior": "auto"}}), BIG + SHIFT)
    assert (again["change"]["course"], [edit["aspect"] for edit in again["edits"]]) == ("grown", ["lobe"])


def test_a_prior_that_comes_days_later_is_offered_to_the_reader(tmp_path, quick_analyzer, visits, clock):
    reader = Reader(tmp_path, quick_analyzer)
    earlier, later = visits()
    reader.site.take_in(later)
    clock.advance(1)
    reader.site.work()
    reader.send(1)
    clock.advance(2 * 86400)
    reader.site.take_in(earlier)
    clock.advance(1)
    reader.site.work()
    colleague = Desk(reader.site, "bob")
    detail = colleague.get("studies/1")
    assert (detail["study"]["revision"], detail["comparison_outdated"]) == (2, True)
    assert "an earlier CT has come since" in detail["report"]
    colleague.post("studies/1/review", revision=2, accepted=[1, 2, 3]).raise_for_status()
    assert "365 days earlier" in comments(reader.site.objects(1)["sr"])
    assert not colleague.get("studies/1")["comparison_outdated"]
