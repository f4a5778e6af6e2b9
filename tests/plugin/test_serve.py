"""The service as a process, between a stand-in scanner and PACS. test_arrival.py has what depends on time."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
from pydicom import dcmread
from pynetdicom import AE
from pynetdicom.sop_class import Verification

from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.demo.peers import StandInPacs, free_port
from tests.service import Service
from tests.stepped import SteppedService
from tests.support import PULMONODE, has_further_report, next_result, run, wait_for

PATIENT = {"quiet_s": 3600, "lease_s": 3600}  # However slow the machine is, neither runs out.


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    callers = ["SCANNER@127.0.0.1", "*@127.0.0.2"]
    with closing(StandInPacs(folder / "pacs")) as pacs:
        settings = {"send_to": pacs.destination, "allowed_callers": callers, "http_port": free_port()}
        with Service(folder, faulty=True, **PATIENT, **settings) as service:
            service.pacs, service.http_port = pacs, settings["http_port"]
            yield service
        assert not has_further_report(pacs)
    assert "Phantom" not in service.log.read_text()


def test_several_scanners_at_once_get_a_result_each(site, new_study):
    studies = [new_study(PatientID=f"P{number}") for number in range(4)]
    with ThreadPoolExecutor() as scanners:
        list(scanners.map(site.push, studies))
    assert {next_result(site.pacs)["SR"].PatientID for _ in studies} == {"P0", "P1", "P2", "P3"}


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


@pytest.mark.parametrize(("fault", "exit_status", "last_attempt"), [("kill", -9, 2), ("gpu", os.EX_TEMPFAIL, 1)])
def test_a_worker_that_is_killed_or_loses_its_gpu_is_replaced(site, new_study, fault, exit_status, last_attempt):
    images = new_study(PatientID=fault)
    site.worker_fault.write_text(fault)
    site.push(images)
    assert "SEG" in next_result(site.pacs)
    ended, started = site.events("worker")[-2:]
    assert (ended["exit_status"], started["outcome"]) == (exit_status, "success")
    assert [event["attempt"] for event in site.events("claim", images[0].StudyInstanceUID)] == [1, last_attempt]


def test_health_and_the_data_folders_guards(site):
    assert build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{site.http_port}/healthz").status == 200
    assert "another Pulmonode" in run(*PULMONODE, "serve", "--data-dir", site.data, ok=(2,)).stderr
    assert all(path.stat().st_mode & 0o077 == 0 for path in [site.data, *site.data.glob("*.db"), site.data / "results"])


def test_a_crash_and_a_dead_pacs_lose_nothing(tmp_path, chest_images):
    port = free_port()
    service = Service(tmp_path, "--send-to", f"PACS@127.0.0.1:{port}", **PATIENT)
    with service:
        service.push(chest_images)
        service.process.kill()
    with service:
        assert wait_for(lambda: service.events("deliver"))[0]["outcome"] == "failure"
    assert service.process.returncode == 0
    with closing(StandInPacs(tmp_path / "pacs", port)) as pacs, service:
        (drawn,) = wait_for(lambda: service.events("draw"))
        (issued,) = service.events("issue")
        sop_uids = {*issued["objects"].values(), *drawn["objects"].values()}
        arrived = {dcmread(pacs.arrived.get(timeout=90)).SOPInstanceUID for _ in sop_uids}
    assert arrived == sop_uids
    run(*PULMONODE, "audit", "verify", "--data-dir", service.data)


def test_a_full_disk_is_not_acknowledged(tmp_path, analyzer, clock, chest_images):
    with SteppedService(tmp_path, analyzer, clock, min_free_gb=1e9) as service:
        with pytest.raises(UserError, match="could not be stored"):
            service.push(chest_images[:1])
        assert service.events("reject")


def test_a_bad_model_folder_stops_the_start(tmp_path):
    (tmp_path / "settings.toml").write_text('model = "absent"')
    done = run(*PULMONODE, "serve", "--data-dir", tmp_path, "--config", tmp_path / "settings.toml", ok=(2,))
    assert f"{tmp_path}/absent/calibration.json is not a usable" in done.stderr


def test_the_demo_shows_the_phantoms_nodules(tmp_path):
    shown = run(*PULMONODE, "demo", "--out", tmp_path).stdout
    assert len(re.findall(r"Nodule \d\. [^:]*: solid", shown)) == len(phantom.NODULES)
    assert all(Path(path).exists() for path in re.findall(r":\s+(/\S+)", shown))
    assert re.search(r"Console: +(http://127.0.0.1:\d+)\nWay in: +\1/welcome/\S+\n$", shown)
    assert len(list(tmp_path.glob("*/pacs/*.dcm"))) == 6
