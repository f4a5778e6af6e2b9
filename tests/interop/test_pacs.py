"""Query, retrieve, polling, back-fill and storage commitment against a real Orthanc."""

import signal
from datetime import date
from io import BytesIO

import pytest

from pulmonode.plugin.demo.peers import free_port
from tests.interop.orthanc import Orthanc
from tests.service import Service
from tests.support import PULMONODE, run, wait_for


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    port = free_port()
    known = {"us": ["PULMONODE", "127.0.0.1", port]}
    with Orthanc(tmp_path_factory.mktemp("pacs") / "orthanc", DicomModalities=known) as orthanc:
        orthanc.our_port = port
        yield orthanc


@pytest.fixture
def archive(orthanc, new_study):
    def archive(part=slice(None), **fields):
        images = new_study(**fields)
        for image in images[part]:
            image.save_as(buffer := BytesIO(), enforce_file_format=True)
            orthanc.request("instances", buffer.getvalue())
        return images[0].StudyInstanceUID

    return archive


def service_for(orthanc, folder, destination=(), **pacs):
    destinations = [{"address": orthanc.destination, **dict(destination)}]
    return Service(
        folder,
        port=orthanc.our_port,
        destinations=destinations,
        pacs={"address": orthanc.destination, **pacs},
        priors={"fetch": False},
    )


def reports(orthanc, study):
    return orthanc.find(StudyInstanceUID=study, Modality="SR")


@pytest.mark.parametrize("method", ["move", pytest.param("get", marks=pytest.mark.long)])
def test_a_study_is_found_fetched_analysed_and_committed(method, orthanc, archive, tmp_path):
    study = archive(
        AccessionNumber=method, PatientID=f"P-{method}", PatientName="Müller^[bold]", SpecificCharacterSet="ISO_IR 100"
    )
    archive(AccessionNumber=f"{method}2", part=slice(1))
    with service_for(orthanc, tmp_path, {"commitment": True}, method=method) as service:
        assert "answers" in run(*PULMONODE, "pacs", "echo", "--pacs", orthanc.destination).stdout
        for key in (["--patient", f"P-{method}"], ["--study", study]):
            listing = service.cli("pacs", "find", *key).stdout
            assert "1 CT studies" in listing and "Müller^[bold]" in listing
        assert "no CT study has" in service.cli("pacs", "retrieve", "--accession", f"{method}*", ok=(1,)).stderr
        service.cli("pacs", "retrieve", "--accession", method)
        drawn = wait_for(lambda: service.events("draw", study))[0]["objects"]
        count = len(drawn | service.events("issue", study)[0]["objects"])
        wait_for(lambda: len(service.events("commit", study)) == count)
        assert [event["outcome"] for event in service.events("commit")] == ["success"] * count
        assert len(reports(orthanc, study)) == 1
        (fetched,) = service.events("retrieve", study)
        assert fetched["instances_held"] == fetched["instances_listed"] == 56
        assert service.events("query", study)[0]["patient_id"] == f"P-{method}"
        assert "FIX" not in service.cli("doctor").stdout


@pytest.mark.long
def test_a_back_fill_resumes_after_a_crash_and_is_held_until_released(orthanc, archive, tmp_path):
    studies = [archive(StudyDate=f"2015030{day}") for day in (1, 2, 4)]
    service = service_for(orthanc, tmp_path)
    with service:
        service.cli("pacs", "retrieve", "--from", "2015-03-01", "--to", "2015-03-05", "--no-wait")
        wait_for(lambda: service.events("hold"))
        service.process.kill()
    with service:
        wait_for(lambda: len(service.events("hold")) == 3)
        assert service.cli("jobs", "list", "--only", "held").stdout.count("held") == 3
        assert not any(reports(orthanc, study) for study in studies)
        service.cli("jobs", "release", studies[0])
        wait_for(lambda: reports(orthanc, studies[0]))
        assert not reports(orthanc, studies[1])
        assert "queued 0" in service.cli("pacs", "retrieve", "--from", "20150301", "--to", "20150305", "--send").stdout
        wait_for(lambda: all(reports(orthanc, study) for study in studies))
    assert len(service.events("issue")) == 3


def test_polling_fetches_new_studies_once_and_a_list_is_fetched(orthanc, archive, tmp_path):
    today = f"{date.today():%Y%m%d}"
    with service_for(orthanc, tmp_path, poll_s=0.5, poll_description="chest|^$") as service:
        head = archive(StudyDate=today, StudyDescription="Head", part=slice(1))
        service.process.send_signal(signal.SIGSTOP)  # A study that is seen half stored may rightly get two results.
        study = archive(StudyDate=today, StudyDescription="CT Chest")
        service.process.send_signal(signal.SIGCONT)
        wait_for(lambda: reports(orthanc, study) and service.events("retrieve", study)[-1]["instances_held"] == 56)
        listed = archive(AccessionNumber="007")
        (tmp_path / "list.csv").write_text("Name;Accession No.\nx;007\ny;008\n")
        assert "008" in service.cli("pacs", "retrieve", "--list", tmp_path / "list.csv", "--send", ok=(1,)).stderr
        wait_for(lambda: reports(orthanc, listed))
        assert not service.events("request", head)
    assert len(reports(orthanc, study)) == 1


@pytest.mark.long
def test_a_move_that_lands_elsewhere_is_not_taken_for_a_success(orthanc, archive, tmp_path):
    """Orthanc reports success, but it has sent the images to another node of our name."""
    study = archive(part=slice(3))
    other = Service(tmp_path / "other", port=orthanc.our_port)
    with other, Service(tmp_path, pacs={"address": orthanc.destination}) as service:
        done = service.cli("pacs", "retrieve", "--study", study, ok=(1,))
    assert "0 of 3 instances arrived; given up" in done.stderr
    assert service.events("retrieve", study)[-1]["state"] == "failed"
