"""Other patients, other pixels and broken headers under known UIDs, and corrections."""

import re
from io import BytesIO

import pytest
from pydicom import dcmread, uid

from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.workflow.results import result_files
from tests.desk import Desk, offered, received, relabelled
from tests.site import Site, encoded
from tests.support import PULMONODE, comments, dciodvfy_errors, run

ANN = {"PatientID": "A", "PatientName": "Ames^Ann"}
BOB = {"PatientID": "B", "PatientName": "Bell^Bob"}
UNCLOSED_SEQUENCE = b"\x20\x00\x11\x91SQ\0\0\xff\xff\xff\xff\xfe\xff\x00\xe0\xff\xff\xff\xff"


def other_chest(images, **fields):
    """The same UIDs and places, with other pixels in every slice."""
    images = relabelled(images, **fields)
    for image in images:
        image.PixelData = (image.pixel_array[:, ::-1] + 1).tobytes()
    return images


def in_new_series(images):
    images = relabelled(images, SeriesInstanceUID=uid.generate_uid())
    for image in images:
        image.SOPInstanceUID = uid.generate_uid()
    return images


def broken(image):
    data = encoded(image)
    series_number = data.index(b"\x20\x00\x11\x00IS")
    return image, data[:series_number] + UNCLOSED_SEQUENCE + data[series_number:]


def spooled(site):
    return {path.read_bytes() for path in site.settings.spool_dir.rglob("*.dcm")}


@pytest.fixture
def desk(tmp_path, quick_analyzer, pacs):
    destinations = [{"address": pacs.destination, "reject_replaced": True}]
    return Desk(Site(tmp_path, quick_analyzer, destinations=destinations, keep_images_days=0, objects=["sr", "seg"]))


@pytest.mark.parametrize("change", [relabelled, other_chest], ids=["same pixels", "other pixels"])
def test_one_image_of_another_patient_changes_nothing_of_the_first(desk, new_study, pacs, change):
    site, images = desk.site, new_study(**ANN)
    stray = change(images[20:21], **BOB)
    first = site.receive(images)
    received(pacs)
    second = site.receive(stray)
    assert desk.worklist("?only=conflict") == [("A", "unreviewed", "open"), ("B", "refused", "open")]
    assert desk.get(f"studies/{second}")["findings"] is None
    assert (set(offered(site, "A")), offered(site, "B"), received(pacs)) == ({"SR", "SEG"}, {}, [])
    assert desk.client.get(f"/scans/{desk.get(f'studies/{first}')['analysis_id']}/slices?first=20").status_code == 200
    desk.purge()
    assert spooled(site) == set(map(encoded, [*images, *stray]))
    assert [event.patient_id for event in site.events("receive")] == ["A", "B"]
    assert len(desk.get("audit/events?action=conflict")) == 2


@pytest.mark.parametrize("how", ["own series", "same UIDs", "one transfer"])
def test_two_chests_under_one_study_uid_get_a_result_each(desk, new_study, pacs, how):
    site, ann = desk.site, new_study(**ANN)
    bob = other_chest(in_new_series(ann) if how == "own series" else ann, **BOB)
    if how == "one transfer":
        site.receive([image for pair in zip(ann, bob, strict=True) for image in pair])
    else:
        site.receive(ann)
        site.receive(bob)
    sides = [desk.get(f"studies/{study}")["findings"]["nodules"][0]["center_lps_mm"][0] > 0 for study in (1, 2)]
    assert (sides, desk.worklist()) == ([False, True], [("A", "unreviewed", "open"), ("B", "unreviewed", "open")])
    reports = [dataset for dataset in received(pacs) if dataset.Modality != "SEG"]
    assert sorted(sr.PatientID for sr in reports if "PredecessorDocumentsSequence" not in sr) == ["A", "B"]
    assert "another patient's images bear the same study UID" in comments(offered(site, "B")["SR"])
    assert spooled(site) == set(map(encoded, [*ann, *bob]))


def test_a_series_that_changes_its_patient_half_way_is_refused_for_both(desk, new_study):
    images = new_study(**ANN)
    desk.site.receive(images[:28] + relabelled(images[28:], **BOB))
    assert all("NOT ANALYZED (mixed_patients)" in comments(offered(desk.site, name)["SR"]) for name in "AB")


def test_other_pixels_of_the_same_patient_are_kept_and_never_joined_to_the_first(desk, new_study):
    site, first = desk.site, new_study(**ANN)
    second = other_chest(first)
    site.receive(first)
    site.receive(second[:2])
    assert "2 images came again" in site.events("refuse")[0].detail
    site.receive(second[2:30])
    assert desk.get("studies/1")["study"]["revision"] == 1
    assert desk.client.get("/scans/1").json()["shape"][0] == len(first)
    site.receive(second[30:])
    assert desk.get("studies/1")["findings"]["nodules"][0]["center_lps_mm"][0] > 0
    assert spooled(site) == set(map(encoded, [*first, *second]))


def test_slices_that_share_one_sop_instance_uid_are_all_analysed(desk, new_study):
    images = new_study(SOPInstanceUID="1.2.3")
    desk.site.receive(images)
    desk.site.receive(images)
    detail = desk.get("studies/1")
    assert (detail["findings"]["slices"], len(detail["revisions"])) == (len(images), 1)
    assert len(list(desk.site.settings.spool_dir.rglob("*.dcm"))) == len(images)


@pytest.mark.parametrize("fault", ["cut short", "garbled"])
def test_a_corrupt_slice_is_mended_by_sending_it_again(desk, new_study, fault):
    images = new_study()
    data = encoded(images[20])
    corrupt = data[:-999] if fault == "cut short" else data[:-30000] + b"\0\2" * 15000
    desk.site.receive([*images[:20], (images[20], corrupt), *images[21:]])
    assert desk.get("studies/1")["findings"]["reason"] == "corrupt_pixels"
    desk.site.receive(images[20:21])
    assert desk.get("studies/1")["findings"]["status"] == "analyzed"


@pytest.mark.parametrize(
    ("fields", "was", "purged"),
    [
        (BOB, {"patient_id": "A", "patient_name": "Ames^Ann"}, False),
        (BOB, {"patient_id": "A", "patient_name": "Ames^Ann"}, True),
        ({"PatientName": "Ames^Ann^B"}, {"patient_name": "Ames^Ann"}, True),
        ({"PatientName": "Ames^Ann^B"}, {"patient_name": "Ames^Ann"}, False),
        ({"PatientBirthDate": "19500102"}, {"birth_date": "19500101"}, False),
        ({"IssuerOfPatientID": "THERE"}, {"issuer": "HERE"}, False),
    ],
    ids=["patient", "patient, purged", "spelling, purged", "spelling", "birth date", "issuer"],
)
def test_a_correction_keeps_the_study_and_its_review(desk, new_study, pacs, fields, was, purged):
    site, images = desk.site, new_study(**ANN, PatientBirthDate="19500101", IssuerOfPatientID="HERE")
    numbers = desk.reject_all(site.receive(images))
    received(pacs)
    if purged:
        desk.purge()
        assert not spooled(site)
    corrected = relabelled(images, **fields)
    for image in corrected:
        image.compress(uid.RLELossless, generate_instance_uid=False)
    assert site.receive(corrected) == 1
    assert desk.worklist() == [(corrected[0].PatientID, "reviewed", None)]
    sr, note = received(pacs)
    assert all(sr[keyword].value == value for keyword, value in fields.items())
    assert "No candidates accepted" in comments(sr) and "r3 replaces r2" in sr.SeriesDescription
    assert (note.PatientID, note.IssuerOfPatientID, dciodvfy_errors(note.filename)) == ("A", "HERE", [])
    (event,) = desk.get("audit/events?action=correct")
    assert f'"was": {was}'.replace("'", '"') in event["detail"] and event["actor"] == "CT1"
    assert desk.post("studies/1/review", revision=3, accepted=numbers).json() == {"revision": 4}
    assert len(site.objects(1)["seg"].SegmentSequence) == len(numbers)


def test_a_correction_in_parts_with_the_clock_set_back_and_then_undone(desk, new_study, monkeypatch):
    site, images = desk.site, new_study(**ANN)
    site.receive(images)
    monkeypatch.setattr("pulmonode.dicom_node.series.spool.time.time_ns", lambda: 10**18)
    corrected = in_new_series(relabelled(images, **BOB))
    site.receive(corrected[:40])
    assert (set(offered(site, "A")), offered(site, "B")) == ({"SR", "SEG"}, {})
    site.receive(corrected[40:])
    assert (desk.worklist(), offered(site, "A")) == ([("B", "unreviewed", None)], {})
    assert [series["reason"] for series in desk.get("studies/1")["series"]] == ["superseded", None]
    assert "Issued as Ames, Ann" in desk.client.get("/studies/1").text
    site.receive(images)
    assert (desk.worklist(), offered(site, "B")) == ([("A", "unreviewed", None)], {})


def test_a_result_that_has_not_left_is_not_sent_once_it_is_known_to_be_wrong(desk, new_study, pacs):
    site, images = desk.site, new_study(**ANN)
    site.take_in(images)
    site.run_jobs()
    site.route()
    site.receive(relabelled(images, **BOB))
    assert [(dataset.Modality, dataset.PatientID) for dataset in received(pacs)] == [("SEG", "B"), ("SR", "B")]


def test_a_wrong_comparison_is_replaced_after_the_purge(tmp_path, quick_analyzer, new_study, pacs):
    outputs = ["sr", "seg", "key_images", "gsps", "pdf"]
    rules = [{"system": "lung-rads"}]
    site = Site(tmp_path, quick_analyzer, send_to=pacs.destination, keep_images_days=0, objects=outputs, guidance=rules)
    desk, earlier, later = Desk(site), new_study(StudyDate="20210101"), new_study(StudyDate="20220101")
    site.receive(earlier)
    study = site.receive(later)
    before = desk.get(f"studies/{study}")["findings"]["nodules"]
    assert before[0]["change"]["course"] == "stable"
    rejected = [nodule["number"] for nodule in before[1:]]
    desk.post(f"studies/{study}/review", revision=1, accepted=[1], rejected=rejected).raise_for_status()
    site.work()
    desk.purge()
    received(pacs)
    site.receive(relabelled(earlier, **BOB))
    objects = {dataset.Modality: dataset for dataset in received(pacs) if dataset.PatientID == "PHANTOM"}
    words = comments(objects["SR"])
    assert "not this patient's" in words and "days earlier" not in words and "Reviewed by ada" in words
    assert re.findall(r"Nodule (\d)\. ", words) == ["1"]
    assert set(objects) == {"SR", "OT", "DOC"} and dciodvfy_errors(objects["SR"].filename) == []
    after = desk.get(f"studies/{study}")["findings"]["nodules"]
    assert [nodule["accepted"] for nodule in after] == [True] + [False] * len(rejected)
    assert "Lung-RADS" in words and "not grown" not in words
    assert [nodule["category"] is not None for nodule in after] == [True] + [False] * len(rejected)
    assert not {nodule["tracking_uid"] for nodule in before} & {nodule["tracking_uid"] for nodule in after}
    assert desk.get("reports/model")["figures"]["scans"] == 2

    site.receive(later)
    assert [segment.SegmentLabel for segment in site.objects(study)["seg"].SegmentSequence] == ["Nodule 1"]


def test_an_administrator_withdraws_one_side_once_and_not_from_an_old_tab(desk, new_study, pacs):
    site, ann = desk.site, new_study(**ANN)
    bob = other_chest(ann, **BOB)
    site.receive(ann)
    site.receive(bob[:1])
    old = desk.get("studies/2")["conflict"]["seen"]
    site.receive(bob)
    received(pacs)
    assert "look at it again" in desk.client.submit("/studies/2/conflict", settlement="withdraw", seen=old).text
    reader = site.user("rob", Role.READER)
    seen = re.search(r'name="seen" value="(\w{16})"', desk.client.get("/studies/2").text)[1]
    assert "An administrator settles this" in reader.get("/studies/2").text
    assert reader.submit("/studies/2/conflict", settlement="withdraw", seen=seen).status_code == 403
    for _ in range(2):
        assert "are withdrawn" in desk.client.submit("/studies/2/conflict", settlement="withdraw", seen=seen).text
        assert "SEG" not in offered(site, "B")
    assert desk.post("studies/1/conflict", settlement="withdraw", seen=seen).status_code == 400
    site.work()
    sr, note = received(pacs)
    assert (sr.PatientID, note.PatientID) == ("B", "B") and "NOT ANALYZED (withdrawn)" in comments(sr)
    assert dciodvfy_errors(sr.filename) == []
    assert desk.worklist() == [("A", "unreviewed", None), ("B", "refused", "withdrawn")]
    assert [(event.patient_id, event.actor) for event in site.events("settle")] == [("A", "ada"), ("B", "ada")]
    assert spooled(site) == set(map(encoded, [*ann, *bob]))

    site.receive(bob)  # Sending the images again undoes it.
    assert desk.worklist() == [("A", "unreviewed", "open"), ("B", "unreviewed", "open")]
    command = [*PULMONODE, "jobs", "show", "1", "--data-dir", site.settings.data_dir]
    assert "Bell^Bob" in run(*command).stdout
    assert "is settled" in run(*PULMONODE, "jobs", "settle", "1", "keep", *command[-2:]).stdout
    assert desk.post("studies/2/conflict", settlement="keep", seen=seen).status_code == 204
    desk.purge()
    assert (desk.worklist("?only=conflict"), spooled(site), len(site.events("settle"))) == ([], set(), 4)


@pytest.mark.parametrize(
    ("damaged", "expected"),
    [
        (slice(None), "NOT ANALYZED (corrupt_headers)"),
        (slice(3, None), "NOT ANALYZED (corrupt_headers)"),
        (slice(25, 28), "; 3 of the series' files have a header that cannot be parsed"),
        (slice(2), "Warning: 2 of the series' files have a header that cannot be parsed"),
    ],
    ids=["all", "most", "middle", "end"],
)
def test_headers_that_break_part_way_are_reported_and_can_be_mended(desk, new_study, pacs, damaged, expected):
    images = new_study(**ANN)
    sent = list(images)
    sent[damaged] = map(broken, images[damaged])
    desk.site.take_in(sent)
    desk.site.work()
    sr = received(pacs)[-1]
    assert sr.PatientID == "A" and expected in comments(sr) and dciodvfy_errors(sr.filename) == []
    desk.site.receive(images[damaged])
    detail = desk.get("studies/1")
    assert (detail["series"][0]["status"], detail["findings"]["slices"]) == ("analyzed", len(images))
    assert "cannot be parsed" not in comments(offered(desk.site, "A")["SR"])


def test_a_series_that_was_sent_as_ct_and_holds_none_is_named(desk, new_study):
    images = new_study(**ANN)
    for image in images:
        image.SOPClassUID = uid.MRImageStorage
    desk.site.receive(images)
    assert dcmread(BytesIO(spooled(desk.site).pop())).SOPClassUID == uid.MRImageStorage
    assert desk.get("studies/1")["findings"]["reason"] == "corrupt_headers"


def test_the_files_of_a_run_that_was_killed_are_removed(desk, new_study, monkeypatch, clock):
    site, write = desk.site, result_files.write

    def write_and_die(*arguments):
        write(*arguments)
        raise SystemExit

    site.take_in(new_study())
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(result_files, "write", write_and_die)
        site.work()
    left = set(site.settings.data_dir.glob("results/*/*"))
    clock.advance(site.settings.lease_s + 1)
    site.work()
    issued = {site.settings.data_dir / row.path for row in site.query("SELECT path FROM result_object")}
    assert len(left) == 2 and set(site.settings.data_dir.glob("results/*/*")) == issued and not left & issued
