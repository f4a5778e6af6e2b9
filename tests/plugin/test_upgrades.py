"""Data folders that the released versions made open whole. released/make.py says how they were made."""

import hashlib
import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from pydicom import dcmread

from pulmonode.plugin.config.choices import ReportName, WorklistFilter
from tests.desk import Desk, offered, received, relabelled
from tests.site import Site
from tests.support import comments

EARLIER, LATER, HELD, CORRECTED, COLLIDED, REFUSED = range(1, 7)


def rows(folder, sql):
    with closing(sqlite3.connect(folder / "pulmonode.db")) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(sql)]


def cut_to(value, stored):
    """Without the fields that later releases have added."""
    return {key: cut_to(value[key], stored[key]) for key in stored} if isinstance(stored, dict) else value


def digests(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*.dcm")}


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_a_released_data_folder_opens_whole_and_work_goes_on(tmp_path, quick_analyzer, pacs, version):
    folder = tmp_path / "data"
    with tarfile.open(Path(__file__).parent / f"released/{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    files, revisions = digests(folder), rows(folder, "SELECT * FROM revision WHERE latest ORDER BY study_id")
    events = rows(folder, "SELECT hash FROM audit_event ORDER BY id")
    pending = rows(folder, "SELECT sop_uid FROM delivery JOIN result_object ON result_object.id = object_id")
    (away,) = rows(folder, "SELECT DISTINCT destination FROM delivery")
    destination = {"name": away["destination"], "address": pacs.destination}
    site = Site(folder, quick_analyzer, destinations=[destination], keep_images_days=0, objects=["sr", "seg"])
    desk = Desk(site, "eve")

    # The reports count what was there, and the release's own checkpoint still vouches for its log.
    assert desk.get("reports/operations")["figures"]["series_received"] == len(rows(folder, "SELECT id FROM series"))
    analysed = rows(folder, "SELECT DISTINCT study_id FROM revision WHERE status = 'analyzed'")
    assert desk.get("reports/model")["figures"]["scans"] == len(analysed)
    verdict = desk.client.post("/api/v1/audit/verify", headers=desk.client.bearer).json()
    signed = [json.loads(path.read_text())["event"] for path in folder.glob("checkpoints/*.json")]
    assert (verdict["fault"], verdict["vouched"]) == (None, max(signed, default=0))
    assert signed or version == "0.1.0"

    # Every result reads as it was stored, under the patient of its images.
    assert [patient for patient, *_ in desk.worklist()] == ["A", "A", "H", "RIGHT", "FIRST", "R"]
    for revision in revisions:
        stored, detail = json.loads(revision["summary"]), desk.get(f"studies/{revision['study_id']}")
        listed = [nodule for nodule in detail["findings"]["nodules"] if nodule["accepted"] is not False]
        assert len(listed) == len(stored["nodules"]) and detail["findings"]["reason"] == stored["reason"]
        for nodule, before in zip(listed, stored["nodules"], strict=True):
            assert cut_to(nodule, before) == before
        if detail["findings"]["status"] == "analyzed":
            outlined = desk.client.get(f"/scans/{detail['analysis_id']}").raise_for_status().json()["nodules"]
            assert len(outlined) == len(detail["findings"]["nodules"]) > 0
    assert [line["patient_id"] for line in desk.get(f"studies/{CORRECTED}")["revisions"]] == ["WRONG", "RIGHT"]
    assert "SR" in offered(site, "FIRST") and offered(site, "SECOND") == offered(site, "H") == {}
    later = desk.get(f"studies/{LATER}")
    if version != "0.1.0":
        assert (later["prior"]["id"], later["findings"]["comparison"]["days"]) == (EARLIER, 365)
        assert [nodule["accepted"] for nodule in later["findings"]["nodules"]][:2] == [True, False]
        assert desk.get("reports/model")["figures"]["rejected_percent"] > 0
    pages = [f"/studies/{study}" for study in range(1, 7)] + [f"/reports/{name}" for name in ReportName]
    for page in [*pages, *(f"/worklist?only={only}" for only in WorklistFilter)]:
        desk.client.get(page).raise_for_status()

    # What waited is delivered, nothing is issued twice, and the second patient under one UID comes to light.
    desk.post("destinations/retry", name=away["destination"]).raise_for_status()
    site.work()
    assert {row["sop_uid"] for row in pending} <= {dataset.SOPInstanceUID for dataset in received(pacs)}
    assert desk.worklist("?only=conflict") == [("FIRST", "unreviewed", "open"), ("SECOND", "refused", "open")]
    assert rows(folder, "SELECT max(id) AS id FROM revision") == [{"id": max(row["id"] for row in revisions)}]
    desk.post(f"studies/{HELD}/release").raise_for_status()
    site.work()
    assert {dataset.PatientID for dataset in received(pacs)} == {"H"}
    assert digests(folder) == files

    # An old result takes a review, and the review outlasts a purge and a correction.
    numbers = desk.reject_all(EARLIER)
    images = list(map(dcmread, (folder / "spool" / desk.get(f"studies/{EARLIER}")["study"]["uid"]).glob("*/*")))
    site.work()
    desk.purge()
    assert not desk.get(f"studies/{EARLIER}")["has_images"]
    assert site.receive(relabelled(images, PatientID="B")) == EARLIER
    assert f"Rejected and left out: {', '.join(map(str, numbers))}." in comments(offered(site, "B")["SR"])
    if version != "0.1.0":
        words = comments(site.objects(LATER)["sr"])
        assert "not this patient's" in words and "Reviewed by ada" in words
    assert rows(folder, "SELECT hash FROM audit_event ORDER BY id")[: len(events)] == events
    assert desk.client.post("/api/v1/audit/verify", headers=desk.client.bearer).json()["fault"] is None
