"""Run one job under a lease."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from sqlalchemy.exc import OperationalError

from pulmonode.plugin import audit
from pulmonode.plugin.analysis.analyzer import Analyzer
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import later
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Job, JobState
from pulmonode.plugin.workflow.results import jobs
from pulmonode.plugin.workflow.results.processing import GAVE_UP, StudyProcessor

_RETRY_S = 5

log = logging.getLogger(__name__)


class Runner:
    def __init__(self, database: Database, settings: Settings, analyzer: Analyzer) -> None:
        self._database = database
        self._settings = settings
        self._processor = StudyProcessor(database, settings, analyzer)

    def run(self, job_id: int) -> None:
        """Do nothing unless the job is queued: brokers repeat messages."""
        try:
            with self._database.write() as session:
                if not (job := jobs.claim(session, job_id, self._settings.lease_s)):
                    return
                audit.record(session, Action.CLAIM, job.study, attempt=job.attempts)
                if job.attempts > jobs.MAX_ATTEMPTS + 1:  # Not even the failure report could be written.
                    audit.record(session, Action.FAIL, job.study, ok=False, reason=GAVE_UP.reason, why=GAVE_UP.detail)
                    jobs.finish(job, JobState.FAILED)
                    return
            with self._leased(job):
                self._processor.process(job)
        except Exception as error:
            log.error("job %d broke off, and will be tried again: %s", job_id, describe(error))

    @contextmanager
    def _leased(self, claimed: Job) -> Iterator[None]:
        """Renew the lease while the work goes on. If the work raises, audit that and cut the lease short."""
        over = Event()

        def extend(seconds: float) -> None:
            with self._database.write() as session:
                if job := jobs.if_lease_owned(session, claimed):
                    job.due_at = later(seconds)

        def renew() -> None:
            while not over.wait(self._settings.lease_s / 3):
                with suppress(OperationalError):  # The database may be back before the lease runs out.
                    extend(self._settings.lease_s)

        renewer = Thread(target=renew, daemon=True)
        renewer.start()
        try:
            yield
        except Exception as error:
            with self._database.write() as session:
                audit.record(session, Action.FAIL, claimed.study, ok=False, why=type(error).__name__, retry=True)
            raise
        finally:
            over.set()
            renewer.join()
            extend(_RETRY_S)
