from pydicom import dcmread
from sqlalchemy import select

from pulmonode.dicom_node.series.spool import Spool
from pulmonode.plugin.db.tables import Job, JobState, ResultObject, Study, now
from pulmonode.plugin.workflow.results import jobs
from pulmonode.plugin.workflow.results.runner import Runner
from tests.support import comments, save


def take(database, lease_s):
    with database.write() as session:
        assert jobs.mark_queued(session, 60) == [1]
        return jobs.claim(session, 1, lease_s)


def test_a_repeated_message_claims_nothing(database):
    assert take(database, 60)
    with database.write() as session:
        assert jobs.claim(session, 1, 60) is None
        assert jobs.claim(session, 99, 60) is None
        assert jobs.mark_queued(session, 60) == []


def test_an_expired_lease_passes_to_another_worker(database):
    first, second = take(database, 0), take(database, 60)
    with database.write() as session:
        assert jobs.if_lease_owned(session, first) is None
        assert jobs.if_lease_owned(session, second)


def test_images_that_arrive_during_a_run_repeat_it(database):
    claimed = take(database, 60)
    with database.write() as session:
        jobs.reopen(session, session.get(Study, 1), now())
        jobs.finish(jobs.if_lease_owned(session, claimed), JobState.DONE)
    assert take(database, 60).attempts == 1


def test_a_job_that_keeps_killing_the_worker_ends_in_a_failure_report(database, settings, analyzer, chest_images):
    chest_images[0].StudyInstanceUID, chest_images[0].SeriesInstanceUID = "1.1", "1.2"
    (path,) = save(chest_images[:1], settings.data_dir / "ct").iterdir()
    Spool(settings.spool_dir).put("1.1", "1.2", "1.3", path.read_bytes())
    for _ in range(jobs.MAX_ATTEMPTS):
        take(database, 0)
    with database.write() as session:
        jobs.mark_queued(session, 60)
    Runner(database, settings, analyzer).run(1)
    with database.read() as session:
        assert session.get(Job, 1).state == JobState.FAILED
        assert "broke off 5 times" in comments(
            dcmread(settings.data_dir / session.scalars(select(ResultObject.path).filter_by(kind="sr")).one())
        )
