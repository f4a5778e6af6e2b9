"""The worklist and the reports, and users' text staying text in all of them."""

import csv
import json
from base64 import b64decode
from datetime import datetime, timedelta
from io import BytesIO, StringIO
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from openpyxl import load_workbook
from prometheus_client.parser import text_string_to_metric_families
from pydicom.filereader import read_dataset

from pulmonode.plugin import audit
from pulmonode.plugin.audit import search
from pulmonode.plugin.audit.message import as_xml
from pulmonode.plugin.config.choices import Format, Role
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.demo.peers import free_port
from pulmonode.plugin.reports.formats import render
from pulmonode.plugin.reports.shapes import Chart, Table, TabularReport
from tests.site import Site
from tests.support import PULMONODE, run

MARKUP = '=1+1<img src>&"MÜLLER^Eva'
HOSTILE = {"PatientName": MARKUP, "PatientID": "@A1'<b>", "AccessionNumber": "+<i>7%", "Manufacturer": "-<script>"}


@pytest.fixture(scope="module")
def site(tmp_path_factory, analyzer, new_study):
    """An undelivered result under a hostile name, a refusal that was mended, and a corrected identity."""
    site = Site(tmp_path_factory.mktemp("site"), analyzer, send_to=f"PACS@127.0.0.1:{free_port()}")
    site.receive(new_study(SpecificCharacterSet="ISO_IR 192", **HOSTILE))
    images = new_study(PatientID="WRONG", Manufacturer="ACME", StationName="CT2")
    site.receive(images[:20] + images[21:])
    for image in images:
        image.PatientID = "RIGHT"
    site.receive(images)
    site.client = site.user("ada", *Role)
    return site


def get(site, path, **query):
    answer = site.client.get(path, params=query, headers=site.client.bearer)
    assert answer.status_code == 200, answer.text
    return answer


@pytest.mark.parametrize(
    ("words", "found"),
    [("eva müller", [1]), ("Muller, Eva", [1]), ("7%", [1]), ("%", [1]), ("_", []), ("righ", [2]), ("", [2, 1])],
)
def test_the_worklist_is_searched_as_people_type(site, words, found):
    assert [study["id"] for study in get(site, "/api/v1/studies", q=words).json()] == found


def test_the_worklist_is_narrowed_and_paged(site):
    def ids(**query):
        return [study["id"] for study in get(site, "/api/v1/studies", **query).json()]

    assert (ids(only="undelivered"), ids(only="unreviewed"), ids(only="refused")) == ([2, 1], [2, 1], [])
    assert (ids(limit=1), ids(before=2)) == ([2], [1])


@pytest.mark.parametrize(
    "path",
    ["/worklist", "/studies/1", "/audit", "/reports/trail", "/reports/operations", "/reports/model"]
    + [f"/reports/{name}/export?format=html" for name in ("trail", "operations", "model")],
)
def test_markup_stays_text_in_pages(site, path):
    text = site.client.get(path).text
    assert "&lt;img src&gt;" in text or "&lt;script&gt;" in text
    assert not any(tag in text for tag in ("<img src>", "'<b>", "<i>7", "-<script>", 'src="http', 'href="http'))


def test_a_formula_stays_text_in_csv_and_json_is_exact(site):
    asked = {"patient": HOSTILE["PatientID"]}
    row = next(
        csv.DictReader(StringIO(get(site, "/api/v1/reports/trail", format="csv", **asked).content.decode("utf-8-sig")))
    )
    assert [row[name] for name in ("patient_name", "patient_id", "accession_number")] == [
        f"'{text}" for text in HOSTILE.values()
    ][:3]
    assert "\n'-<script>," in get(site, "/api/v1/reports/operations", format="csv").text
    assert get(site, "/api/v1/reports/trail", **asked).json()["events"][0]["patient_name"] == MARKUP


def test_a_workbook_keeps_text_as_text(site):
    asked = {"patient": HOSTILE["PatientID"], "format": "xlsx"}
    workbook = load_workbook(BytesIO(get(site, "/api/v1/reports/trail", **asked).content))
    first = {head.value: cell for head, cell in zip(*workbook["events"][1:2], strict=True)}
    assert [(first[name].value, first[name].data_type) for name in ("patient_name", "patient_id")] == [
        (MARKUP, "s"),
        (HOSTILE["PatientID"], "s"),
    ]
    assert (first["id"].value, type(first["time"].value)) == (1, datetime)
    report = TabularReport("", "", {}, [], [Table("t", "", ["a"], [["0012345"], ["1E5"], ["#N/A"], ["a\0"]])])
    cells = load_workbook(BytesIO(b"".join(render(report, Format.XLSX))))["t"]["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [
        (text, "s") for text in ("0012345", "1E5", "#N/A", "a\ufffd")
    ]


def test_the_operations_csv_opens_with_its_period_and_figures(site):
    text = get(site, "/api/v1/reports/operations", format="csv", first="2001-01-01").content.decode("utf-8-sig")
    head = dict(csv.reader(StringIO(text.split("\r\n\r\n")[0])))
    assert (head["scope"], head["series_received"], head["results_undelivered"]) == ("from 2001-01-01", "2", "2")


@pytest.mark.parametrize("actor", ["ada", "pulmonode"])
def test_a_query_message_has_the_query_and_the_pacs(actor):
    detail = json.dumps({"pacs": "PACS@pacs:104", "first": {"PatientID": "Mü*", "StudyDate": "20200101-20200131"}})
    event = search.Event(1, datetime(2020, 1, 1), "query", "success", actor, "::1", *[None] * 6, detail, "0")
    message = ElementTree.fromstring(as_xml(event, "US"))
    roles = {role.get("csd-code"): party.get("UserID") for party in message.iter("ActiveParticipant") for role in party}
    assert roles == {"110153": "US", "110152": "PACS@pacs:104"}
    assert [party.get("UserID") for party in message.findall("*[@UserIsRequestor='true']")] == [
        actor.replace("pulmonode", "US")
    ]
    query = message.find("*[@ParticipantObjectTypeCodeRole='3']")
    assert (query.get("ParticipantObjectID"), query[0].get("csd-code")) == ("1.2.840.10008.5.1.4.1.2.2.1", "110181")
    assert b64decode(query.find("*[@type='TransferSyntax']").get("value")) == b"1.2.840.10008.1.2"
    keys = read_dataset(BytesIO(b64decode(query.findtext("ParticipantObjectQuery"))), True, True)
    assert (keys.PatientID, keys.StudyDate, keys.QueryRetrieveLevel) == ("Mü*", "20200101-20200131", "STUDY")


def test_markup_stays_text_in_xml(site):
    event = next(search.stream(site.database, search.Filter(patient_id=HOSTILE["PatientID"])))
    patient = ElementTree.fromstring(as_xml(event, "PULMONODE")).find("*[@ParticipantObjectTypeCode='1']")
    assert (patient.get("ParticipantObjectID"), patient.findtext("ParticipantObjectName")) == (
        HOSTILE["PatientID"],
        MARKUP,
    )


@given(st.text(), st.sampled_from(audit.Action))
@example("a*", audit.Action.QUERIED)
def test_any_text_gives_well_formed_xml_and_an_inert_cell(text, action):
    facts = {"why": text, "keys": dict.fromkeys(["SeriesNumber", "StudyInstanceUID", "PatientName", text], text)}
    event = search.Event(1, datetime(2020, 1, 1), action, "failure", *[text] * 8, json.dumps(facts), "0")
    assert ElementTree.fromstring(as_xml(event, "A")).tag == "AuditMessage"
    report = TabularReport("", "", {}, [], [Table("t", "", ["a", "b"], [[text, -1]])])
    _, (cell, number) = csv.reader(StringIO(b"".join(render(report, Format.CSV)).decode("utf-8-sig"), newline=""))
    assert cell in (text, f"'{text}") and not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert number == "-1"


@given(st.lists(st.none() | st.floats(0, 1e7).map(lambda value: round(value, 2)), max_size=9), st.booleans())
def test_any_chart_can_be_drawn(values, lines):
    report = TabularReport("", "", {}, [Chart("", list(map(str, values)), {"a": values}, lines)], [])
    page = b"".join(render(report, Format.HTML)).decode()
    assert page.count("<circle" if lines else "<rect") == sum(
        value is not None if lines else bool(value) for value in values
    )


def test_a_trail_follows_a_correction_and_shows_who_read_it(site):
    for patient in ("WRONG", "RIGHT"):
        get(site, "/api/v1/reports/trail", patient=patient)
        events = get(site, "/api/v1/reports/trail", patient=patient).json()["events"]
        actions = [event["action"] for event in events]
        assert [one for one in actions if one in ("refuse", "correct", "analyze")] == ["refuse", "correct", "analyze"]
        assert (actions[-1], events[-1]["actor"], events[-1]["patient_id"]) == ("export", "ada", patient)
        assert {event["patient_id"] for event in events} - {None} == {"WRONG", "RIGHT"}


def test_operations_count_what_happened_in_the_period(site):
    report = get(site, "/api/v1/reports/operations", first=now().date() - timedelta(1)).json()
    assert {row["scanner"]: row["analyzed"] for row in report["scanners"]} == {"-<script>": 1, "ACME (CT2)": 1}
    assert {"action": "refuse", "cause": "missing_slices", "scanner_or_peer": "ACME (CT2)", "times": 1} in report[
        "troubles"
    ]
    assert [(row["study"], row["revision"]) for row in report["undelivered"]] == [(1, 1), (2, 2)]
    assert [(row["until"], row["studies"]) for row in report["turnaround"]] == [("result", 2)]
    earlier = get(site, "/api/v1/reports/operations", last="2001-01-01").json()
    assert (earlier["figures"]["series_received"], earlier["troubles"], earlier["undelivered"]) == (0, [], [])


def test_a_stream_misses_no_event_between_its_batches(site, monkeypatch):
    monkeypatch.setattr(search, "_BATCH", 4)
    ids = [event.id for event in search.stream(site.database, search.Filter())]
    assert ids == list(range(1, audit.verify(site.database.read()).sound + 1))


def test_the_command_line_writes_the_same_reports(site, tmp_path):
    command = [*PULMONODE, "audit", "report", "--data-dir", site.settings.data_dir]
    run(*command, "model", "--out", tmp_path / "model.json")
    assert (
        json.loads((tmp_path / "model.json").read_text())["over_time"]
        == get(site, "/api/v1/reports/model").json()["over_time"]
    )
    assert (tmp_path / "model.json").stat().st_mode & 0o077 == 0
    assert "missing_slices" in run(*command, "trail", "--patient", "RIGHT").stdout
    assert "takes a period" in run(*command, "model", "--patient", "RIGHT", ok=(2,)).stderr
    assert "after its end" in run(*command, "model", "--from", "2020-02-01", "--to", "2020-01-01", ok=(2,)).stderr


def test_metrics_parse_and_hold_no_patient_data(site):
    text = get(site, "/metrics").text
    samples = {
        (one.name, *one.labels.values()): one.value
        for family in text_string_to_metric_families(text)
        for one in family.samples
    }
    assert (samples["pulmonode_jobs", "done"], samples["pulmonode_events_total", "refuse", "failure"]) == (2, 1)
    assert not any(word in text for word in ("LLER", "RIGHT", "A1", "DEMO"))
