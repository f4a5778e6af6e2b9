"""Run one job under a lease: read the study from the spool, analyse it, and record the outcome."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from threading import Event, Thread

from sqlalchemy.exc import OperationalError

from dicom_node import files
from dicom_node.reasons import Reason, Refusal, Status
from dicom_node.spool import Spool
from models.timing import Timer
from plugin import audit
from plugin.analysis import Analyzer
from plugin.audit import Action
from plugin.comparison import Prior
from plugin.database import Database
from plugin.logs import describe
from plugin.selection import Selection, select
from plugin.service import jobs, priors, revisions, routing
from plugin.settings import Settings
from plugin.tables import Job, JobState, Revision, Study, now

_RETRY_S = 5
_GAVE_UP = Refusal(Reason.INTERNAL_ERROR, f"the analysis broke off {jobs.MAX_ATTEMPTS} times")

log = logging.getLogger(__name__)


class Runner:
    def __init__(self, database: Database, settings: Settings, analyzer: Analyzer) -> None:
        self._database, self._settings, self._analyzer = database, settings, analyzer
        self._spool = Spool(settings.spool_dir)

    def run(self, job_id: int) -> None:
        """Do nothing unless the job is queued: brokers repeat messages."""
        try:
            with self._database.write() as session:
                if not (job := jobs.claim(session, job_id, self._settings.lease_s)):
                    return
                audit.record(session, Action.CLAIM, job.study, attempt=job.attempts)
                if job.attempts > jobs.MAX_ATTEMPTS + 1:  # Not even the failure report could be written.
                    audit.record(session, Action.FAIL, job.study, ok=False, reason=_GAVE_UP.reason, why=_GAVE_UP.detail)
                    jobs.release(job, JobState.FAILED)
                    return
            with self._leased(job):
                self._work(job)
        except Exception as error:
            log.error("job %d broke off, and will be tried again: %s", job_id, describe(error))

    @contextmanager
    def _leased(self, claimed: Job) -> Iterator[None]:
        """Renew the lease while the work goes on. If the work raises, audit that and cut the lease short."""
        over = Event()

        def extend(seconds: float) -> None:
            with self._database.write() as session:
                if job := jobs.held(session, claimed):
                    job.due_at = jobs.later(seconds)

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

    def _work(self, claimed: Job) -> None:
        start, timer, quiet = time.perf_counter(), Timer(), claimed.quiet_at <= now()
        with self._database.read() as session:
            study = session.get_one(Study, claimed.study_id)
            uids = [series.uid for series in study.series if series.is_ct]
            history, last = revisions.history_of(study), study.revisions[-1] if study.revisions else None
            analysed_uid = last.series.uid if last else None
            prior, as_prior = (
                priors.record_for(session, study, self._settings),
                routing.fetched_as_prior(session, study),
            )
            unlinked = bool(last and last.prior_id and not priors.is_linked(session, last))
            if unlinked:  # The nodules bear another patient's tracking UIDs.
                history = replace(history, centers_lps_mm={})
            replaced_files = revisions.files_to_reject(study, self._settings)
        with timer("read"):
            found = files.find_series(path for uid in uids for path in self._spool.files(study.uid, uid))
        series = found.studies.get(study.uid, [])
        gave_up = claimed.attempts > jobs.MAX_ATTEMPTS
        selection = (
            Selection(series, None, dict.fromkeys(uids, _GAVE_UP))
            if gave_up
            else select(series, timer, self._analyzer.rules, study.patient, self._analyzer.pipeline.device)
        )
        if not (selection.whole or quiet or gave_up):
            self._wait(claimed)
            return

        subject, result, fingerprint = selection.subject, None, ""
        prior_id = None if isinstance(prior, str) or not selection.scan else prior.study_id
        if subject and _may_replace(last, analysed_uid, selection, study):
            fingerprint = selection.fingerprint()
            if not last or unlinked or _outdated(last, selection, fingerprint, prior_id, as_prior):
                result = self._analyzer.result(selection, timer, history, partial(self._open_prior, prior))
                result = revisions.write_files(result, study, replaced_files, self._settings)

        with self._database.write() as session:
            if not (job := jobs.held(session, claimed)):
                return
            for row in (row for row in job.study.series if row.uid in uids):
                if result and subject and row.uid == subject.uid:
                    summary = self._analyzer.summary(
                        result.report, timer.seconds | {"total": time.perf_counter() - start}
                    )
                    revisions.issue(session, row, result, summary, fingerprint, self._settings, prior_id)
                elif refusal := selection.passed_over.get(row.uid):
                    revisions.pass_over(session, row, refusal)
            if found.unreadable:
                why = f"{len(found.unreadable)} files have a header that cannot be parsed"
                audit.record(session, Action.REFUSE, job.study, ok=False, reason=Reason.CORRUPT_PIXELS, why=why)
            if last and not result:
                audit.record(session, Action.UNCHANGED, job.study, revision=last.number)
            failed = gave_up or (result is not None and result.status is Status.FAILED)
            jobs.release(job, JobState.FAILED if failed else JobState.DONE)
            priors.follow_up(session, job.study)
        outcome = f"revision {result.report.revision}, {result.status}" if result else "no new result"
        log.info("study %d: %s, in %.1f s", study.id, outcome, time.perf_counter() - start)

    def _open_prior(self, prior: priors.Record | str) -> Prior | str:
        if isinstance(prior, str):
            return prior
        series = [one for study in files.find_series(prior.images).studies.values() for one in study]
        return self._analyzer.open_prior(series, prior.known, prior.patient)

    def _wait(self, claimed: Job) -> None:
        with self._database.write() as session:
            if job := jobs.held(session, claimed):
                audit.record(session, Action.WAIT, job.study, why="no series shows the lungs whole yet")
                jobs.release(job, JobState.WAITING, job.quiet_at)


def _outdated(last: Revision, selection: Selection, fingerprint: str, prior_id: int | None, as_prior: bool) -> bool:
    """A prior that came late is worth a new revision, but not at the cost of a review. Being fetched as one is not."""
    if as_prior and not last.for_prior:
        return False
    late_prior = prior_id not in (None, last.prior_id) and not last.reviewer
    return last.fingerprint != fingerprint or late_prior or bool(last.status == Status.FAILED and selection.scan)


def _may_replace(last: Revision | None, analysed_uid: str | None, selection: Selection, study: Study) -> bool:
    """A refusal never replaces an analysis. Nor does a worse series, just because the better one was purged."""
    if not last or last.status != Status.ANALYZED:
        return True
    if not selection.scan or not study.purged:
        return bool(selection.scan)
    as_much = selection.whole or (
        selection.scan.series.uid == analysed_uid
        and len(selection.scan.stack.frames) >= last.summary.get("slices", math.inf)
    )
    return bool(as_much and selection.scan.stack.thickness_mm <= last.summary["slice_thickness_mm"])
