"""What a row says, and how the list is narrowed, searched, sorted and kept up to date."""

import html
import re
from datetime import datetime

import pytest
from playwright.sync_api import expect, sync_playwright

from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import Hold, Revision, SeriesRow, Study
from pulmonode.schema.findings import UnassessedLung
from tests.desk import Desk
from tests.plugin.test_guidance import GLASS, NEW, SOLID, advised, exam, nodule
from tests.site import Site
from tests.support import QUIET_CHROMIUM, program

SIGNED = ("rob", datetime(2024, 1, 1))


@pytest.fixture
def desk(tmp_path):
    return Desk(Site(tmp_path))


def add(desk, name, findings=None, status="analyzed"):
    """A study with this result, or with none."""
    series = SeriesRow(uid="1.2", is_ct=True, sender="CT1", sender_address="", receiving=False, status=status)
    study = Study(uid=f"1.{abs(hash(name))}", patient_name=name, patient_id="", accession_number="", series=[series])
    if findings:
        usual = {"number": 1, "latest": True, "hold": Hold.ROUTED, "model_version": "", "fingerprint": ""}
        reviewer = findings.review and findings.review.reviewer
        study.revisions = [
            Revision(**usual, created_at=now(), series=series, status=status, findings=findings, reviewer=reviewer)
        ]
    with desk.site.database.write() as session:
        session.add(study)


def rows(desk, query=""):
    """The words of each row, by the patient's name."""
    page = desk.client.get(f"/worklist{query}").raise_for_status().text
    found = re.findall(r'<tr>\s*<td><a href="/studies/\d+">(.*?)</a>(.*?)</tr>', page, re.DOTALL)
    return {html.unescape(name): " ".join(re.sub("<.*?>", " ", rest).split()) for name, rest in found}


def test_a_row_tells_a_clear_chest_from_what_only_looks_like_one(desk):
    cases = {
        "Clear": (exam(), "None detected does not exclude nodules no destination"),
        "Apex": (exam(lungs_whole=False), "only part of the lungs is covered"),
        "Dense": (exam(unassessed=[UnassessedLung("left", 300)]), "300 ml of lung not assessed"),
        "Confirmed": (exam().reviewed(*SIGNED, set()), "None detected confirmed by a reader"),
        "Rejected": (exam(nodule(SOLID, 5)).reviewed(*SIGNED, set()), "None accepted 1 rejected"),
        "Mass": (advised(exam(nodule(SOLID, 45.0))), "1 candidate Lung-RADS 4B a mass of 45.0 mm"),
        "Faint": (advised(exam(nodule(SOLID, 9, score=0.1))), "Lung-RADS 4A, doubtful"),
        "New": (exam(nodule(SOLID, 5.0, change=NEW), nodule(GLASS, 9.0)), "largest 9.0 mm, 1 new or grown"),
    }
    for name, (findings, _) in cases.items():
        add(desk, name, findings)
    shown = rows(desk)
    assert {name: words for name, (_, words) in cases.items() if words not in shown[name]} == {}


def test_tabs_for_reviewed_skipped_and_refused_studies(desk):
    add(desk, "Open", exam())
    add(desk, "Reviewed", exam().reviewed(*SIGNED, set()))
    for status in ("skipped", "refused"):
        add(desk, status.capitalize(), status=status)
    for only in ("reviewed", "skipped", "refused"):
        assert list(rows(desk, f"?only={only}")) == [only.capitalize()]
        assert f"only={only}" in desk.client.get("/worklist").text


def test_the_most_urgent_come_first_from_page_to_page(desk):
    expected = {
        "mass": exam(nodule(GLASS, 40)),
        "new": exam(nodule(SOLID, 8, change=NEW)),
        "doubtful": exam(nodule(SOLID, 20, score=0.1)),
        "4A": exam(nodule(SOLID, 4), nodule(SOLID, 9)),
        "apex": exam(lungs_whole=False),
        "3": exam(nodule(SOLID, 7)),
        "clear": exam(),
        "reviewed": exam(nodule(SOLID, 50)).reviewed(*SIGNED, {1}),
        "skipped": None,
    }
    for name in sorted(expected):
        add(desk, name, expected[name])
    assert list(rows(desk, "?order=urgent")) == list(expected)
    paged = []
    while page := desk.get("studies?order=urgent&limit=2" + (f"&before={paged[-1]['id']}" if paged else "")):
        paged += page
        assert len(paged) <= len(expected)
    assert [entry["patient_name"] for entry in paged] == list(expected)


def test_any_apostrophe_or_dash_finds_a_name(desk):
    for name in ("O'Brien-Smith", "O\u2019Brien\u2013Smith", "Brien"):
        add(desk, name, exam())
    for typed in ("o'brien", "O\u2019Brien", "O\u02bcBRIEN-smith", "brien\u2011smith"):
        assert len(rows(desk, f"?q={typed}")) == 2


def test_the_refresh_leaves_the_keyboard_on_its_study(desk):
    def answer(route):
        request = route.request
        headers = {name: value for name, value in request.headers.items() if name == "x-rows-only"}
        served = desk.client.get(request.url, headers=headers)
        route.fulfill(status=served.status_code, content_type=served.headers.get("content-type"), body=served.content)

    for name in ("Ames", "Bell"):
        add(desk, name, exam())
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium"), args=QUIET_CHROMIUM)
        page = browser.new_page()
        page.route("**/*", answer)  # The browser reaches nothing but the application in this process.
        page.goto("http://testserver/worklist", timeout=120_000)
        page.get_by_role("link", name="Ames").focus()
        add(desk, "Cole", exam())
        expect(page.get_by_role("link", name="Cole")).to_be_visible(timeout=60_000)
        expect(page.get_by_role("link", name="Ames")).to_be_focused()
        browser.close()
