"""Chromium against the whole service and Orthanc. With SCREENSHOTS=FOLDER, every page is saved there."""

import json
import os
import ssl
from pathlib import Path

import httpx
import pytest
import trustme
from playwright.sync_api import expect
from pydicom import dcmread

from pulmonode.plugin.demo import phantom
from pulmonode.plugin.demo.peers import free_port
from tests.interop.orthanc import Orthanc
from tests.service import Service
from tests.site import PASSWORD
from tests.support import comments, save, set_up_link, wait_for

PAGES = ("worklist", "pacs", "destinations", "audit", "reports/operations", "reports/model", "users", "account")


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1440, "height": 860}) as context:
        yield context.new_page()


def shoot(page, name, whole=True):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name.replace('/', '-')}.png"), full_page=whole)


def tour(page, url, label):
    for path in PAGES:
        assert page.goto(f"{url}/{path}").ok
        shoot(page, f"{label}-{path}")


def test_from_sign_in_through_review_to_export(tmp_path, page, new_study):
    url, problems, asked = f"http://127.0.0.1:{(port := free_port())}", [], []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: asked.append(request.url))
    dicom_port = free_port()
    with (
        Orthanc(tmp_path / "orthanc", DicomModalities={"us": ["PULMONODE", "127.0.0.1", dicom_port]}) as orthanc,
        Service(
            tmp_path,
            port=dicom_port,
            http_port=port,
            quiet_s=2,
            destinations=[{"name": "archive", "address": orthanc.destination}],
            pacs={"address": orthanc.destination},
        ) as service,
    ):
        page.goto(set_up_link(service))
        shoot(page, "welcome")
        for name, text in {"name": "demo", "password": PASSWORD, "again": PASSWORD}.items():
            page.fill(f"[name={name}]", text)
        page.click("text=Save and sign in")
        page.get_by_label("Sign out").click()
        shoot(page, "sign-in")
        page.fill("[name=name]", "demo")
        page.fill("[name=password]", PASSWORD)
        page.keyboard.press("Enter")
        expect(page.get_by_text("No studies yet")).to_be_visible()
        tour(page, url, "empty")

        page.goto(url)
        service.push(phantom.slices(phantom.chest()))
        expect(page.locator("tbody")).to_contain_text("delivered")  # With no reload.
        page.click("text=Phantom, Chest")
        page.wait_for_selector(".viewer[data-ready]")
        expect(page.locator(".close path")).to_have_count(3)
        level = page.locator(".pane:not(.close) output")
        before = int(level.inner_text().split()[1])
        page.hover(".pane:not(.close)")
        page.mouse.wheel(0, 100)
        expect(level).to_have_text(f"Image {before - 1}")
        page.click("li[data-key='2'] .jump")
        expect(page.locator(".pane:not(.close) text")).to_have_text("2")
        page.get_by_role("group", name="Nodule 3").get_by_label("Reject").check()
        page.click("li[data-key='1'] .jump")
        page.keyboard.press("a")
        expect(page.locator(".pane:not(.close) text")).to_have_text("2")
        shoot(page, "readme", whole=False)
        page.keyboard.press("a")
        page.click("text=Send the review")
        expect(page.get_by_text("Your review is revision 2")).to_be_visible()
        (amended,) = wait_for(lambda: orthanc.find(Modality="SR", SeriesDescription="*r2*"))
        assert "Rejected and left out: 3." in comments(dcmread(orthanc.download(amended)))
        page.wait_for_selector(".viewer[data-ready]")
        shoot(page, "study")

        gapped = new_study(PatientName="Phantom^Gap<b>", PatientID="GAP", AccessionNumber="A2", Manufacturer="ACME")
        for path in save(gapped[:20] + gapped[21:], tmp_path / "gapped").iterdir():
            orthanc.request("instances", path.read_bytes())
        page.goto(f"{url}/pacs")
        page.get_by_label("Patient ID").fill("GAP")
        page.get_by_role("button", name="Search").click()
        shoot(page, "pacs-found")
        page.click("text=Analyse and send")
        expect(page.locator("main")).to_contain_text("missing slices")
        page.click("text=Phantom, Gap<b>")
        expect(page.get_by_text("This says nothing about")).to_be_visible()
        shoot(page, "study-refused")

        page.goto(f"{url}/destinations")
        page.click("text=Echo")
        expect(page.get_by_text("archive answers")).to_be_visible()
        page.goto(f"{url}/users")
        page.get_by_label("New user's name").fill("reader1")
        page.get_by_role("button", name="Invite").click()
        expect(page.locator(".secret")).to_contain_text(f"{url}/welcome/")
        shoot(page, "users-invited")
        tour(page, url, "full")

        page.goto(f"{url}/audit")
        with page.expect_download() as checkpoint:
            page.click("text=Signed checkpoint")
        page.set_input_files("[name=checkpoint]", checkpoint.value.path())
        page.click("text=Verify the chain")
        expect(page.get_by_text("is unbroken. Checkpoints vouch")).to_be_visible()
        page.get_by_label("Patient ID").fill("PHANTOM")
        page.click("text=Filter")
        with page.expect_download() as export:
            page.get_by_role("button", name="JSON").click()
        events = json.loads(Path(export.value.path()).read_text())["events"]
        actions = {event["action"] for event in events if event["actor"] == "demo"}
        assert actions == {"list", "view", "review", "report"}
        assert problems == []
        assert all(one.startswith(url) for one in asked)

        for name in ("trail", "operations"):
            page.goto(f"{url}/reports/{name}")
            with page.expect_download() as export:
                page.click("text=Printable page")
            export.value.save_as(tmp_path / "report.html")
            page.goto((tmp_path / "report.html").as_uri())
            expect(page.locator("svg rect").first).to_be_visible()
            shoot(page, f"printable-{name}")
        assert page.goto(f"{url}/studies/99").status == 404
        shoot(page, "error")
    assert "Phantom" not in service.log.read_text() and "GAP" not in service.log.read_text()


@pytest.mark.long
def test_the_prior_is_shown_beside_the_current_scan(tmp_path, page, visits):
    with Service(tmp_path, http_port=(port := free_port()), guidance=[{"system": "lung-rads"}]) as service:
        for count, images in enumerate(visits(), 1):
            service.push(images)
            wait_for(lambda count=count: len(service.events("issue")) == count)
        page.goto(set_up_link(service))
        for name, text in {"name": "demo", "password": PASSWORD, "again": PASSWORD}.items():
            page.fill(f"[name={name}]", text)
        page.click("text=Save and sign in")
        page.goto(f"http://127.0.0.1:{port}/studies/2")
        page.wait_for_selector(".viewer[data-ready]")
        expect(page.locator(".close path")).to_have_count(6)
        expect(page.locator(".curves circle")).to_have_count(4)
        shoot(page, "paired")
        shoot(page, "paired-readme", whole=False)
        levels = page.locator(".pane:not(.close) output")
        before = [int(text.split()[1]) for text in levels.all_inner_texts()]
        page.keyboard.press("ArrowDown")
        expect(levels).to_have_text([f"Image {level - 1}" for level in before])
        page.click("li[data-key=prior1] .jump")
        expect(page.locator(".panes").nth(1).locator(".close path")).to_have_count(3)
        expect(page.locator(".panes").nth(0).locator(".close path")).to_have_count(0)

        # The new nodule is paired with the one that had gone.
        page.locator("li", has=page.get_by_text("New", exact=True)).locator(".jump").click()
        page.locator("li[aria-current]").get_by_label("Pairing").select_option("pick")
        page.click("li[data-key=prior1] .jump")
        page.locator(".panes").nth(1).locator(".close svg").first.click()
        expect(page.get_by_text("Pairing set by demo")).to_be_visible()
        expect(page.locator("li[data-key^=prior]")).to_have_count(0)
        shoot(page, "paired-by-reader", whole=False)


def test_the_console_over_its_own_tls(tmp_path):
    authority, port, context = trustme.CA(), free_port(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "console.pem")
    authority.configure_trust(context)
    with Service(tmp_path, http_port=port, console={"certificate": pem, "key": pem}) as service:
        answer = httpx.get(set_up_link(service), verify=context, trust_env=False, timeout=60)
    assert answer.url.scheme == "https"
    assert "httponly; samesite=lax; secure" in answer.headers["set-cookie"]


def test_only_a_declared_proxy_is_believed(tmp_path):
    port, console = free_port(), {"proxies": "127.0.0.2", "url": "https://pulmonode.invalid"}

    def status(source, path="sign-in", **headers):
        with httpx.Client(transport=httpx.HTTPTransport(local_address=source), trust_env=False, timeout=60) as client:
            return client.get(f"http://127.0.0.1:{port}/{path}", headers=headers).status_code

    with Service(tmp_path, http_port=port, console=console) as service:
        claim = {"x-forwarded-proto": "https"}
        assert (status("127.0.0.2", **claim), status("127.0.0.2"), status("127.0.0.1", **claim)) == (200, 403, 403)
        assert status("127.0.0.1", "healthz") == 200
        assert set_up_link(service).startswith("https://pulmonode.invalid/welcome/")
