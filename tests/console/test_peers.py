"""Fetches and destinations: the console says what is so, and what will happen."""

from contextlib import closing

import pytest

from pulmonode.dicom_node.net.archive import FoundStudy
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.console import pacs as pacs_actions
from pulmonode.plugin.demo.peers import StandInPacs, free_port
from pulmonode.plugin.workflow.inbound import retrievals
from pulmonode.plugin.workflow.inbound.pacs_search import SearchResult
from tests.site import Site


def site_with_pacs(folder, monkeypatch, uid="1.2", analyzer=None, **settings):
    """Its PACS lists one study. tests/interop has the real ones."""
    found = FoundStudy(uid, "0042", "Doe^Jane", "A7", "20200102", "", "CT", "3")
    monkeypatch.setattr(pacs_actions, "find", lambda *_: SearchResult([found], [], True))
    return Site(
        folder, analyzer, pacs={"address": f"PACS@127.0.0.1:{free_port()}"}, priors={"fetch": False}, **settings
    )


def test_a_failed_fetch_is_in_the_worklist_with_its_patient_and_can_be_retried(tmp_path, monkeypatch, clock):
    def fail():
        for _ in range(retrievals.MAX_ATTEMPTS):
            fetcher.fetch_next()
            clock.advance(60)

    site = site_with_pacs(tmp_path, monkeypatch)
    fetcher = retrievals.Fetcher(site.database, site.settings, site.settings.pacs, None)
    monkeypatch.setattr(fetcher, "_fetch", lambda uid: retrievals._Attempt(0, 3, "0 of 3 instances arrived"))
    reader = site.user("ada", Role.READER)
    assert "Being fetched" in reader.submit("/pacs/retrieve", study="1.2", hold="1").text
    fail()
    for path in ("/worklist", "/worklist?only=failed", "/pacs"):
        text = reader.get(path).text
        assert all(words in text for words in ("Doe, Jane", "A7", "Fetch failed", "0 of 3 instances arrived")), path
    (listed,) = reader.get("/api/v1/pacs/retrievals", headers=reader.bearer).json()
    assert (listed["patient_id"], listed["state"]) == ("0042", "failed")
    assert "Doe" not in reader.get("/worklist?q=nobody").text
    assert {event.patient_id for event in site.events("retrieve") + site.events("list")} == {"0042"}

    assert "Being fetched" in reader.submit("/pacs/retry", study="1.2", back="/worklist").text
    assert "Nothing was done" in reader.submit("/pacs/dismiss", study="1.2").text
    assert site.query("SELECT hold, attempts FROM retrieval") == [(True, 0)]
    fail()
    assert "Doe" not in reader.submit("/pacs/dismiss", study="1.2", back="/worklist").text
    assert "Nothing was done" in reader.submit("/pacs/retry", study="1.2").text


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"destinations": [{"name": "archive", "address": "A@127.0.0.1:1"}]}, "will be sent to archive."),
        ({"destinations": [{"address": "A@127.0.0.1:1", "senders": ["CT9"]}]}, "will stay here"),
        ({"send_to": "A@127.0.0.1:1", "hold_for_review": True}, "will be held for a review."),
    ],
)
def test_analyse_and_send_says_what_the_settings_make_of_it(tmp_path, monkeypatch, settings, words):
    reader = site_with_pacs(tmp_path, monkeypatch, **settings).user("ada", Role.READER)
    assert words in reader.submit("/pacs/retrieve", study="1.2").text


def test_a_held_result_is_not_said_to_be_sent_nor_a_sent_one_held(
    tmp_path, monkeypatch, quick_analyzer, new_study, pacs
):
    images = new_study(PatientID="0042")
    uid = images[0].StudyInstanceUID
    site = site_with_pacs(tmp_path, monkeypatch, uid, quick_analyzer, send_to=pacs.destination, objects=["sr"])
    user = site.user("ada", *Role)
    assert "will be held until it is released" in user.submit("/pacs/retrieve", study=uid, hold="1").text
    study = site.receive(images)
    assert "Send again" not in user.get(f"/studies/{study}").text
    refused = user.submit(f"/studies/{study}/retry", resend="1")
    assert "the result is held" in refused.text and "queued" not in refused.text
    assert "look at it again" in user.submit(f"/studies/{study}/release", seen=7).text
    assert "is released, and will be sent" in user.submit("/pacs/retrieve", study=uid).text
    site.work()
    assert pacs.arrived.qsize() == 1
    assert "neither held nor sent again" in user.submit("/pacs/retrieve", study=uid, hold="1").text


def test_a_destination_shows_its_latest_news(tmp_path, quick_analyzer, new_study, clock):
    def standing():
        (found,) = user.get("/api/v1/destinations", headers=user.bearer).json()
        return found

    def work():
        clock.advance(1)
        site.work()

    port = free_port()
    destination = {"name": "archive", "address": f"PACS@127.0.0.1:{port}"}
    site = Site(tmp_path, quick_analyzer, destinations=[destination], objects=["sr"], priors={"enabled": False})
    user = site.user("ada", *Role)
    assert "Failing" in user.submit("/destinations/echo", name="archive").text
    assert "no association" in standing()["error"]
    for _ in range(2):
        site.take_in(new_study())
        work()
    with closing(StandInPacs(tmp_path / "pacs", port)):
        clock.advance(1)
        retried = user.submit("/destinations/retry", name="archive").text
        assert "Sending" in retried and "Failing" not in retried
        work()
        assert (standing()["error"], standing()["waiting"]) == (None, 0)
        clock.advance(3600)
        user.submit("/studies/1/retry", resend="1")
        work()
    assert standing()["last_delivery"] == clock().isoformat()
    clock.advance(1)
    assert "Failing" in user.submit("/destinations/echo", name="archive").text
