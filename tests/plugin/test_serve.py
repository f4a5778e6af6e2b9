"""The service as a process, between a stand-in scanner and PACS."""

import os
import re
import signal
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE
from pynetdicom.sop_class import Verification

from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.demo.peers import StandInPacs, free_port
from tests.service import Service
from tests.support import PULMONODE, comments, dciodvfy_errors, next_result, run, wait_for


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    callers = ["SCANNER@127.0.0.1", "*@127.0.0.2"]
    with closing(StandInPacs(folder / "pacs")) as pacs:
        settings = {"send_to": pacs.destination, "quiet_s": 4, "allowed_callers": callers, "http_port": free_port()}
        with Service(folder, **settings) as service:
            service.pacs, service.http_port = pacs, settings["http_port"]
            yield service
        assert pacs.arrived.empty()
    assert "Phantom" not in service.log.read_text()


def tracking_uids(sr):
    seg = sr["SEG"]
    return {segment.TrackingUID for segment in seg.SegmentSequence}


def test_a_resend_gives_no_second_result_even_under_new_uids(site, chest_images):
    study = chest_images[0].StudyInstanceUID
    site.push(chest_images)
    first = next_result(site.pacs)
    for image in chest_images:
        image.SOPInstanceUID = uid.generate_uid()
    site.push([*chest_images[::-1], first["SR"], first["SEG"]])
    wait_for(lambda: site.events("unchanged", study))
    assert len(site.events("issue", study)) == 1
    assert [event["reason"] for event in site.events("skip", study)] == ["not_ct", "not_ct"]


def test_half_a_chest_waits_and_late_slices_make_a_revision(site, chest_images):
    study = chest_images[0].StudyInstanceUID
    site.push(chest_images[55:])
    first = next_result(site.pacs)
    assert site.events("wait", study)
    assert "only part of the lungs" in comments(first["SR"])

    site.push(chest_images[:55])
    second = next_result(site.pacs)
    assert "only part" not in comments(second["SR"])
    assert "r2 replaces r1" in second["SR"].SeriesDescription
    (predecessor,) = second["SR"].PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
    assert predecessor.ReferencedSOPInstanceUID == first["SR"].SOPInstanceUID
    assert len(tracking_uids(first) & tracking_uids(second)) == 2  # Both upper nodules keep their identity.
    assert dciodvfy_errors(second["SR"].filename) == []


def test_a_refusal_reaches_the_pacs_and_the_missing_slice_mends_it(site, chest_images):
    site.push(chest_images[:50] + chest_images[51:])
    refusal = next_result(site.pacs)
    assert "NOT ANALYZED (missing_slices)" in comments(refusal["SR"])
    assert site.events("refuse", chest_images[0].StudyInstanceUID)[0]["outcome"] == "failure"
    site.push(chest_images[50:51])
    assert "SEG" in next_result(site.pacs)


@pytest.mark.parametrize("renewed", [[], ["SOPInstanceUID"], ["SOPInstanceUID", "SeriesInstanceUID"]])
def test_a_corrected_identity_is_audited_and_issued_again(site, new_study, renewed):
    images = new_study()
    site.push(images)
    next_result(site.pacs)
    for image in images:
        image.PatientID = "RIGHT'; --"
        image.update({keyword: image[keyword].value + ".1" for keyword in renewed})
    site.push(images)
    assert next_result(site.pacs)["SR"].PatientID == "RIGHT'; --"
    (event,) = site.events("correct", images[0].StudyInstanceUID)
    assert (event["was"], event["patient_id"]) == ({"patient_id": "PHANTOM"}, "RIGHT'; --")


def test_one_association_a_file_is_one_event_and_no_lungs_send_nothing(site):
    images = phantom.slices(phantom.chest([], pixels=64, step_mm=14, lungs=False))
    for image in images:
        site.push([image])
    study = images[0].StudyInstanceUID
    assert wait_for(lambda: site.events("skip", study))[0]["reason"] == "no_lungs"
    assert [event["instances"] for event in site.events("receive", study)] == [len(images)]
    assert not site.events("issue", study)


@pytest.mark.parametrize(("calling", "called"), [("STRANGER", "PULMONODE"), ("SCANNER", "OTHER")])
def test_unknown_titles_are_rejected_and_audited(site, calling, called):
    ae = AE(calling)
    ae.add_requested_context(Verification)
    assert ae.associate("127.0.0.1", site.port, ae_title=called).is_rejected
    assert wait_for(lambda: [event for event in site.events("reject") if event["actor"] == calling])


def test_an_object_without_a_series_is_refused_with_the_cause(site, chest_images):
    del chest_images[0].SeriesInstanceUID
    with pytest.raises(UserError, match="SeriesInstanceUID is missing"):
        site.push(chest_images[:1])


def test_a_killed_worker_is_replaced_and_its_job_is_done(site, chest_images):
    site.push(chest_images)
    wait_for(lambda: site.events("claim", chest_images[0].StudyInstanceUID))
    os.kill(int(re.findall(r"worker (\d+) runs", site.log.read_text())[-1]), signal.SIGKILL)
    assert next_result(site.pacs)["SR"].StudyInstanceUID == chest_images[0].StudyInstanceUID
    assert [event["outcome"] for event in site.events("worker")] == ["success", "failure", "success"]


def test_health_and_the_data_folders_guards(site):
    assert build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{site.http_port}/healthz").status == 200
    assert "another Pulmonode" in run(*PULMONODE, "serve", "--data-dir", site.data, ok=(2,)).stderr
    assert all(path.stat().st_mode & 0o077 == 0 for path in [site.data, *site.data.glob("*.db"), site.data / "results"])


def test_a_crash_and_a_dead_pacs_lose_nothing(tmp_path, chest_images):
    port = free_port()
    service = Service(tmp_path, "--send-to", f"PACS@127.0.0.1:{port}")
    with service:
        service.push(chest_images)
        service.process.kill()
    with service:
        assert wait_for(lambda: service.events("deliver"))[0]["outcome"] == "failure"
    assert service.process.returncode == 0
    with closing(StandInPacs(tmp_path / "pacs", port)) as pacs, service:
        arrived = {dcmread(pacs.arrived.get(timeout=90)).SOPInstanceUID for _ in range(6)}
    (issued,) = service.events("issue")
    assert arrived == set(issued["objects"].values())
    run(*PULMONODE, "audit", "verify", "--data-dir", service.data)


def test_a_full_disk_is_not_acknowledged(tmp_path, chest_images):
    with Service(tmp_path, min_free_gb=1e9) as service:
        with pytest.raises(UserError, match="could not be stored"):
            service.push(chest_images[:1])
        assert service.events("reject")


def test_a_bad_model_folder_stops_the_start(tmp_path):
    (tmp_path / "settings.toml").write_text('model = "absent"')
    done = run(*PULMONODE, "serve", "--data-dir", tmp_path, "--config", tmp_path / "settings.toml", ok=(2,))
    assert f"{tmp_path}/absent/calibration.json is not a usable" in done.stderr


def test_the_demo_shows_the_phantoms_nodules(tmp_path):
    shown = run(*PULMONODE, "demo", "--out", tmp_path).stdout
    assert shown.count("solid") == len(phantom.NODULES)
    assert all(Path(path).exists() for path in re.findall(r":\s+(/\S+)", shown))
    assert re.search(r"Console: +(http://127.0.0.1:\d+)\nWay in: +\1/welcome/\S+\n$", shown)
    assert len(list(tmp_path.glob("*/pacs/*.dcm"))) == 6
