"""Run one job under a lease."""

import logging
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from pulmonode.plugin import audit
from pulmonode.plugin.analysis.analyzer import Analyzer
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Job, JobState
from pulmonode.plugin.workflow.results import jobs, revisions
from pulmonode.plugin.workflow.results.processing import GAVE_UP, StudyProcessor
from pulmonode.plugin.workflow.results.read_ahead import ReadAhead
from pulmonode.schema.trouble import Trouble, trouble_of

_RETRY_S = 5
_DATABASE_POLL_S = 1

log = logging.getLogger(__name__)


class Runner:
    def __init__(
        self,
        database: Database,
        settings: Settings,
        analyzer: Analyzer,
        recover: Callable[[Trouble], None] = lambda trouble: None,
    ) -> None:
        """`recover` is called after a job was put off by trouble with the machine."""
        self._database = database
        self._lease_s = settings.lease_s
        self.read_ahead = ReadAhead(database, settings, analyzer)
        self._processor = StudyProcessor(database, settings, analyzer, self.read_ahead)
        self._recover = recover

    def run_next(self) -> bool:
        """Run the most urgent queued job, and say whether there was one."""
        return self._database.has(jobs.QUEUED) and self._claim_and_run()

    def read_ahead_and_run(self) -> bool:
        """The same, but for as long as there is no job and a study is arriving, get a head start on that."""
        while not self._database.has(jobs.ready()) and self.read_ahead.take_turn():
            continue
        return self._database.has(jobs.ready()) and self._claim_and_run()

    def _claim_and_run(self) -> bool:
        with self._database.write() as session:
            job = jobs.claim_next(session, self._lease_s)
            if not job:
                return False
            audit.record(session, Action.CLAIM, job.study, attempt=job.attempts)
            if job.attempts > jobs.MAX_ATTEMPTS + 1:  # Not even the failure report could be written.
                audit.record(session, Action.FAIL, job.study, ok=False, reason=GAVE_UP.reason, why=GAVE_UP.detail)
                for series in job.study.series:
                    if not series.status:
                        revisions.pass_over(session, series, GAVE_UP)
                jobs.finish(job, JobState.FAILED)
                return True
        if trouble := self._process(job):
            self._recover(trouble)  # Only here has the error let go of the job's memory.
        return True

    def _process(self, claimed: Job) -> Trouble | None:
        try:
            with self._lease_renewed(claimed):
                self._processor.process(claimed)
        except Exception as error:
            trouble = _trouble_of(error)
            log.error("study %d: %s; will try again: %s", claimed.study_id, trouble or "broke off", describe(error))
            self._note_break(claimed, error, trouble)
            return trouble
        return None

    def _note_break(self, claimed: Job, error: Exception, trouble: Trouble | None) -> None:
        """If the database is the trouble, this waits for it: the run must not be left to count as an attempt."""
        while True:
            try:
                with self._database.write() as session:
                    if trouble:
                        _put_off(session, claimed, trouble)
                    elif job := jobs.if_lease_owned(session, claimed):
                        audit.record(session, Action.FAIL, job.study, ok=False, why=type(error).__name__, retry=True)
                        jobs.renew(job, _RETRY_S)
                return
            except OperationalError:
                time.sleep(_DATABASE_POLL_S)

    @contextmanager
    def _lease_renewed(self, claimed: Job) -> Iterator[None]:
        over = Event()

        def renew() -> None:
            while not over.wait(self._lease_s / 3):
                # The database may be back before the lease runs out.
                with suppress(OperationalError), self._database.write() as session:
                    if job := jobs.if_lease_owned(session, claimed):
                        jobs.renew(job, self._lease_s)

        renewer = Thread(target=renew, daemon=True)
        renewer.start()
        try:
            yield
        finally:
            over.set()
            renewer.join()


def _put_off(session: Session, claimed: Job, trouble: Trouble) -> None:
    job = jobs.if_lease_owned(session, claimed)
    if not job:  # The trouble outlasted the lease.
        if requeued := session.get(Job, claimed.id):
            jobs.refund_attempt(requeued)
        return
    if job.trouble != trouble:
        audit.record(session, Action.WAIT, job.study, ok=False, address=socket.gethostname(), why=trouble)
    jobs.put_off(session, job, trouble)


def _trouble_of(error: Exception) -> Trouble | None:
    """A job touches only the service's own files and database, so whatever denies it those is trouble of ours."""
    if trouble := trouble_of(error):
        return trouble
    if isinstance(error, OperationalError):
        is_full = any(words in str(error.orig) for words in ("disk is full", "No space left"))
        return Trouble.DISK_FULL if is_full else Trouble.NO_DATABASE
    if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
        return Trouble.DISK_FAILING
    return None
