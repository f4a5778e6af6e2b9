"""The reports over a history that crosses a month's end. Each expected figure is worked out from the story alone."""

from contextlib import closing
from datetime import datetime, timedelta

import numpy as np
from sqlalchemy import text

from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.db.tables import NoduleTally, ScanTally
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.demo.peers import StandInPacs, free_port
from tests.console.reading import blind_to, share_networks
from tests.desk import Desk, relabelled
from tests.site import Site

DECEMBER = {"first": "2030-12-01", "last": "2030-12-31"}
JANUARY = {"first": "2031-01-01", "last": "2031-01-31"}


def reports(client, period):
    both = [
        client.get(f"/api/v1/reports/{name}", params=period, headers=client.bearer).json()
        for name in ("operations", "model")
    ]
    return [{key: value for key, value in report.items() if key != "made_at"} for report in both]


def test_the_figures_follow_the_history_and_a_closed_month_never_changes(
    tmp_path, quick_analyzer, clock, pacs, new_study, small_chest
):
    def at(moment):
        clock.moment = datetime.fromisoformat(moment)

    def send(images, wait_s=10):
        site.take_in(images)
        clock.advance(wait_s)
        site.work()

    def review(patient, rejected):
        studies = client.get("/api/v1/studies", headers=client.bearer).json()
        study = next(row["id"] for row in studies if row["patient_id"] == patient)
        detail = client.get(f"/api/v1/studies/{study}", headers=client.bearer).json()
        numbers = {nodule["number"] for nodule in detail["findings"]["nodules"]}
        found[patient] = len(numbers)
        verdicts = {"revision": detail["study"]["revision"], "accepted": [*numbers - {*rejected}], "rejected": rejected}
        client.post(f"/api/v1/studies/{study}/review", json=verdicts, headers=client.bearer).raise_for_status()
        site.work()

    def start(away, **more):
        destinations = [{"name": "archive", "address": pacs.destination}]
        destinations += [{"name": name, "address": address, "senders": ["CT2"]} for name, address in away.items()]
        common = {"objects": ["sr", "seg"], "hold_older_than_days": None, "priors": {"enabled": False}}
        return Site(tmp_path, quick_analyzer, destinations=destinations, **common, **more)

    found = {}
    at("2030-12-10")
    away = {name: f"{name}@127.0.0.1:{free_port()}" for name in ("EAST", "WEST")}
    site = start(away)
    client = site.user("ada", *Role)
    with site.database.write() as session:
        session.execute(text("UPDATE token SET expires_at = '2040-01-01 00:00:00.000000'"))
    three = relabelled(phantom.slices(small_chest), PatientID="THREE", Manufacturer="North")
    wrong, gapped, stuck, held, late = (
        new_study(PatientID=name, AccessionNumber=f"A-{name}", Manufacturer="South")
        for name in ("WRONG", "GAP", "STUCK", "HELD", "LATE")
    )
    send(three, 10)
    review("THREE", rejected=[3])
    send(wrong, 20)
    send(relabelled(wrong, PatientID="RIGHT"))
    send(gapped[:20] + gapped[21:], 30)
    site.take_in(stuck, sender="CT2")  # Two objects of two revisions wait for two destinations.
    clock.advance(40)
    site.work()
    review("STUCK", rejected=[])
    at("2030-12-31 23:00")
    site = start(away, hold_for_review=True)
    send(held, 50)
    at("2030-12-31 23:59:30")
    site.take_in(late)

    # Nobody looks at December before January's work has begun.
    at("2031-01-01 00:00:30")
    site = start(away)
    site.work()
    review("HELD", rejected=[1])
    operations, watch = closed = reports(client, DECEMBER)
    assert operations["figures"] == {
        "series_received": 6,
        "series_analyzed": 4,
        "series_refused_or_failed": 1,
        "median_to_delivery_s": 25,
        "results_undelivered": 1,
        "results_held_for_review": 1,
        "results_held_for_release": 0,
    }
    assert [list(row.values())[1:] for row in operations["scanners"]] == [[1, 0, 0, 0, 0], [3, 0, 1, 0, 1]]
    assert [(row["until"], row["studies"], row["longest_s"]) for row in operations["turnaround"]] == [
        ("result", 5, 50),
        ("delivery", 4, 40),
    ]
    assert sorted((row["action"], row["scanner_or_peer"], row["times"]) for row in operations["troubles"]) == [
        ("deliver", "EAST", 1),
        ("deliver", "WEST", 1),
        ("refuse", "South", 1),
    ]
    (undelivered,), (waiting,) = operations["undelivered"], operations["held"]
    assert [undelivered[key] for key in ("accession_number", "revision", "destination")] == ["A-STUCK", 2, "EAST, WEST"]
    assert (waiting["patient_id"], waiting["waits_for"]) == ("HELD", "review")
    counted = [
        (row["scanner"], row["scans"], row["nodules"], row["reviewed"], row["rejected_percent"])
        for row in watch["scanners"]
    ]
    north, south = found["THREE"], found["STUCK"]  # What the model marks on each of the two phantoms.
    assert counted == [("North", 1, north, north, round(100 / north, 1)), ("South", 3, 3 * south, south, 0)]

    # January resends, mends, corrects, reviews again and delivers what December left.
    at("2031-01-15")
    with closing(StandInPacs(tmp_path / "east")) as east:
        site = start(dict.fromkeys(away, east.destination))
        send(three)
        send(gapped)
        send(relabelled(late, PatientID="LATER", Manufacturer="Renamed"))
        review("THREE", rejected=[1, 2, 3])
    at("2031-02-02")
    assert reports(client, DECEMBER) == closed
    operations, watch = reports(client, JANUARY)
    assert list(operations["figures"].values()) == [0, 0, 0, 60, 0, 0, 0]
    assert [watch["figures"][key] for key in ("scans", "nodules_a_scan", "rejected_percent")] == [
        2,
        south,
        round(100 / south, 1),
    ]
    operations, watch = reports(client, {})
    assert list(operations["figures"].values())[:3] == [6, 6, 0]
    assert [watch["figures"][key] for key in ("scans", "nodules_a_scan", "rejected_percent")] == [
        6,
        round((north + 5 * south) / 6, 2),
        round(100 * (3 + 1) / (north + 2 * south), 1),
    ]


def test_model_watch_charts_every_scanner_and_shows_the_newest_rows(tmp_path):
    scanners = 12
    site = Site(tmp_path)
    with site.database.write() as session:
        for number in range(scanners * 20):
            day = datetime(2020, 1, 1) + timedelta(number // scanners)
            source = {"scanner": f"CT{number % scanners}", "model_version": "m"}
            nodules = [NoduleTally(score=0.5, diameter_mm=5)]
            session.add(ScanTally(key=str(number), counted_at=day, valid_from=day, nodules=nodules, **source))
    page = site.user("ada", Role.READER).get("/reports/model?first=2020-01-01").text
    assert page.split("</figure>")[0].count("<polyline") == scanners
    assert page.count("<td>2020-01-20</td>") == scanners and "The newest 200 rows are shown" in page


def test_a_nodule_that_a_reader_adds_is_a_miss_and_no_mark_of_the_model(tmp_path, quick_analyzer, chest_images):
    place = list(phantom.NODULES[0].center_lps_mm)
    desk = Desk(share_networks(Site(tmp_path, blind_to(quick_analyzer, np.array(place)), objects=["sr"])))
    study = desk.site.receive(chest_images)
    request = {"revision": 1, "accepted": [1], "rejected": [2], "added": [{"at_lps_mm": place}]}
    desk.post(f"studies/{study}/review", **request).raise_for_status()
    desk.site.receive(relabelled(chest_images, PatientID="RIGHT"))
    (row,) = desk.get("reports/model")["scanners"]
    counted = [row[key] for key in ("scans", "nodules", "reviewed", "rejected_percent", "missed", "missed_percent")]
    assert counted == [1, 2, 2, 50, 1, 50]
