"""`pulmonode erase` and the retention times, judged by what is left in the tables and in the files' bytes."""

import sqlite3
from contextlib import closing, nullcontext
from datetime import date

import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from pulmonode.dicom_node.net.archive import FoundStudy
from pulmonode.plugin import audit
from pulmonode.plugin.cli.main import app
from pulmonode.plugin.db.tables import Base, Job, JobState, RetrievalOrigin
from pulmonode.plugin.workflow.inbound.retrievals import enqueue
from pulmonode.plugin.workflow.results.retention import expire_due
from tests.desk import Desk, offered, relabelled
from tests.interop.servers import Postgres
from tests.plugin.test_identity import other_chest
from tests.site import Site

ANN = {"PatientID": "ZQ4417001", "PatientName": "Quarmby^Annika", "AccessionNumber": "ACC-ANN"}
BOB = {"PatientID": "ZQ9928002", "PatientName": "Wexcombe^Bob", "AccessionNumber": "ACC-BOB"}
DAY_S = 86400
DAYS = ("20210101", "20220101")


@pytest.fixture
def open_desk(tmp_path, quick_analyzer, pacs):
    def open_desk(**settings):
        destinations = [{"address": pacs.destination, "reject_replaced": True}]
        (folder := tmp_path / "data").mkdir()
        return Desk(Site(folder, quick_analyzer, destinations=destinations, objects=["sr", "seg"], **settings))

    return open_desk


def command(site, *words):
    """What it printed, or the error."""
    config = site.settings.data_dir.parent / "settings.toml"
    config.write_text(f'database_url = "{site.settings.database_url}"' if site.settings.database_url else "")
    ran = CliRunner().invoke(app, [*words, "--data-dir", str(site.settings.data_dir), "--config", str(config)])
    return f"error: {ran.exception!r}" if ran.exception else ran.output


def traces(site, patient):
    """The tables but the audit log, and the files but the database, that hold the name or the ID."""
    words = [patient["PatientID"].lower(), patient["PatientName"].partition("^")[0].lower()]
    contents = {
        name: repr(site.query(f"SELECT * FROM {name}")) for name in Base.metadata.tables if name != "audit_event"
    }
    for path in site.settings.data_dir.rglob("*"):
        if path.is_file() and not path.name.startswith("pulmonode.db"):
            contents[path.name] = path.read_bytes().decode("latin-1")
    return {name for name, content in contents.items() if any(word in content.lower() for word in words)}


def is_sound(site):
    with site.database.read() as session:
        return audit.verify(session).fault is None


def fetch(site, study_uid, day, patient):
    fields = dict.fromkeys(FoundStudy.__dataclass_fields__, "") | {"uid": study_uid, "date": day, "instances": "60"}
    listed = {"patient_id": patient["PatientID"], "patient_name": patient["PatientName"]}
    with site.database.write() as session:
        enqueue(session, FoundStudy(**fields | listed), RetrievalOrigin.POLL, hold=False)


@pytest.mark.parametrize("server", [nullcontext, Postgres], ids=["sqlite", "postgres"])
def test_a_patient_is_left_only_in_the_audit_log(open_desk, new_study, server):
    with server() as postgres:
        desk = open_desk(database_url=postgres and postgres.url)
        site, images = desk.site, new_study(**ANN)
        site.receive(new_study(**BOB))
        study = site.receive(images)
        desk.reject_all(study)
        fetch(site, images[0].StudyInstanceUID, f"{date.today():%Y%m%d}", ANN)
        fetch(site, "1.2.3", "20010101", ANN)
        figures = [desk.get(f"reports/{name}")["figures"] for name in ("model", "operations")]
        before = traces(site, ANN)
        assert {"study", "revision", "retrieval"} < before

        assert "nothing is stored" in command(site, "erase", "--patient", "ZQ44", "--yes")
        preview = command(site, "erase", "--patient", ANN["PatientID"])
        assert "Quarmby" in preview and "Wexcombe" not in preview and "revisions: 2" in preview
        assert traces(site, ANN) == before
        assert "Erased." in command(site, "erase", "--patient", ANN["PatientID"], "--reason", "request 7", "--yes")
        assert "erased before" in command(site, "erase", "--patient", ANN["PatientID"], "--yes")

        assert traces(site, ANN) == set() and is_sound(site)
        files = (postgres.folder / "data/base" if postgres else site.settings.data_dir).rglob("*")
        assert not [path for path in files if path.is_file() and b"quarmby" in path.read_bytes().lower()]
        assert [(event.patient_id, "request 7" in event.detail) for event in site.events("erase")] == [
            (ANN["PatientID"], True)
        ] * 2
        assert site.query("SELECT study_uid, listed, state FROM retrieval") == [
            (images[0].StudyInstanceUID, "60", "done")  # Or the next poll would bring it back.
        ]
        assert [desk.get(f"reports/{name}")["figures"] for name in ("model", "operations")] == figures
        assert set(offered(site, BOB["PatientID"])) == {"SR", "SEG"}
        assert site.receive(new_study(**BOB)) > study
        assert desk.client.get(f"/studies/{study}").status_code == 404


def test_rows_that_an_earlier_release_left_in_free_pages_go_too(open_desk, new_study):
    site = open_desk().site
    study = site.receive(new_study(**ANN))
    with closing(sqlite3.connect(site.settings.data_dir / "pulmonode.db", isolation_level=None)) as old:
        old.executescript("PRAGMA secure_delete=OFF; CREATE TABLE copy AS SELECT * FROM study; DROP TABLE copy")
        old.execute("PRAGMA wal_checkpoint")
    numbered = site.query("SELECT name FROM sqlite_master WHERE sql LIKE '%AUTOINCREMENT%'")
    assert {name for (name,) in numbered} == {"study", "revision", "result_object", "delivery", "job", "retrieval"}
    assert "Erased." in command(site, "erase", "--study", str(study), "--yes")
    assert "erased before" in command(site, "erase", "--study", str(study), "--yes")
    assert not any(b"quarmby" in path.read_bytes().lower() for path in site.settings.data_dir.glob("pulmonode.db*"))


@pytest.mark.parametrize("has_result", [True, False])
def test_an_identity_that_a_study_bore_by_mistake_goes_and_the_study_stays(open_desk, new_study, has_result):
    desk = open_desk()
    site, images = desk.site, new_study(**ANN)
    site.take_in(images)
    if has_result:
        site.work()
        desk.reject_all(1)
    study = site.receive(relabelled(images, **BOB))
    report = desk.get(f"studies/{study}")["report"]
    assert traces(site, ANN)
    assert "Erased." in command(site, "erase", "--patient", ANN["PatientID"], "--yes")
    assert traces(site, ANN) == set() and is_sound(site)
    site.receive(relabelled(images, **BOB))
    detail = desk.get(f"studies/{study}")
    assert (detail["report"], len(detail["revisions"]), detail["has_images"]) == (report, 1, True)
    assert desk.client.get(f"/scans/{detail['analysis_id']}").status_code == 200


def test_a_study_goes_with_every_identity_that_it_has_had(open_desk, new_study):
    site, images = open_desk().site, new_study(**ANN)
    site.receive(images)
    site.receive(relabelled(images, **BOB))
    assert f"the ID {ANN['PatientID']}" in command(site, "erase", "--patient", BOB["PatientID"], "--yes")
    assert traces(site, ANN) | traces(site, BOB) == set()


def test_another_patient_under_the_same_uid_keeps_images_and_result(open_desk, new_study):
    desk = open_desk()
    site, images = desk.site, new_study(**ANN)
    site.receive(images)
    site.receive(other_chest(images, **BOB))
    assert "Erased." in command(site, "erase", "--study", "1", "--yes")
    assert traces(site, ANN) == set() and len(list(site.settings.spool_dir.rglob("*.dcm"))) == len(images)
    assert desk.worklist() == [(BOB["PatientID"], "unreviewed", None)]
    desk.reject_all(2)


def test_namesakes_under_one_id_and_studies_in_work_are_refused(open_desk, new_study):
    site = open_desk().site
    for issuer in ("NORTH", "SOUTH"):
        site.take_in(new_study(**ANN, IssuerOfPatientID=issuer)[:1])
    assert "give --issuer" in command(site, "erase", "--patient", ANN["PatientID"], "--yes")
    with site.database.write() as session:
        session.scalar(select(Job).where(Job.study_id == 2)).state = JobState.RUNNING
    assert "being received or analysed" in command(site, "erase", "--study", "2", "--yes")
    assert "Erased." in command(site, "erase", "--patient", ANN["PatientID"], "--issuer", "NORTH", "--yes")
    assert site.query("SELECT issuer FROM study") == [("SOUTH",)]


def test_a_later_study_keeps_its_comparison_and_loses_the_link_to_an_erased_prior(open_desk, new_study):
    desk = open_desk()
    site, (earlier, later) = desk.site, (new_study(**ANN, StudyDate=day) for day in DAYS)
    prior, study = site.receive(earlier), site.receive(later)
    assert f"comparisons: {study}." in command(site, "erase", "--study", str(prior), "--yes")
    assert earlier[0].StudyInstanceUID not in repr(site.query("SELECT * FROM revision"))
    assert desk.client.get(f"/studies/{study}").status_code == 200
    numbers = [nodule["number"] for nodule in desk.get(f"studies/{study}")["findings"]["nodules"]]
    desk.post(f"studies/{study}/review", revision=1, accepted=numbers).raise_for_status()
    detail = desk.get(f"studies/{study}")
    assert detail["prior"] is None and "stable for 12 months" in detail["report"]


def test_a_comparison_with_the_erased_patients_ct_by_mistake_goes(open_desk, new_study):
    desk = open_desk()
    site, (earlier, later) = desk.site, (new_study(**BOB, StudyDate=day) for day in DAYS)
    site.receive(earlier)
    study = site.receive(later)
    site.receive(relabelled(earlier, **ANN))
    assert "Erased." in command(site, "erase", "--patient", ANN["PatientID"], "--yes")
    assert [revision["number"] for revision in desk.get(f"studies/{study}")["revisions"]] == [2]
    assert traces(site, ANN) == set() and earlier[0].StudyInstanceUID not in repr(site.query("SELECT * FROM revision"))


def test_results_expire_after_their_last_revision_but_not_while_they_wait(open_desk, new_study, clock):
    desk = open_desk(keep_results_days=0.5, hold_for_review=True)
    site = desk.site
    site.receive(new_study(**BOB))
    study = site.receive(new_study(**ANN))
    fetch(site, "1.2.3", "20010101", ANN)
    with site.database.write() as session:
        session.connection().exec_driver_sql("UPDATE retrieval SET state = 'failed', due_at = NULL")
    clock.advance(0.3 * DAY_S)
    desk.reject_all(study)
    for left in (2, 1):
        clock.advance(0.3 * DAY_S)
        expire_due(site.database, site.settings)
        assert len(site.query("SELECT id FROM study")) == left
    assert traces(site, ANN) == set() and traces(site, BOB) and is_sound(site)


def test_a_failed_studys_images_are_kept_longer_but_not_for_ever(open_desk, new_study, clock):
    desk = open_desk()
    site = desk.site
    site.receive(new_study(**ANN)[:1])
    with site.database.write() as session:
        session.scalar(select(Job)).state = JobState.FAILED
    for days, left in ((89, 1), (2, 0)):
        clock.advance(days * DAY_S)
        desk.purge()
        assert len(list(site.settings.spool_dir.rglob("*.dcm"))) == left
