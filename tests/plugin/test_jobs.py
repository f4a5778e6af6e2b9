"""Leases, the order of the queue, messages, and trouble with the machine."""

import errno
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import Empty
from unittest.mock import Mock, patch

import pytest
import torch
from sqlalchemy.exc import OperationalError

from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.lock import take_lock
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import Job, JobState, Study
from pulmonode.plugin.service import doctor, malloc_tuning
from pulmonode.plugin.service.broker import celery_app
from pulmonode.plugin.workflow.clock_watch import ClockWatch
from pulmonode.plugin.workflow.results import health, jobs
from pulmonode.plugin.workflow.results.dispatch import Dispatcher
from pulmonode.schema.trouble import Trouble, trouble_of
from tests.backlog import waiting_back_fills
from tests.site import Site
from tests.support import comments

GPU_OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
IN_SELECTION = "pulmonode.plugin.analysis.dicom_scan.DicomScan.of"
IN_THE_NETWORKS = "pulmonode.plugin.analysis.analyzer.Analyzer.analyze"


@pytest.fixture
def site(tmp_path, quick_analyzer, clock):
    return Site(tmp_path, quick_analyzer)


def take(database):
    with database.write() as session:
        jobs.mark_queued(session)
        return jobs.claim_next(session, 60)


def receive_only(site, images):
    with patch.object(site, "work"):
        return site.receive(images)


def job_of(site, study_id):
    with site.database.read() as session:
        return session.get(Study, study_id).job


def test_a_repeated_message_claims_nothing(database):
    assert take(database)
    assert take(database) is None


def test_an_expired_lease_passes_to_another_worker(clock, database):
    first = take(database)
    clock.advance(61)
    second = take(database)
    with database.write() as session:
        assert jobs.if_lease_owned(session, first) is None
        assert jobs.if_lease_owned(session, second)


def test_images_that_arrive_during_a_run_repeat_it(database):
    claimed = take(database)
    with database.write() as session:
        jobs.reopen(session, session.get(Study, 1), now())
        jobs.finish(jobs.if_lease_owned(session, claimed), JobState.DONE)
    assert take(database).attempts == 1


@pytest.mark.parametrize("running", [False, True])
def test_a_job_is_not_left_for_an_hour_when_the_clock_steps_back(clock, database, settings, running):
    if running:
        take(database)
    clock.advance(-3600)
    ClockWatch(database, settings).look()
    assert bool(take(database)) is not running
    clock.advance(settings.lease_s)
    assert bool(take(database)) is running


def test_a_job_that_keeps_killing_the_worker_ends_in_a_failure_report(site, new_study, clock):
    study = receive_only(site, new_study())
    for _ in range(jobs.MAX_ATTEMPTS):
        take(site.database)
        clock.advance(61)
    site.work()
    assert job_of(site, study).state == JobState.FAILED
    assert "broke off 5 times" in comments(site.objects(study)["sr"])


def test_a_live_scan_starts_next_behind_two_thousand_back_fills_and_messages_stay_few(site, new_study, clock):
    old = receive_only(site, new_study(StudyDate="20100101")[:1])
    waiting_back_fills(site.database, old, 2000)
    wake_worker = Mock()
    dispatcher = Dispatcher(site.database, 30, wake_worker)
    for _ in range(10 * 3):
        dispatcher.sweep()
        clock.advance(10)
    assert wake_worker.call_count == 16 + 9
    assert health.check(site.database, site.settings) == [Trouble.NO_WORKER]

    live = receive_only(site, new_study(StudyDate=f"{now():%Y%m%d}")[:1])
    dispatcher.sweep()
    assert wake_worker.call_count == 16 + 9 + 1
    assert [take(site.database).study_id for _ in range(3)] == [live, old, old + 1]
    assert health.check(site.database, site.settings) == []


def test_a_message_that_the_broker_did_not_take_is_sent_again_at_once(clock, database):
    wake_worker = Mock(side_effect=[ConnectionError, None])
    dispatcher = Dispatcher(database, 30, wake_worker)
    with pytest.raises(ConnectionError):
        dispatcher.sweep()
    dispatcher.sweep()
    dispatcher.sweep()
    assert wake_worker.call_count == 2


def test_the_folder_broker_hands_over_only_whole_messages(settings):
    def publish():
        with celery_app(settings).connection_for_write() as connection, closing(connection.SimpleQueue("q")) as queue:
            for number in range(300):
                queue.put([number, "x" * 20_000])

    (folder := settings.broker_dir / "queue").mkdir(parents=True)
    (folder / "0-left-by-a-power-cut.msg").write_text('{"body": ')
    app = celery_app(settings)
    with ThreadPoolExecutor() as writer, app.connection_for_read() as connection:
        writer.submit(publish)
        queue = connection.SimpleQueue("q", no_ack=True)
        assert [queue.get(timeout=60).payload[0] for _ in range(300)] == list(range(300))
        with pytest.raises(Empty):
            queue.get_nowait()


@pytest.mark.parametrize(
    ("where", "error", "trouble"),
    [
        ("os.fdatasync", OSError(errno.ENOSPC, "No space left on device"), "disk full"),
        ("os.fdatasync", PermissionError(errno.EACCES, "Permission denied"), "disk failing"),
        (IN_THE_NETWORKS, GPU_OUT_OF_MEMORY, "GPU out of memory"),
        (IN_SELECTION, RuntimeError("CUDA error: unknown error"), "GPU failing"),
        ("pulmonode.models.imaging.volume.Volume.__init__", MemoryError(), "out of memory"),
        (
            "pulmonode.plugin.workflow.results.jobs.finish",
            OperationalError("", (), sqlite3.OperationalError("database or disk is full")),
            "disk full",
        ),
    ],
)
def test_trouble_is_shown_and_waited_out(site, new_study, clock, where, error, trouble):
    study = receive_only(site, new_study())
    client = site.user("ada", *Role)
    with take_lock(site.settings.listening_lock_file), take_lock(site.settings.worker_lock_file):
        with patch(where, side_effect=error):
            site.work()
            clock.advance(30)
            site.work()
        assert (job_of(site, study).state, job_of(site, study).attempts) == (JobState.WAITING, 0)
        answer = client.get("/healthz")
        assert (answer.status_code, answer.json()) == (503, {"status": trouble})
        assert f'pulmonode_trouble{{kind="{trouble}"}} 1' in client.get("/metrics", headers=client.bearer).text
        assert f"{trouble[1:]}, so studies wait" in client.get("/worklist").text
        with pytest.raises(UserError, match=trouble):
            dict(doctor.checks(site.settings))["database"]()

        clock.advance(30)
        site.work()
        assert client.get("/healthz").json() == {"status": "ok"}
    assert site.query("SELECT number, status FROM revision") == [(1, "analyzed")]
    assert (len(site.events("wait")), len(site.events("fail"))) == (1, 0)


def test_a_study_that_alone_exhausts_the_gpu_for_a_day_ends_in_a_failure_report(site, new_study, clock):
    def fail(times, apart_s):
        for _ in range(times):
            clock.advance(apart_s)
            if job := take(site.database):
                with site.database.write() as session:
                    jobs.put_off(session, session.get(Job, job.id), Trouble.GPU_OUT_OF_MEMORY)

    large = receive_only(site, new_study())
    fail(20, apart_s=86400)
    assert job_of(site, large).attempts == 0
    site.receive(new_study(PatientID="SMALL"))
    fail(jobs.MAX_ATTEMPTS, apart_s=600)
    clock.advance(600)
    site.work()
    assert job_of(site, large).state == JobState.FAILED
    assert "NOT ANALYZED" in comments(site.objects(large)["sr"])


def test_health_waits_for_the_dicom_port_and_sees_the_disk(tmp_path):
    site = Site(tmp_path, min_free_gb=1e9)
    client = site.user("ada", *Role)
    with take_lock(site.settings.worker_lock_file):
        assert client.get("/healthz").json() == {"status": "starting"}
        with take_lock(site.settings.listening_lock_file):
            assert client.get("/healthz").json() == {"status": "disk full"}


def test_torchs_own_error_for_lack_of_memory_is_known_and_a_fault_of_ours_is_no_trouble():
    with pytest.raises(RuntimeError) as too_large:
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError) as mismatch:
        torch.zeros(2) @ torch.zeros(3)
    assert [trouble_of(caught.value) for caught in (too_large, mismatch)] == [Trouble.OUT_OF_MEMORY, None]


def test_a_glibc_that_refuses_our_mapping_threshold_gets_the_highest_that_it_takes():
    taken = {}

    def mallopt(option, value):
        if option == -3 and value > 32 << 20:
            return 0
        taken[option] = value
        return 1

    with patch.object(malloc_tuning, "_libc", Mock(mallopt=mallopt)):
        malloc_tuning.reuse_memory()
    assert taken == {-3: 32 << 20, -1: 1 << 30, -8: 2}
