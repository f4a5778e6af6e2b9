"""Comparing with an earlier scan: from our own records, from folders, and from a real Orthanc."""

import json
import socket
from io import BytesIO

import highdicom as hd
import numpy as np
import pytest

from pulmonode.dicom_node.identity import PatientIdentity, conflict, same_name
from pulmonode.models.imaging import growth
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.demo.peers import free_port
from tests.desk import Desk
from tests.interop.orthanc import Orthanc
from tests.service import Service
from tests.site import Site
from tests.support import (
    PULMONODE,
    comments,
    dciodvfy_errors,
    has_further_report,
    next_result,
    read_findings,
    run,
    save,
)

ADA = PatientIdentity("7", "", "Lovelace^Ada^A", "19500101")


def summary(site, study):
    (row,) = site.query(f"SELECT summary FROM revision WHERE latest AND study_id = {study}")
    return json.loads(row.summary)


def courses(found):
    return [
        nodule["change"] and nodule["change"]["course"]
        for nodule in sorted(found["nodules"], key=lambda one: -one["volume_mm3"])
    ]


def uids(found):
    return {nodule["tracking_uid"] for nodule in found["nodules"]}


@pytest.mark.parametrize(
    ("other", "why"),
    [
        ({"name": "LOVELACE^ADA"}, None),
        ({"name": "Ada Lovelacé"}, None),
        ({"name": "Lovelace^A^^Dr"}, None),
        ({"name": "", "birth_date": ""}, None),
        ({"issuer": None}, None),
        ({"name": "Lovelace^Anna"}, "name"),
        ({"name": "Lovelace^Ada^B"}, "name"),
        ({"name": "Byron^Ada"}, "name"),
        ({"birth_date": "19500102"}, "birth date"),
        ({"issuer": "ELSEWHERE"}, "issuer"),
        ({"id": "07"}, "patient ID"),
    ],
)
def test_who_counts_as_the_same_patient(other, why):
    for found in (conflict(ADA, ADA._replace(**other)), conflict(ADA._replace(**other), ADA)):
        assert why in found if why else found is None
    assert conflict(ADA._replace(id=""), ADA._replace(id=""))


@pytest.mark.parametrize(
    ("name", "other", "same"),
    [
        ("Dvořák^Jiří", "Dvoák^Jií", True),
        ("Dvořák^Jiří", "DVO?ÁK^JI?Í", True),
        ("Dvořák^Jiří", "Dvok^Ji", True),
        ("Müller^Jürgen", "MÃ¼ller^JÃ¼rgen", True),
        ("Müller^Jürgen", "MUELLER^JUERGEN", True),
        ("Wałęsa^Søren", "Walesa^Soren", True),
        ("O'Brien^Mary-Ann", "OBRIEN^MARYANN", True),
        ("Dvořák^Jiří", "Dvořák^Jan", False),
        ("Иванов^Иван", "Smith^John", False),
        ("Иванов^Иван", "Петров^Олег", False),
        ("Müller^Jürgen", "Möller^Jürgen", False),
    ],
)
def test_spellings_of_a_name(name, other, same):
    assert same_name(name, other) == same_name(other, name) == same


def test_a_close_pair_is_not_broken_up_to_make_two_loose_ones():
    ours, theirs = np.array([[0, 0, 0, 5], [5.5, 0, 0, 5]]), np.array([[0.3, 0, 0, 5], [-5.5, 0, 0, 5]])
    assert growth.pair(ours, theirs) == {0: 0}
    assert growth.pair(ours[:0], theirs) == growth.pair(ours, theirs[:0]) == {}


def test_growth_is_reported_and_a_corrected_identity_undoes_the_link(tmp_path, quick_analyzer, visits):
    site = Site(
        tmp_path, quick_analyzer, guidance=[{"system": "none", "description": "oncology"}, {"system": "lung-rads"}]
    )
    earlier, later = visits()
    first, second = site.receive(earlier), site.receive(later)
    before, after = summary(site, first), summary(site, second)
    assert "no earlier chest CT" in before["comparison"]["why_not"]
    assert courses(after) == ["grown", "stable", "new"]
    assert [one["course"] for one in after["comparison"]["absent"]] == ["no longer seen"]
    assert len(uids(before) & uids(after)) == 2
    grown = max(after["nodules"], key=lambda one: one["volume_mm3"])
    assert (grown["category"], after["guidance"]["nodule"]) == ("4B", grown["number"])
    earlier_categories = {nodule["tracking_uid"]: nodule["category"] for nodule in before["nodules"]}
    assert grown["change"]["prior"]["category"] == earlier_categories[grown["tracking_uid"]]
    assert grown["change"]["doubling_days"] == pytest.approx(365, rel=0.2)
    sr = site.objects(second)["sr"]
    assert "365 days earlier. No longer seen" in comments(sr) and "category 4B" in comments(sr)
    group = hd.sr.srread(sr.filename).content.get_volumetric_roi_measurement_groups(tracking_uid=grown["tracking_uid"])[
        0
    ]
    assert {one.name.value: one.value for one in group.get_measurements()}["DOUBLING"] == grown["change"][
        "doubling_days"
    ]
    assert dciodvfy_errors(sr.filename) == []

    reader = site.user("ada", Role.READER)
    assert (
        len(reader.get(f"/api/v1/studies/{second}", headers=reader.bearer).json()["volumes_mm3"][grown["tracking_uid"]])
        == 2
    )
    stable = next(one["number"] for one in after["nodules"] if one["change"]["course"] == "stable")
    verdicts = {f"n{number}": "accept" if number == stable else "reject" for number in (1, 2, 3)}
    assert "category 3" in reader.submit(f"/studies/{second}/review", seen=1, **verdicts).text
    assert "365 days earlier" in comments(site.objects(second)["sr"])

    for image in earlier:
        image.PatientID = "SOMEONE ELSE"
    site.take_in(earlier)
    site.run_jobs()
    assert "identity was corrected" in reader.get(f"/studies/{second}").text
    site.work()
    after = summary(site, second)
    assert (courses(after), uids(after) & uids(before)) == ([None], set())  # The review holds.
    assert "No comparison" in comments(site.objects(second)["sr"])
    assert len(site.events("unlink")) == 1


def test_a_prior_that_comes_late_is_compared_once(tmp_path, quick_analyzer, visits):
    site, (earlier, later) = Site(tmp_path, quick_analyzer), visits()
    second = site.receive(later)
    site.receive(earlier)
    site.work()
    assert courses(summary(site, second)) == ["grown", "stable", "new"]
    assert summary(site, second)["guidance"] is None
    site.receive(earlier)
    site.work()
    assert len(site.events("issue")) == 3
    assert Desk(site).get("reports/model")["figures"]["scans"] == 2


def test_a_nodule_below_the_priors_threshold_is_not_new(tmp_path, analyzer, visits, monkeypatch):
    site, (earlier, later) = Site(tmp_path, analyzer), visits()
    site.receive(earlier)
    answers, nodules = iter([slice(None), slice(0)]), type(analyzer.pipeline).nodules
    monkeypatch.setattr(type(analyzer.pipeline), "nodules", lambda *given: nodules(*given)[next(answers)])
    assert courses(summary(site, site.receive(later))) == ["grown", "stable", "new"]


def test_another_chest_under_the_same_id_gives_a_result_without_a_comparison(
    tmp_path, quick_analyzer, visits, real_images
):
    site, (earlier, _) = Site(tmp_path, quick_analyzer), visits(PatientID=real_images[0].PatientID, PatientName="")
    for image in earlier:
        image.StudyDate = "19990101"
    site.receive(earlier)
    found = summary(site, site.receive(real_images))
    assert (found["status"], set(courses(found))) == ("analyzed", {None})
    assert "could not be aligned" in found["comparison"]["why_not"]


@pytest.mark.long
def test_analyze_compares_the_studies_in_its_folders(tmp_path, visits):
    earlier, later = visits()
    done = run(
        *PULMONODE, "analyze", save(later, tmp_path / "a"), save(earlier, tmp_path / "b"), "--out", tmp_path / "out"
    )
    assert courses(read_findings(tmp_path / "out")[later[0].SeriesInstanceUID]) == ["grown", "stable", "new"]
    assert "doubling time" in done.stdout


def test_a_prior_is_fetched_from_the_pacs_and_sends_nothing_until_it_is_asked_for(tmp_path, visits, new_study, pacs):
    (earlier, later), port = visits(), free_port()
    decoys = [
        new_study(StudyDate="20210601", StudyDescription="CT Head"),
        new_study(StudyDate="20210701", PatientName="Other^Name"),
        new_study(StudyDate="20230101"),
    ]
    with Orthanc(tmp_path / "orthanc", DicomModalities={"us": ["PULMONODE", "127.0.0.1", port]}) as orthanc:
        for image in [*earlier, *(images[0] for images in decoys)]:
            image.save_as(buffer := BytesIO(), enforce_file_format=True)
            orthanc.request("instances", buffer.getvalue())
        with Service(tmp_path, port=port, send_to=pacs.destination, pacs={"address": orthanc.destination}) as service:
            service.push(later)
            sr = next_result(pacs)["SR"]
            assert sr.StudyInstanceUID == later[0].StudyInstanceUID and "365 days earlier" in comments(sr)
            assert [event["study_uid"] for event in service.events("request")] == [earlier[0].StudyInstanceUID]
            assert "Released 0" in service.cli("jobs", "release", "--all").stdout
            assert not has_further_report(pacs)
            service.push(earlier)
            assert next_result(pacs)["SR"].StudyInstanceUID == earlier[0].StudyInstanceUID
            assert len(service.events("issue")) == 2


@pytest.mark.parametrize(
    ("answers", "why"),
    [(False, "could not be asked"), pytest.param(True, "in time", marks=pytest.mark.long)],
    ids=["closed", "silent"],
)
def test_a_pacs_that_is_away_delays_the_result_by_a_bounded_time(tmp_path, new_study, pacs, answers, why):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"PACS@127.0.0.1:{silent.getsockname()[1] if answers else free_port()}"
        with Service(tmp_path, send_to=pacs.destination, pacs={"address": address}, priors={"wait_s": 3}) as service:
            service.push(new_study())
            assert why in comments(next_result(pacs)["SR"])
