"""The work of a claimed job: sort the study's images by patient, decide what is due, make it, and record it."""

import logging
import time
from dataclasses import replace
from datetime import datetime

from sqlalchemy.orm import Session

from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.models.timing import Timer
from pulmonode.plugin import audit
from pulmonode.plugin.analysis.analyzer import Analyzer
from pulmonode.plugin.analysis.series_selection import Selection, select
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import later, now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Job, JobState, Pictures, Revision, Study
from pulmonode.plugin.workflow.results import conflicts, corrections, filing, jobs, pictures, priors, result_files
from pulmonode.plugin.workflow.results.attribution import Attribution, attribute
from pulmonode.plugin.workflow.results.fingerprints import Fingerprints
from pulmonode.plugin.workflow.results.outcome import Outcome, work_out
from pulmonode.plugin.workflow.results.own_images import OwnImages
from pulmonode.plugin.workflow.results.read_ahead import HeadStart, ReadAhead
from pulmonode.plugin.workflow.results.received import Received, name_in_study, read_received
from pulmonode.plugin.workflow.results.reissues import SHARED_UID
from pulmonode.plugin.workflow.results.snapshot import Snapshot, version_of
from pulmonode.plugin.workflow.results.stored import StoredRevision
from pulmonode.plugin.workflow.worklist import studies_under
from pulmonode.schema.reasons import NotAnalyzed, Reason, Status

GAVE_UP = NotAnalyzed(Reason.INTERNAL_ERROR, f"the analysis broke off {jobs.MAX_ATTEMPTS} times")

_LOOK_AGAIN_S = 2

log = logging.getLogger(__name__)


class StudyProcessor:
    """Rows that share a UID share its files. A job that changes whose they are has every row's job run anew."""

    def __init__(self, database: Database, settings: Settings, analyzer: Analyzer, read_ahead: ReadAhead) -> None:
        self._database = database
        self._settings = settings
        self._analyzer = analyzer
        self._read_ahead = read_ahead
        self._spool = Spool(settings.spool_dir)

    def process(self, claimed: Job) -> None:
        timer = Timer()
        started_s = time.perf_counter()
        is_quiet = claimed.quiet_at <= now()
        gave_up = claimed.attempts > jobs.MAX_ATTEMPTS
        with self._database.read() as session:
            study = session.get(Study, claimed.study_id)
            if not study:  # A correction has just joined it to another row.
                return
            snapshot = Snapshot.of(session, study, self._settings)
        if snapshot.is_arriving_elsewhere:
            self._wait(claimed, later(_LOOK_AGAIN_S))
            return

        head_start = self._read_ahead.hand_over(study.uid)
        with timer("read"):
            received = self._read(snapshot, head_start)
            # The pixels may be what broke off the earlier attempts.
            attribution = Attribution(current=received) if gave_up else attribute(received, snapshot.corrupt_uids)
        if attribution.is_unfinished and not is_quiet:
            self._wait(claimed, claimed.quiet_at, "a correction has not come whole yet")
            return
        if not _is_plain(snapshot, received, attribution) and self._file(claimed, snapshot, received, attribution):
            return

        owners = filing.owners_of(attribution.live, snapshot.studies)
        own = OwnImages.of(study.uid, attribution, {order for order, owner in owners.items() if owner is study})
        selection = self._select(snapshot, own, head_start, timer, gave_up)
        head_start.forget_pixels()
        if not (selection.whole or is_quiet or gave_up):
            self._wait(claimed, claimed.quiet_at, "no series shows the lungs whole yet")
            return
        fingerprints = Fingerprints(selection)
        if self._corrects_purged(claimed, snapshot, selection, fingerprints):
            return

        outcome = work_out(snapshot, selection, fingerprints, self._analyzer, timer, self._settings)
        total_s = timer.seconds.get("total", 0) + time.perf_counter() - started_s  # With the head start's.
        outcome = outcome.with_timings(timer.seconds | {"total": total_s})
        if self._record(claimed, snapshot, outcome, own, selection, gave_up):
            log.info("study %d: %s, in %.1f s", study.id, outcome, total_s)
            self._add_pictures(claimed, study.uid, outcome, selection)
        elif outcome.result:
            result_files.discard(outcome.result, study.uid, self._settings)

    def _read(self, snapshot: Snapshot, head_start: HeadStart) -> list[Received]:
        stand_in = snapshot.study.as_header()
        stand_in.StudyInstanceUID = snapshot.study.uid
        received = []
        for series_uid in snapshot.series_uids:
            paths = self._spool.files(snapshot.study.uid, series_uid)
            if snapshot.set_aside:
                paths = [
                    path for path in paths if (name_in_study(path), path.stat().st_mtime_ns) not in snapshot.set_aside
                ]
            received += read_received(paths, series_uid, stand_in, head_start.files)
        return received

    def _select(
        self, snapshot: Snapshot, own: OwnImages, head_start: HeadStart, timer: Timer, gave_up: bool
    ) -> Selection:
        if gave_up:
            return Selection(own.series, None, {series.uid: GAVE_UP for series in own.series})

        def choose(study: list[Series]) -> Selection:
            ready = head_start.selection_of(study, timer)
            return ready or select(study, timer=timer, rules=self._analyzer.rules, pipeline=self._analyzer.pipeline)

        selection = own.select(choose)
        if selection.scan and snapshot.shares_uid:
            selection.scan = replace(selection.scan, source_warnings=[*selection.scan.source_warnings, SHARED_UID])
        return selection

    def _file(self, claimed: Job, snapshot: Snapshot, received: list[Received], attribution: Attribution) -> bool:
        """Returns whether this run is over."""
        study_uid = snapshot.study.uid
        with self._database.write() as session:
            job = _current_job(session, claimed, snapshot, needs_all_files=True)
            if not job:
                return True
            changed = filing.file_images(session, study_uid, received, attribution)
            if changed:
                _start_over(session, claimed, study_uid)
            return changed

    def _corrects_purged(
        self, claimed: Job, snapshot: Snapshot, selection: Selection, fingerprints: Fingerprints
    ) -> bool:
        """Apply a correction whose first images are gone, and return whether this run is over."""
        for study_id, purged in snapshot.purged_results.items():
            if selection.scan and fingerprints.match(purged):
                with self._database.write() as session:
                    job = _current_job(session, claimed, snapshot, needs_all_files=True)
                    if job:
                        source = session.get_one(Study, study_id)
                        keeps_images = source.images_at is not None
                        corrections.correct(session, source, job.study, selection.header, keeps_images)
                        _start_over(session, claimed, snapshot.study.uid)
                return True
        return False

    def _wait(self, claimed: Job, until: datetime, why: str | None = None) -> None:
        with self._database.write() as session:
            job = jobs.if_lease_owned(session, claimed)
            if job:
                if why:
                    audit.record(session, Action.WAIT, job.study, why=why)
                jobs.finish(job, JobState.WAITING, until)

    def _record(
        self, claimed: Job, snapshot: Snapshot, outcome: Outcome, own: OwnImages, selection: Selection, gave_up: bool
    ) -> bool:
        """Returns False if the outcome has been overtaken. The job goes on if pictures are due."""
        with self._database.write() as session:
            job = _current_job(session, claimed, snapshot)
            if not job:
                return False
            study = job.study
            for series_uid, count in own.unused.items():
                why = f"{count} images came again under the same UIDs with other pixels, and were left out"
                audit.record(session, Action.REFUSE, study, ok=False, series_uid=series_uid, why=why)
            outcome.record(session, study, own.verdicts | selection.excluded_series, snapshot, self._settings)
            failed = gave_up or (outcome.result is not None and outcome.result.status is Status.FAILED)
            undrawn = _undrawn(study)
            if undrawn and gave_up:  # The drawing may be what broke off the earlier attempts.
                pictures.record(session, undrawn, None, self._settings)
            if not _undrawn(study):
                jobs.finish(job, JobState.FAILED if failed else JobState.DONE)
            conflicts.take_stock(session, study.uid)
            priors.follow_up(session, study)
            result_files.sweep(session, study.uid, self._settings)
        return True

    def _add_pictures(self, claimed: Job, study_uid: str, outcome: Outcome, selection: Selection) -> None:
        with self._database.read() as session:
            job = jobs.if_lease_owned(session, claimed)
            revision = _undrawn(job.study) if job else None
            if not revision:
                return
            stored = StoredRevision.of(revision, self._settings)
        subject: pictures.Subject | None
        if outcome.result:
            report = outcome.result.report
            subject = pictures.Subject(report, selection.scan.source if selection.scan and report.stack else None)
        else:
            subject = pictures.reopen(stored, revision.number)
        drawn = pictures.draw(subject, self._analyzer.outputs, study_uid, self._settings) if subject else None
        with self._database.write() as session:
            job = jobs.if_lease_owned(session, claimed)
            if not job:
                return
            undrawn = _undrawn(job.study)
            if undrawn and undrawn.id == revision.id:
                pictures.record(session, undrawn, drawn, self._settings)
            jobs.finish(job, JobState.FAILED if revision.status == Status.FAILED else JobState.DONE)


def _undrawn(study: Study) -> Revision | None:
    return study.latest if study.latest and study.latest.pictures == Pictures.DUE else None


def _is_plain(snapshot: Snapshot, received: list[Received], attribution: Attribution) -> bool:
    """One row, whose identity every file bears, as in nearly every study."""
    study = snapshot.study
    is_alone = len(snapshot.studies) == 1 and study.conflict is None
    return is_alone and not attribution.replaced and all(file.order == study.order for file in received)


def _current_job(session: Session, claimed: Job, snapshot: Snapshot, needs_all_files: bool = False) -> Job | None:
    """The job, if the lease is still ours and the snapshot still holds. If it does not, the job runs again."""
    job = jobs.if_lease_owned(session, claimed)
    if not job:
        return None
    study_uid = snapshot.study.uid
    if version_of(session, study_uid) != snapshot.version:
        jobs.finish(job, JobState.WAITING, now())
        return None
    if needs_all_files and _have_images_come(session, snapshot):
        jobs.finish(job, JobState.WAITING, later(_LOOK_AGAIN_S))
        return None
    return job


def _have_images_come(session: Session, snapshot: Snapshot) -> bool:
    studies = studies_under(session, snapshot.study.uid)
    is_receiving = any(series.receiving for study in studies for series in study.series)
    arrivals = [study.images_at for study in studies]
    return is_receiving or arrivals != [study.images_at for study in snapshot.studies]


def _start_over(session: Session, claimed: Job, study_uid: str) -> None:
    for study in studies_under(session, study_uid):
        jobs.reopen(session, study, claimed.quiet_at)
    job = jobs.if_lease_owned(session, claimed)
    if job:
        jobs.finish(job, JobState.WAITING, now())
