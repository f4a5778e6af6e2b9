"""A reader on the study page, in Chromium."""

import re
from contextlib import ExitStack
from copy import deepcopy

import numpy as np
import pytest
from playwright.sync_api import expect
from pydicom import dcmread, uid

from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.demo import phantom
from tests.console.reading import blind_to, drag, nodule_at, on_screen, open_study, served, share_networks, sign_in
from tests.desk import Desk
from tests.interop.orthanc import Orthanc
from tests.site import Site
from tests.support import NODULES_0003, comments, dciodvfy_errors, wait_for

MAIN = ".pane:not(.close)"


@pytest.fixture
def page(browser):
    problems = []
    with browser.new_context(
        viewport={"width": 1280, "height": 800}, permissions=["clipboard-read", "clipboard-write"]
    ) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        yield page
    assert problems == []


@pytest.fixture
def desk(tmp_path, quick_analyzer, chest_images, page):
    """Bob's desk, while Ada has the phantom's study open. Its images are numbered from 501 at the feet."""
    site = share_networks(Site(tmp_path, quick_analyzer, objects=["sr", "seg"]))
    for image in chest_images:
        image.InstanceNumber += 500
    site.receive(chest_images)
    site.user("ada", Role.READER)
    page.route("**/ready", lambda route: route.fulfill(status=204))
    with served(site) as url:
        open_study(page, url, 1, "ada")
        yield Desk(site, "bob")


def card(page, key):
    return page.locator(f"li[data-key='{key}']")


def verdicts(page):
    return page.eval_on_selector_all(".verdict", "sets => sets.map((set) => set.querySelector(':checked')?.value)")


def picture(page):
    return page.locator(f"{MAIN} canvas").evaluate("canvas => canvas.toDataURL()")


def test_the_keys_act_on_the_nodule_that_the_reader_is_at(page, desk):
    page.mouse.click(*on_screen(page, phantom.NODULES[2].center_lps_mm))
    page.keyboard.press("r")
    assert verdicts(page) == [None, None, "reject"]

    card(page, 1).locator(".jump").click()
    for _ in range(5):
        page.keyboard.down("r")
    page.keyboard.up("r")
    assert verdicts(page) == ["reject", None, "reject"]

    card(page, 1).locator(".jump").click()
    while not card(page, 2).evaluate("card => card.contains(document.activeElement)"):
        page.keyboard.press("Tab")
    page.keyboard.press("a")
    assert verdicts(page) == ["reject", "accept", "reject"]

    page.get_by_role("button", name="Bone").click()
    page.keyboard.press("a")
    card(page, 3).get_by_label("Type").focus()
    card(page, 3).get_by_label("Type").select_option("non-solid")
    page.keyboard.press("n")
    page.keyboard.press("a")
    assert verdicts(page) == ["accept", "accept", "accept"]
    expect(card(page, 3)).to_contain_text("Type set by ada")


def test_old_verdicts_never_go_out_over_a_colleagues(page, desk):
    for key in "aar":
        page.keyboard.press(key)
    page.click("text=Send the review")
    expect(page.get_by_text("Your review is revision 2")).to_be_visible()
    page.wait_for_selector(".viewer[data-ready]")
    page.keyboard.press("r")
    page.click("text=Worklist")
    desk.post("studies/1/review", revision=2, accepted=[1, 2, 3]).raise_for_status()
    page.go_back()
    expect(page.locator(".reviewed")).to_contain_text("Reviewed by bob")
    expect(page.get_by_text("your unsent verdicts and corrections were dropped")).to_be_visible()
    assert verdicts(page) == ["accept"] * 3

    desk.post("studies/1/review", revision=3, accepted=[1, 3], rejected=[2]).raise_for_status()
    page.click("text=Send the review")
    expect(page.get_by_text("in which bob accepted 1, 3 and rejected 2")).to_be_visible()
    page.get_by_role("link", name="Reload it").click()
    page.wait_for_selector(".viewer[data-ready]")
    assert verdicts(page) == ["accept", "reject", "accept"]
    assert desk.get("studies/1")["study"]["revision"] == 4


def test_unsent_work_outlasts_a_failed_slice_a_reload_and_the_end_of_a_sign_in(page, desk):
    page.keyboard.press("r")
    card(page, 2).get_by_role("button", name="Larger").click()
    expect(card(page, 2)).to_contain_text("Outline set by ada")

    failures = []
    page.route("**/slices?*", lambda route: failures.append(route.abort()), times=1)
    page.reload()
    page.wait_for_selector(".viewer[data-ready]")
    expect(page.locator(".problem")).to_be_hidden()
    assert (len(failures), verdicts(page)) == (1, ["reject", "accept", None])

    card(page, 3).get_by_label("Accept").check()
    page.context.clear_cookies()
    page.wait_for_url(re.compile("sign-in"))
    sign_in(page, "ada")
    expect(card(page, 2)).to_contain_text("Outline set by ada")
    page.get_by_text("Send the review").dblclick()
    expect(page.get_by_text("Your review is revision 2")).to_be_visible()
    assert [nodule["accepted"] for nodule in desk.get("studies/1")["findings"]["nodules"]] == [False, True, True]
    expect(page.locator(".unsent")).to_be_hidden()


def test_the_viewers_tools(page, desk):
    first = desk.get("studies/1")["findings"]["nodules"][0]
    caption = page.locator(f"{MAIN} output")
    expect(caption).to_have_text(f"Image {first['image_number']}")
    page.keyboard.press("ArrowDown")
    expect(caption).to_have_text(f"Image {first['image_number'] - 1}")
    for pane in page.locator(".pane").all():
        label, letter = (pane.locator(part).bounding_box() for part in ("figcaption", ".top"))
        assert label["x"] + label["width"] < letter["x"]

    center = np.array(first["center_lps_mm"])
    width = page.locator(f"{MAIN} canvas").bounding_box()["width"]
    page.mouse.move(*(before := on_screen(page, center)))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -400)
    page.keyboard.up("Control")
    expect(page.locator(".settings")).to_contain_text("· 3.3")
    assert on_screen(page, center) == pytest.approx(before, abs=3)
    assert page.locator(f"{MAIN} canvas").bounding_box()["width"] > 3 * width
    before = on_screen(page, center)
    drag(page, before, np.add(before, (-40, 30)))
    assert on_screen(page, center) == pytest.approx(np.add(before, (-40, 30)), abs=2)

    page.keyboard.press("l")
    drag(page, on_screen(page, center), on_screen(page, np.add(center, (12, 16, 0))))
    assert float(page.locator(f"{MAIN} .ruler text").text_content().split()[0]) == pytest.approx(20, abs=0.5)

    lung = picture(page)
    drag(page, before, np.add(before, (-60, 20)), "right")
    expect(page.locator(".settings")).not_to_contain_text("W 1500 L -600")
    wait_for(lambda: picture(page) != lung)
    page.keyboard.press("1")
    page.keyboard.press("m")
    expect(caption).to_contain_text("MIP 12.5 mm")
    assert picture(page) != lung

    page.click("text=Copy report")
    assert page.evaluate("navigator.clipboard.readText()") == desk.get("studies/1")["report"]


def a_year_later(images):
    images = deepcopy(images)
    study, series = uid.generate_uid(), uid.generate_uid()
    for image in images:
        image.update({"StudyInstanceUID": study, "SeriesInstanceUID": series, "SOPInstanceUID": uid.generate_uid()})
        image.StudyDate = str(int(image.StudyDate) + 10000)
        image.ImagePositionPatient = np.add(image.ImagePositionPatient, (6, -9, 40)).round(3).tolist()
    return images


def test_a_reader_adds_and_corrects_on_a_real_scan_and_the_next_scan_tracks_it(
    tmp_path, quick_analyzer, real_images, page
):
    large, missed, _ = NODULES_0003[:, :3]
    missed_later = np.add(missed, (6, -9, 40))
    with ExitStack() as running:
        orthanc = running.enter_context(Orthanc(tmp_path / "orthanc"))
        analyzer = blind_to(quick_analyzer, missed, missed_later)
        site = share_networks(Site(tmp_path, analyzer, send_to=orthanc.destination))
        desk = Desk(site)
        study = site.receive(real_images)
        before = desk.get(f"studies/{study}")["findings"]
        open_study(page, running.enter_context(served(site)), study, "ada")

        page.get_by_role("button", name="Add nodule").click()
        page.mouse.click(*on_screen(page, missed))
        expect(page.locator("li[aria-current]")).to_contain_text("Added by ada")
        corrected = card(page, nodule_at(before, large)["number"])
        corrected.locator(".jump").click()
        corrected.get_by_role("button", name="Smaller").click()
        expect(corrected).to_contain_text("Outline set by ada")
        corrected.get_by_role("button", name="Callipers", exact=True).click()
        for half in ((12, 0, 0), (0, 9, 0)):
            drag(page, on_screen(page, large - half), on_screen(page, large + half))
        expect(corrected).to_contain_text("24 x 18 mm")
        for accept in page.get_by_label("Accept").all():
            accept.check()
        page.click("text=Send the review")
        expect(page.get_by_text("Your review is revision 2")).to_be_visible()
        site.work()

        sr, seg = (orthanc.download(*orthanc.find(Modality=kind, SeriesDescription="*r2*")) for kind in ("SR", "SEG"))
        assert dciodvfy_errors(sr) == dciodvfy_errors(seg) == []
        assert all(words in comments(dcmread(sr)) for words in ("24 x 18 mm", "added by ada", "Reviewed by ada"))
        by_reader = {segment.get("SegmentDescription"): segment for segment in dcmread(seg).SegmentSequence}
        assert by_reader["outline and axes set by ada"].SegmentAlgorithmType == "SEMIAUTOMATIC"
        added = nodule_at(desk.get(f"studies/{study}")["findings"], missed)
        assert added["mean_diameter_mm"] == pytest.approx(8.8, abs=2)

        later = site.receive(a_year_later(real_images))
        tracked = nodule_at(desk.get(f"studies/{later}")["findings"], missed_later)
        assert tracked["tracking_uid"] == added["tracking_uid"] == by_reader["added by ada"].TrackingUID
        assert (tracked["change"]["course"], tracked["change"]["prior"]["volume_mm3"]) == (
            "stable",
            added["volume_mm3"],
        )
