"""Resends, aborts, pauses, late slices, better series, routing, rejection notes and retention."""

from contextlib import closing

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, evt

from pulmonode.dicom_node.net.pynetdicom_patches import tune_socket
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.demo.peers import StandInPacs, free_port
from tests.stepped import SteppedService
from tests.support import comments, dciodvfy_errors, next_result

MONTH_S = 31 * 86400


@pytest.fixture
def site(tmp_path, quick_analyzer, clock):
    with closing(StandInPacs(tmp_path / "main")) as main, closing(StandInPacs(tmp_path / "trial")) as trial:
        destinations = [
            {"address": main.destination, "reject_replaced": True},
            {"address": trial.destination, "senders": "TRIAL"},
            {"address": f"DEAD@127.0.0.1:{free_port()}", "senders": "TRIAL", "name": "dead"},
        ]
        with SteppedService(tmp_path, quick_analyzer, clock, destinations=destinations) as service:
            service.main, service.trial = main, trial
            yield service
        assert trial.arrived.empty()


def send_and_stay(site, images, title="SCANNER"):
    ae = AE(title)
    ae.network_timeout = None
    ae.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
    association = ae.associate("127.0.0.1", site.port, evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)])
    assert {association.send_c_store(image).Status for image in images} == {0}
    return association


def result_of(site, images):
    site.push(images)
    site.settle()
    return next_result(site.main)


def tracking_uids(result):
    return {segment.TrackingUID for segment in result["SEG"].SegmentSequence}


def test_a_resend_gives_no_second_result_even_under_new_uids(site, new_study):
    first = result_of(site, images := new_study())
    for image in images:
        image.SOPInstanceUID = uid.generate_uid()
    site.push([*images[::-1], first["SR"], first["SEG"]])
    site.fall_quiet()
    assert site.events("unchanged") and len(site.events("issue")) == 1
    assert [event["reason"] for event in site.events("skip")] == ["not_ct", "not_ct"]


def test_half_a_chest_waits_and_late_slices_make_a_revision(site, chest_images):
    site.push(chest_images[55:])
    site.settle()
    assert site.events("wait") and site.main.arrived.empty()
    site.fall_quiet()
    first = next_result(site.main)
    assert "only part of the lungs" in comments(first["SR"])

    second = result_of(site, chest_images[:55])
    assert "only part" not in comments(second["SR"])
    assert "r2 replaces r1" in second["SR"].SeriesDescription
    (predecessor,) = second["SR"].PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
    assert predecessor.ReferencedSOPInstanceUID == first["SR"].SOPInstanceUID
    assert len(tracking_uids(first) & tracking_uids(second)) == 2  # Both upper nodules keep their identity.
    assert dciodvfy_errors(second["SR"].filename) == []


def test_a_refusal_reaches_the_pacs_and_the_missing_slice_mends_it(site, chest_images):
    site.push(chest_images[:50] + chest_images[51:])
    site.fall_quiet()
    assert "NOT ANALYZED (missing_slices)" in comments(next_result(site.main)["SR"])
    assert site.events("refuse")[0]["outcome"] == "failure"
    assert "SEG" in result_of(site, chest_images[50:51])


@pytest.mark.parametrize("renewed", [[], ["SOPInstanceUID"], ["SOPInstanceUID", "SeriesInstanceUID"]])
def test_a_corrected_identity_is_audited_and_issued_again(site, new_study, renewed):
    result_of(site, images := new_study())
    for image in images:
        image.PatientID = "RIGHT'; --"
        image.update({keyword: image[keyword].value + ".1" for keyword in renewed})
    assert result_of(site, images)["SR"].PatientID == "RIGHT'; --"
    (event,) = site.events("correct")
    assert (event["was"], event["patient_id"]) == ({"patient_id": "PHANTOM"}, "RIGHT'; --")


def test_one_association_a_file_is_one_event_and_no_lungs_send_nothing(site):
    images = phantom.slices(phantom.chest([], pixels=64, step_mm=14, lungs=False))
    for image in images:
        site.push([image])
        site.wait(site.settings.settle_s / 2)
    site.fall_quiet()
    assert [event["reason"] for event in site.events("skip")] == ["no_lungs"]
    assert [event["instances"] for event in site.events("receive")] == [len(images)]
    assert not site.events("issue")


def test_an_abort_midway_and_a_second_try_give_one_result(site, new_study):
    images = new_study()
    send_and_stay(site, images[:25]).abort()
    site.settle()
    assert site.events("receive")[0]["ending"] == "aborted"
    assert "only part" not in comments(result_of(site, images[25:])["SR"])
    assert len(site.events("issue")) == 1


def test_a_long_pause_in_an_open_association_is_followed_up_and_the_old_revision_rejected(site, new_study):
    images = new_study()
    association = send_and_stay(site, images[:30])
    site.fall_quiet(still_open=1)
    first = next_result(site.main)
    assert "only part" in comments(first["SR"])
    association.release()
    assert "r2 replaces r1" in result_of(site, images)["SR"].SeriesDescription
    note = dcmread(path := site.main.arrived.get_nowait())
    assert note.ConceptNameCodeSequence[0].CodeValue == "113037"
    rejected = {element.value for element in note.iterall() if element.keyword == "ReferencedSOPInstanceUID"}
    assert rejected == {event["sop_uid"] for event in site.events("deliver") if event["revision"] == 1}
    assert dciodvfy_errors(path) == []


def test_a_better_series_makes_a_revision_and_a_worse_one_does_not_even_after_a_purge(site, new_study):
    thin = new_study()
    study = thin[0].StudyInstanceUID
    thick, thicker = (new_study(StudyInstanceUID=study, SliceThickness=mm) for mm in (4, 5))
    result_of(site, thick)
    assert result_of(site, thin)["SEG"].ReferencedSeriesSequence[0].SeriesInstanceUID == thin[0].SeriesInstanceUID
    assert not site.events("purge")
    site.wait(MONTH_S)
    assert site.events("purge") and not (site.data / "spool" / study).exists()
    site.push(thicker)
    site.fall_quiet()
    assert site.events("unchanged") and len(site.events("issue")) == 2
    assert {path.name[:2] for path in (site.data / "results" / study).iterdir()} == {"r1", "r2"}


def test_results_are_routed_by_sender_and_a_dead_destination_keeps_its_images(site, new_study):
    images, other = new_study(), new_study(PatientID="OTHER")
    study = images[0].StudyInstanceUID
    send_and_stay(site, images, "TRIAL").release()
    site.settle()
    assert next_result(site.trial)["SR"].SOPInstanceUID == next_result(site.main)["SR"].SOPInstanceUID
    result_of(site, other)
    site.wait(MONTH_S)
    assert [event["study_uid"] for event in site.events("purge")] == [other[0].StudyInstanceUID]
    assert len(list((site.data / "spool" / study).glob("*/*.dcm"))) == len(images)
    assert "dead: no association" in site.cli("jobs", "list", "--only", "undelivered").stdout
    assert "FIX  destination dead: no association" in site.cli("doctor", ok=(1,)).stdout

    shown = site.cli("jobs", "show", study).stdout
    assert "Phantom^Chest" in shown and "deliver" in shown and site.events("view", study)
    site.cli("jobs", "retry", study, "--resend")
    site.settle()
    report = site.events("issue", study)[0]["objects"]["sr"]
    assert next_result(site.main)["SR"].SOPInstanceUID == next_result(site.trial)["SR"].SOPInstanceUID == report
    assert "there is no study" in site.cli("jobs", "show", "999", ok=(2,)).stderr
