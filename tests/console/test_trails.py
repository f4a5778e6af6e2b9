"""Every disclosure is in the patient's trail, and a log that was tampered with says so on every page."""

import re
import sqlite3
from contextlib import closing

import pytest

from pulmonode.plugin import audit
from pulmonode.plugin.audit.message import as_xml
from pulmonode.plugin.audit.search import Filter, stream
from pulmonode.plugin.config.choices import Format, Role
from pulmonode.plugin.demo.peers import free_port
from tests.desk import relabelled
from tests.site import Site


def get(client, path, **query):
    return client.get(path, params=query or None, headers=client.bearer).raise_for_status()


def disclosed(client, patient, to):
    rows = get(client, "/api/v1/reports/trail", patient=patient).json()["disclosures"]
    return {row["what"]: row["times"] for row in rows if row["who"].startswith(to)}


@pytest.fixture(scope="module")
def site(tmp_path_factory, quick_analyzer, new_study):
    """A study that goes from OLD to NEW, and one of OTHER. Neither result can be delivered."""
    site = Site(
        tmp_path_factory.mktemp("site"), quick_analyzer, objects=["sr"], send_to=f"PACS@127.0.0.1:{free_port()}"
    )
    site.images = new_study(PatientID="OLD", AccessionNumber="A1")
    site.receive(site.images)
    site.reader = site.user("reader", Role.READER)
    site.auditor = site.user("auditor", Role.AUDITOR)
    site.officer = site.user("officer", Role.AUDITOR)
    for path in ["/worklist", "/worklist", "/studies/1", "/scans/1", "/scans/1"]:
        get(site.reader, path)
    site.receive(relabelled(site.images, PatientID="NEW", AccessionNumber="A2"))
    site.receive(new_study(PatientID="OTHER", AccessionNumber="B1"))
    return site


def test_lists_pages_and_images_are_told_apart_and_disclosed_anew_after_a_correction(site):
    get(site.reader, "/api/v1/studies", q="NEW")
    get(site.reader, "/studies/1")
    seen = {"Saw the study's details and findings": 2, "Saw the images": 1, "Saw the study listed in the worklist": 1}
    for patient in ("OLD", "NEW"):
        assert disclosed(site.officer, patient, "reader (token test)") == {"Saw the study listed in the worklist": 1}
        rows = get(site.officer, "/api/v1/reports/trail", patient=patient).json()["disclosures"]
        assert {row["what"]: row["times"] for row in rows if row["who"] == "reader"} == seen
    assert disclosed(site.officer, "OTHER", "reader") == {}


def test_an_export_is_in_the_trail_of_just_those_whom_it_held(site):
    for query in [
        {"accession": "A1"},
        {"patient": "OLD"},
        {},
        {"action": "correct"},
        {"last": "2001-01-01"},
        {"patient": "X"},
    ]:
        get(site.auditor, "/api/v1/reports/trail", format="csv", **query)
    get(site.auditor, "/api/v1/audit/events", action="issue", limit=1)
    get(site.auditor, "/api/v1/reports/operations")
    both = {"Saw the study listed in the exported operations report": 1}
    assert disclosed(site.officer, "NEW", "auditor") == both | {
        "Exported audit events as CSV, for accession A1": 1,
        "Exported audit events as CSV, for patient OLD": 1,
        "Exported audit events as CSV, for all patients": 2,
        "Saw audit events, for all patients": 1,  # On signing in, before there was another patient.
    }
    assert disclosed(site.officer, "OTHER", "auditor") == both | {
        "Exported audit events as CSV, for all patients": 1,
        "Saw audit events, for all patients": 1,
    }


def test_the_printed_trail_opens_with_the_disclosures_and_is_in_words(site):
    text = get(site.officer, "/reports/trail/export", patient="NEW", format="html").text.split("</style>")[1]
    assert text.index("Who saw or received what") < text.index("Revision 1 was issued")
    assert "patient id from OLD to NEW" in text and "{" not in text


def test_another_patient_under_the_same_study_uid_is_not_in_the_trail(tmp_path):
    site = Site(tmp_path)
    was = {"was": {"patient_id": "B"}, "now": {"patient_id": "C"}}
    with site.database.write() as session:
        for action, patient, facts in [
            ("conflict", "A", {}),
            ("view", "B", {}),
            ("correct", "C", was),
            ("view", "A", {}),
        ]:
            audit.record(session, action, Filter(patient_id=patient, uid="1.2"), **facts)
    trails = {name: [event.id for event in stream(site.database, Filter(patient_id=name))] for name in "ABC"}
    assert trails == {"A": [1, 4], "B": [2, 3], "C": [2, 3]}


def test_every_button_acts_on_what_is_typed_and_keeps_it_out_of_the_address(site):
    exported = site.officer.submit("/find/reports/trail/export", patient="OTHER", first="", format="json")
    assert {event["patient_id"] for event in exported.json()["events"]} - {None} == {"OTHER"}
    verified = site.officer.submit("/audit/verify", patient="OTHER")
    shown = site.officer.submit("/find/reports/trail", patient="OTHER", first="2001-01-01")
    for answer in (verified, shown):
        assert 'name="patient" value="OTHER"' in answer.text and "A2" not in answer.text.split("<table")[-1].split()
        assert "OTHER" not in "".join([str(answer.url), *re.findall(r'(?:href|action)="([^"]*)"', answer.text)])
    assert site.officer.submit("/find/reports/operations", first="", last="").text.count("all time") == 1
    refused = site.officer.submit("/find/reports/operations", first="2020-02-01", last="2020-01-01")
    assert re.search(r'name="last"[^>]*aria-invalid.*after its end', refused.text)


@pytest.mark.parametrize(
    "change", ["detail = ''", "time = 'noon'", "time = replace(time, ' ', 'T')", "outcome = '', detail = '7'"]
)
def test_a_damaged_event_is_named_on_every_page_and_not_signed_over(tmp_path, change):
    site = Site(tmp_path)
    client = site.user("ada", Role.ADMINISTRATOR)
    with site.database.write() as session:
        audit.record(session, audit.Action.REFUSE, Filter(patient_id="P", uid="1.2"), ok=False, why="gaps")
    (number,) = [event.id for event in site.events("refuse")]
    assert client.submit("/audit/checkpoint").json()["event"] == number
    with closing(sqlite3.connect(tmp_path / "pulmonode.db")) as connection:
        connection.executescript(
            f"DROP TRIGGER audit_event_no_update; UPDATE audit_event SET {change} WHERE id = {number}"
        )

    assert f"No checkpoint was signed: event {number} was changed" in client.submit("/audit/checkpoint").text
    assert [event.outcome for event in site.events("export")] == ["success", "failure"]
    assert f"Event {number} was changed" in get(client, "/audit", patient="P").text
    assert f"Broken: event {number} was changed" in client.submit("/audit/verify").text
    for path in ("/users", "/reports/trail?patient=P", "/reports/operations", f"/audit?before={number}"):
        assert "The audit log is broken" in get(client, path).text
    for form in Format:
        assert get(client, "/api/v1/reports/trail", format=form).content
    assert all(as_xml(event, "US") for event in stream(site.database, Filter()))
    assert "pulmonode_audit_broken 1" in get(client, "/metrics").text
