"""The SR and SEG leave before the pictures are drawn, and the pictures still come whatever happens in between."""

import pytest

from pulmonode.plugin.workflow.results import jobs, pictures
from tests.peers import FussyPacs
from tests.site import Site


@pytest.fixture
def pacs(tmp_path):
    pacs = FussyPacs(tmp_path / "pacs")
    yield pacs
    pacs.close()


@pytest.fixture
def site(tmp_path, quick_analyzer, pacs, clock):
    return Site(tmp_path, quick_analyzer, send_to=pacs.destination)


def deliver(site):
    site.route()
    for outbox in site.outboxes.values():
        outbox.deliver_due()


def break_off(*_):
    raise RuntimeError


def test_the_report_is_at_the_pacs_before_a_picture_is_drawn_and_nothing_goes_twice(site, pacs, new_study, monkeypatch):
    draw = pictures.draw
    before_drawing = []

    def deliver_and_draw(*arguments):
        deliver(site)
        before_drawing.extend(pacs.offered)
        return draw(*arguments)

    monkeypatch.setattr(pictures, "draw", deliver_and_draw)
    study = site.receive(new_study())
    assert before_drawing == ["SEG", "SR"]
    assert pacs.offered == ["SEG", "SR", *["OT"] * (len(site.objects(study)) - 2)] and "key1" in site.objects(study)
    assert site.query("SELECT state, pictures FROM job, revision") == [("done", None)]


@pytest.mark.parametrize("missing", [[], [20, 21, 22]], ids=["analysis", "refusal"])
def test_a_run_that_breaks_off_in_between_is_completed_in_the_same_revision(
    site, pacs, new_study, clock, monkeypatch, missing
):
    images = [image for index, image in enumerate(new_study()) if index not in missing]
    with monkeypatch.context() as broken:
        broken.setattr(pictures, "draw", break_off)
        study = site.receive(images)
    assert pacs.offered[-1] == "SR"
    clock.advance(10)
    site.work()
    assert pacs.offered.count("SR") == 1 and pacs.offered[-1] == "OT"
    assert ("key1" in site.objects(study)) == (not missing)
    assert site.query("SELECT state, number, pictures FROM job, revision") == [("done", 1, None)]


def test_pictures_that_keep_breaking_the_job_off_leave_the_report_standing(site, pacs, new_study, clock, monkeypatch):
    monkeypatch.setattr(pictures, "draw", break_off)
    site.receive(new_study())
    for _ in range(jobs.MAX_ATTEMPTS):
        clock.advance(10)
        site.work()
    assert pacs.offered == ["SEG", "SR"]
    assert site.query("SELECT job.state, status, pictures FROM job, revision") == [("failed", "analyzed", None)]
