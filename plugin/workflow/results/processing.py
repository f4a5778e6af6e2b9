"""The work of a claimed job: read the study from the spool, analyse it, and record the outcome."""

import logging
import math
import time
from dataclasses import replace
from functools import partial

from pulmonode.dicom_node.series import files
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.models.timing import Timer
from pulmonode.plugin import audit
from pulmonode.plugin.analysis.analyzer import Analyzer
from pulmonode.plugin.analysis.comparison import Prior
from pulmonode.plugin.analysis.series_selection import Selection, select
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Hold, Job, JobState, Revision, Study, now
from pulmonode.plugin.workflow.results import holds, jobs, priors, revisions
from pulmonode.schema.reasons import NotAnalyzed, Reason, Status

GAVE_UP = NotAnalyzed(Reason.INTERNAL_ERROR, f"the analysis broke off {jobs.MAX_ATTEMPTS} times")

log = logging.getLogger(__name__)


class StudyProcessor:
    def __init__(self, database: Database, settings: Settings, analyzer: Analyzer) -> None:
        self._database = database
        self._settings = settings
        self._analyzer = analyzer
        self._spool = Spool(settings.spool_dir)

    def process(self, claimed: Job) -> None:
        start, timer, quiet = time.perf_counter(), Timer(), claimed.quiet_at <= now()
        with self._database.read() as session:
            study = session.get_one(Study, claimed.study_id)
            uids = [series.uid for series in study.series if series.is_ct]
            history, last = revisions.history_of(study), study.revisions[-1] if study.revisions else None
            analysed_uid = last.series.uid if last else None
            prior, as_prior = (
                priors.record_for(session, study, self._settings),
                holds.fetched_as_prior(session, study),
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
            Selection(series, None, dict.fromkeys(uids, GAVE_UP))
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
            if not (job := jobs.if_lease_owned(session, claimed)):
                return
            for row in (row for row in job.study.series if row.uid in uids):
                if result and subject and row.uid == subject.uid:
                    result = result.with_timings(timer.seconds | {"total": time.perf_counter() - start})
                    revisions.issue(session, row, result, fingerprint, self._settings, prior_id)
                elif refusal := selection.excluded_series.get(row.uid):
                    revisions.pass_over(session, row, refusal)
            if found.unreadable:
                why = f"{len(found.unreadable)} files have a header that cannot be parsed"
                audit.record(session, Action.REFUSE, job.study, ok=False, reason=Reason.CORRUPT_PIXELS, why=why)
            if last and not result:
                audit.record(session, Action.UNCHANGED, job.study, revision=last.number)
            failed = gave_up or (result is not None and result.status is Status.FAILED)
            jobs.finish(job, JobState.FAILED if failed else JobState.DONE)
            priors.follow_up(session, job.study)
        outcome = f"revision {result.report.revision}, {result.status}" if result else "no new result"
        log.info("study %d: %s, in %.1f s", study.id, outcome, time.perf_counter() - start)

    def _open_prior(self, prior: priors.PriorRef | str) -> Prior | str:
        if isinstance(prior, str):
            return prior
        series = [one for study in files.find_series(prior.images).studies.values() for one in study]
        return self._analyzer.open_prior(series, prior.known, prior.patient)

    def _wait(self, claimed: Job) -> None:
        with self._database.write() as session:
            if job := jobs.if_lease_owned(session, claimed):
                audit.record(session, Action.WAIT, job.study, why="no series shows the lungs whole yet")
                jobs.finish(job, JobState.WAITING, job.quiet_at)


def _outdated(last: Revision, selection: Selection, fingerprint: str, prior_id: int | None, as_prior: bool) -> bool:
    """A prior that came late is worth a new revision, but not at the cost of a review. Being fetched as one is not."""
    if as_prior and last.hold != Hold.FOR_PRIOR:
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
        and len(selection.scan.stack.frames) >= (last.findings.slices or math.inf)
    )
    return bool(as_much and selection.scan.stack.thickness_mm <= (last.findings.slice_thickness_mm or 0))
