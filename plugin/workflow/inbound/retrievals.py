"""Fetch studies from the PACS: on request, after a poll, and as a back-fill that yields to live scans."""

import logging
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.net.archive import FoundStudy, ListedSeries, list_ct_instances
from pulmonode.dicom_node.net.association import PeerError, UnreachableError
from pulmonode.dicom_node.net.storage_scp import Sink
from pulmonode.dicom_node.series.spool import Spool, instance_of
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import Pacs, Settings
from pulmonode.plugin.db.clock import back_off, now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import JobState, Retrieval, RetrievalOrigin
from pulmonode.plugin.workflow.outbound.peers import archive_of, policy_of
from pulmonode.plugin.workflow.results import holds, jobs
from pulmonode.plugin.workflow.worklist import find_known
from pulmonode.schema.trouble import trouble_of

MAX_ATTEMPTS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Attempt:
    """How many instances are here and how many are listed, and why they differ."""

    held: int = 0
    listed: int = 0
    error: str | None = None
    reached: bool = True


def request(session: Session, study: FoundStudy, origin: RetrievalOrigin, hold: bool, **who: Any) -> Retrieval | None:
    """Queue what a person asked for. A back-fill passes over what was pushed to us, or was fetched whole."""
    known = find_known(session, study.uid, study.patient_id)
    earlier = holds.retrieval_of(session, study.uid)
    if earlier and earlier.origin == RetrievalOrigin.PRIOR:
        return enqueue(session, study, origin, hold, **who)
    if known and not hold:
        holds.release(session, known, **who)
    if origin is not RetrievalOrigin.BACKFILL or not known or (earlier and earlier.state != JobState.DONE):
        return enqueue(session, study, origin, hold, **who)
    if earlier and not hold:
        earlier.hold = False
    return None


def enqueue(session: Session, study: FoundStudy, origin: RetrievalOrigin, hold: bool, **who: Any) -> Retrieval:
    retrieval = holds.retrieval_of(session, study.uid)
    if retrieval is None:
        session.add(retrieval := Retrieval(study_uid=study.uid, origin=origin, hold=hold))
    elif origin is not RetrievalOrigin.POLL or retrieval.origin == RetrievalOrigin.PRIOR:
        # What a person decided outlasts a poll.
        holds.adopt(session, retrieval, origin, hold)
    retrieval.listed = study.instances
    retrieval.patient_id = study.patient_id
    retrieval.patient_name = study.patient_name
    retrieval.accession_number = study.accession_number
    retrieval.study_date = study.date
    _start_afresh(retrieval)
    audit.record(session, Action.REQUEST, study, origin=origin, hold=hold, ok=True, **who)
    return retrieval


def retry(session: Session, study_uid: str, **who: Any) -> bool:
    """Try a fetch that went wrong again now, for the reason it had. False if there is none, as after a second click."""
    retrieval = holds.retrieval_of(session, study_uid)
    if not retrieval or retrieval.state == JobState.DONE or not retrieval.error:
        return False
    _start_afresh(retrieval)
    audit.record(session, Action.RETRY, retrieval, what="fetch", **who)
    return True


def dismiss(session: Session, study_uid: str, **who: Any) -> bool:
    """Take a fetch that has failed off the lists. False if there is none."""
    retrieval = holds.retrieval_of(session, study_uid)
    if not retrieval or retrieval.state != JobState.FAILED:
        return False
    audit.record(session, Action.DISMISS, retrieval, why=retrieval.error, **who)
    retrieval.state = JobState.DONE
    _forget_patient(retrieval)
    return True


def _start_afresh(retrieval: Retrieval) -> None:
    retrieval.attempts = 0
    retrieval.error = None
    if retrieval.state != JobState.RUNNING:
        retrieval.state = JobState.WAITING
        retrieval.due_at = now()


def _forget_patient(retrieval: Retrieval) -> None:
    """From here on, the study's own row says whose it is, and follows corrections."""
    retrieval.patient_id = ""
    retrieval.patient_name = ""
    retrieval.accession_number = ""
    retrieval.study_date = ""


class Fetcher:
    def __init__(self, database: Database, settings: Settings, pacs: Pacs, sink: Sink) -> None:
        self._database = database
        self._pacs = pacs
        self._sink = sink
        self._archive = archive_of(settings, pacs)
        self._spool = Spool(settings.spool_dir)
        self._staging = policy_of(settings).staging

    def fetch_next(self) -> None:
        """A retrieval stays due while it runs, so one that a stop cut off is simply taken again."""
        due = select(Retrieval).where(Retrieval.due_at <= now())
        with self._database.read() as session:
            order = Retrieval.state != JobState.RUNNING, Retrieval.origin == RetrievalOrigin.BACKFILL, Retrieval.due_at
            if not (next_up := session.scalar(due.order_by(*order).limit(1))):
                return
            yields = next_up.origin == RetrievalOrigin.BACKFILL and next_up.state != JobState.RUNNING
            if yields and jobs.backlog(session) >= self._pacs.backfill_jobs:
                return
        if not self._staging.has_room():  # The images would be refused, and that would use up the attempts.
            return
        with self._database.write() as session:
            session.get_one(Retrieval, next_up.id).state = JobState.RUNNING
        try:
            attempt = self._fetch(next_up.study_uid)
        except PeerError as error:
            attempt = _Attempt(error=str(error), reached=not isinstance(error, UnreachableError))
        except Exception as error:  # It counts as an attempt, or it would stay first in line for ever.
            attempt = _Attempt(error=describe(error), reached=not trouble_of(error))
        with self._database.write() as session:
            retrieval = session.get_one(Retrieval, next_up.id)
            self._note(session, retrieval, attempt)
            if retrieval.listed != next_up.listed:  # A poll saw the study grow meanwhile.
                retrieval.state = JobState.WAITING
                retrieval.due_at = now()
            elif retrieval.state == JobState.DONE:
                _forget_patient(retrieval)

    def _fetch(self, study_uid: str) -> _Attempt:
        study = list_ct_instances(self._archive, study_uid)
        if not study.series and study.complete:
            return _Attempt(error="the PACS lists no CT image for the study")
        # Series that the PACS left off its list can be had only with the whole study.
        complaint = None if study.complete else self._retrieve(study_uid, None)
        in_doubt = bool(complaint)
        held = listed = 0
        for series in study.series:
            if series.size is None or self._held(study_uid, series) < series.size:
                series_complaint = self._retrieve(study_uid, series.uid)
                complaint = series_complaint or complaint
                in_doubt = in_doubt or (series.size is None and bool(series_complaint))
            held += self._held(study_uid, series)
            listed += series.size or len(series.sop_uids)
        if held >= listed and not in_doubt:
            return _Attempt(held, listed)
        shortfall = f"{held} of {listed}{' or more' if in_doubt else ''} instances arrived"
        return _Attempt(held, listed, f"{shortfall}: {complaint}" if complaint else shortfall)

    def _retrieve(self, study_uid: str, series_uid: str | None) -> str | None:
        return self._archive.retrieve(study_uid, series_uid, self._sink, self._staging)

    def _held(self, study_uid: str, series: ListedSeries) -> int:
        """Of a list that was cut short, the rest can only be counted."""
        held = self._spool.holds(study_uid, series.uid, series.sop_uids)
        if series.size and held == len(series.sop_uids) < series.size:
            instances = set(map(instance_of, self._spool.files(study_uid, series.uid)))
            return min(len(instances), series.size)
        return held

    def _note(self, session: Session, retrieval: Retrieval, attempt: _Attempt) -> None:
        error = attempt.error
        counts = attempt.reached and self._staging.has_room()  # An outage, here or there, is waited out without end.
        if counts:
            retrieval.attempts += 1
        if error and retrieval.attempts < MAX_ATTEMPTS:
            retrieval.state = JobState.WAITING
            retrieval.due_at = back_off(retrieval.attempts if counts else MAX_ATTEMPTS)
        else:
            retrieval.state = JobState.FAILED if error else JobState.DONE
            retrieval.due_at = None
        if not error or error != retrieval.error or retrieval.state == JobState.FAILED:
            audit.record(
                session,
                Action.RETRIEVE,
                find_known(session, retrieval.study_uid, retrieval.patient_id) or retrieval,
                ok=not error,
                address=str(self._pacs.address),
                instances_held=attempt.held,
                instances_listed=attempt.listed,
                state=retrieval.state,
                why=error,
            )
            log.log(logging.WARNING if error else logging.INFO, "retrieval %d: %s", retrieval.id, error or "done")
        retrieval.error = error
