"""The audit and account pages in Chromium, used as people do: without the first button, twice, and from an old tab."""

import csv
from pathlib import Path

from playwright.sync_api import expect

from pulmonode.plugin import audit
from pulmonode.plugin.audit.search import Filter
from pulmonode.plugin.config.choices import Role
from tests.console.reading import served, sign_in
from tests.site import Site


def test_typed_filters_double_clicks_and_old_tabs(tmp_path, browser):
    site = Site(tmp_path)
    site.user("ada", Role.ADMINISTRATOR)
    site.user("leaver", Role.READER)
    with site.database.write() as session:
        for patient in ("0012345", "SOMEONE"):
            audit.record(session, audit.Action.RECEIVE, Filter(patient_id=patient))
    with served(site) as url, browser.new_context() as context:
        asked = []
        context.on("request", lambda request: asked.append(request.url))
        page = context.new_page()
        page.goto(f"{url}/audit")
        sign_in(page, "ada")
        page.get_by_label("Patient ID").fill("0012345")
        with page.expect_download() as export:
            page.get_by_role("button", name="CSV").click()
        rows = csv.DictReader(Path(export.value.path()).read_text("utf-8-sig").splitlines())
        assert {row["patient_id"] for row in rows} - {""} == {"0012345"}
        page.get_by_role("button", name="Verify the chain").click()
        expect(page.get_by_text("is unbroken")).to_be_visible()
        expect(page.get_by_label("Patient ID")).to_have_value("0012345")
        assert not any("0012345" in address for address in asked)

        page.goto(f"{url}/account")
        page.get_by_label("What it is for").fill("dictation")
        page.get_by_role("button", name="Create a token").dblclick()
        expect(page.locator(".secret")).to_be_visible()
        page.reload()
        expect(page.get_by_role("cell", name="dictation")).to_have_count(1)

        older = context.new_page()
        for tab in (older, page):
            tab.goto(f"{url}/users")
        page.get_by_role("row", name="leaver").get_by_label("Disabled").check()
        page.get_by_role("row", name="leaver").get_by_role("button", name="Save").click()
        expect(page.get_by_text("Disabled leaver")).to_be_visible()
        older.get_by_role("row", name="leaver").get_by_role("button", name="Save").click()
        expect(older.get_by_text("was changed after you opened")).to_be_visible()
        expect(older.get_by_role("row", name="leaver").get_by_label("Disabled")).to_be_checked()
