"""The worker's head start on a study that is still arriving changes when the work is done, and nothing else."""

from copy import deepcopy
from unittest.mock import Mock

import pytest

from pulmonode.dicom_node.series import pixels
from pulmonode.plugin.workflow.results import read_ahead
from pulmonode.plugin.workflow.results.dispatch import Dispatcher
from pulmonode.plugin.workflow.results.runner import Runner
from tests.stepped import SteppedService


class Station(SteppedService):
    """It counts the slices that are decoded, and the scans that the networks search."""

    def watch(self, monkeypatch):
        self.decoded = Mock(wraps=pixels.read_stored)
        self.searched = Mock(wraps=self.analyzer.pipeline.nodules)
        monkeypatch.setattr(pixels, "read_stored", self.decoded)
        monkeypatch.setitem(vars(self.analyzer.pipeline), "nodules", self.searched)
        monkeypatch.setattr(read_ahead, "_TURN_S", 3600)
        self.runner = Runner(self.database, self.settings, self.analyzer)

    def pass_time(self, seconds):
        self.await_release()
        self.clock.advance(seconds)
        self.intake.close_idle()

    def head_start(self):
        """Read what has come, learn of the release, and analyse."""
        assert self.runner.read_ahead.take_turn()
        self.pass_time(0.1)
        assert self.runner.read_ahead.take_turn()

    def finish(self):
        self.pass_time(self.settings.settle_s)
        assert self.runner.read_ahead_and_run()

    def results(self):
        return self.query(
            "SELECT patient_id, status, json_extract(summary, '$.slices') AS slices, fingerprint FROM revision"
        )


@pytest.fixture
def station(tmp_path, quick_analyzer, clock, monkeypatch):
    with Station(tmp_path, quick_analyzer, clock, objects=["sr"]) as station:
        station.watch(monkeypatch)
        yield station


def test_a_scan_is_decoded_and_searched_before_it_has_settled_and_not_again(station, new_study):
    images = new_study()
    station.push(images)
    assert station.runner.read_ahead.take_turn()
    assert (station.decoded.call_count, station.searched.call_count) == (len(images), 0)
    station.head_start()
    assert station.searched.call_count == 1
    assert not station.results() and not station.events("claim") and not (station.data / "results").exists()
    station.finish()
    assert (station.decoded.call_count, station.searched.call_count) == (len(images), 1)
    assert [(row["status"], row["slices"]) for row in station.results()] == [("analyzed", len(images))]
    timings_s = station.events("analyze")[0]["timings_s"]
    assert timings_s["total"] >= timings_s["read"] + timings_s["prepare"] - 0.02

    station.push(images)  # Read from the files this time, they give the same fingerprint.
    station.finish()
    assert station.events("unchanged") and len(station.results()) == 1


def test_slices_that_come_while_it_settles_are_in_the_one_result(station, new_study):
    images = new_study()
    station.push(images[:-2])
    station.head_start()
    assert station.searched.call_count == 1
    station.push(images[-2:])
    station.finish()
    assert [row["slices"] for row in station.results()] == [len(images)]


def test_half_a_chest_is_neither_searched_nor_issued(station, new_study):
    station.push(new_study()[:28])
    station.head_start()
    station.finish()
    assert not station.searched.called and not station.results() and station.events("wait")


def test_a_correction_that_comes_while_it_settles_is_heeded(station, new_study):
    images = new_study(PatientID="WRONG")
    station.push(images)
    station.head_start()
    corrected = deepcopy(images)
    for image in corrected:
        image.PatientID = "RIGHT"
    station.push(corrected)
    station.finish()
    station.fall_quiet()
    assert [row["patient_id"] for row in station.results()] == ["RIGHT"]


def test_a_job_goes_before_the_reading_and_each_study_wakes_the_worker_once(station, new_study):
    wake_worker = Mock()
    dispatcher = Dispatcher(station.database, 30, wake_worker, reads_ahead=True)
    station.push(new_study(PatientID="FIRST"))
    dispatcher.sweep()
    dispatcher.sweep()
    assert wake_worker.call_count == 1
    station.head_start()
    station.pass_time(station.settings.settle_s)
    second = new_study(PatientID="SECOND")
    station.push(second)
    assert station.runner.read_ahead_and_run()
    assert station.decoded.call_count == len(second)
    assert [row["patient_id"] for row in station.results()] == ["FIRST"]


def test_no_more_is_decoded_ahead_than_the_limit(station, new_study, monkeypatch):
    monkeypatch.setattr(read_ahead, "MAX_PIXELS_AHEAD", 10 * 128**2)
    station.push(new_study())
    station.runner.read_ahead.take_turn()
    assert station.decoded.call_count == 10
