"""Fetch studies from the PACS: on request, by polling, and as a back-fill that yields to live scans."""

import logging
import re
import time
from datetime import date, timedelta
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.net import qr_scu
from pulmonode.dicom_node.net.association import PeerError, UnreachableError
from pulmonode.dicom_node.net.qr_scu import FoundStudy
from pulmonode.dicom_node.net.storage_scp import Sink
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import Pacs, Settings
from pulmonode.plugin.db.clock import back_off
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import JobState, Retrieval, RetrievalOrigin, Study, now
from pulmonode.plugin.workflow.results import holds, jobs

MAX_ATTEMPTS = 5

log = logging.getLogger(__name__)


def by_day(first: date, last: date) -> list[dict[str, str]]:
    """One query a day, as archives cut long answers short without saying so."""
    return [{"StudyDate": f"{first + timedelta(days):%Y%m%d}"} for days in range((last - first).days + 1)]


def request(session: Session, study: FoundStudy, origin: RetrievalOrigin, hold: bool, **who: Any) -> Retrieval | None:
    """Queue what a person asked for. A back-fill passes over what was pushed to us, or was fetched whole."""
    ours = session.scalar(select(Study).where(Study.uid == study.uid))
    earlier = holds.retrieval_of(session, study.uid)
    if earlier and earlier.origin == RetrievalOrigin.PRIOR:
        return enqueue(session, study, origin, hold, **who)
    if ours and not hold:
        holds.release(session, ours, **who)
    if origin is not RetrievalOrigin.BACKFILL or not ours or (earlier and earlier.state != JobState.DONE):
        return enqueue(session, study, origin, hold, **who)
    if earlier and not hold:
        earlier.hold = False
    return None


def enqueue(session: Session, study: FoundStudy, origin: RetrievalOrigin, hold: bool, **who: Any) -> Retrieval:
    retrieval = holds.retrieval_of(session, study.uid)
    if retrieval is None:
        session.add(retrieval := Retrieval(study_uid=study.uid, origin=origin, hold=hold))
    elif (
        origin is not RetrievalOrigin.POLL or retrieval.origin == RetrievalOrigin.PRIOR
    ):  # What a person decided outlasts a poll.
        holds.adopt(session, retrieval, origin, hold)
    retrieval.listed, retrieval.attempts, retrieval.error = study.instances, 0, None
    if retrieval.state != JobState.RUNNING:
        retrieval.state, retrieval.due_at = JobState.WAITING, now()
    audit.record(session, Action.REQUEST, study, origin=origin, hold=hold, ok=True, **who)
    return retrieval


class Fetcher:
    def __init__(self, database: Database, settings: Settings, pacs: Pacs, sink: Sink) -> None:
        self._database, self._pacs, self._sink = database, pacs, sink
        self._link, self._spool = settings.link(pacs), Spool(settings.spool_dir)
        self._poll_at, self._poll_error = 0.0, ""

    def poll(self) -> None:
        """Queue recent CT studies that are new, or whose count of instances has changed."""
        if not self._pacs.poll_s or time.monotonic() < self._poll_at:
            return
        self._poll_at = time.monotonic() + self._pacs.poll_s
        days = by_day(date.today() - timedelta(self._pacs.poll_days), date.today())
        try:
            found = [study for day in qr_scu.find_studies(self._link, days) for study in day]
        except PeerError as error:
            if str(error) != self._poll_error:
                log.warning("polling the PACS failed: %s", error)
                with self._database.write() as session:
                    audit.record(session, Action.QUERY, ok=False, address=str(self._pacs.address), why=str(error))
            self._poll_error = str(error)
            return
        self._poll_error = ""
        with self._database.write() as session:
            known = select(Retrieval.study_uid, Retrieval.listed).where(Retrieval.study_uid.in_({s.uid for s in found}))
            listed = {
                row.study_uid: row.listed
                for row in session.execute(known.where(Retrieval.origin != RetrievalOrigin.PRIOR))
            }
            for study in found:
                wanted = re.search(self._pacs.poll_description, study.description, re.IGNORECASE)
                if wanted and listed.get(study.uid) != study.instances:
                    enqueue(session, study, RetrievalOrigin.POLL, hold=False)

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
        with self._database.write() as session:
            session.get_one(Retrieval, next_up.id).state = JobState.RUNNING
        counts, error, reached = (0, 0), None, True
        try:
            counts, error = self._fetch(next_up.study_uid)
        except PeerError as problem:
            error, reached = str(problem), not isinstance(problem, UnreachableError)
        except Exception as problem:  # It counts as an attempt, or it would stay first in line for ever.
            error = describe(problem)
        with self._database.write() as session:
            self._note(session, session.get_one(Retrieval, next_up.id), counts, error, reached)

    def _fetch(self, study_uid: str) -> tuple[tuple[int, int], str | None]:
        """How many instances are here and how many are listed, and why they differ."""
        listed = qr_scu.list_ct_instances(self._link, study_uid)
        held, complaint = 0, None
        for series_uid, sop_uids in listed.items():
            if self._spool.holds(study_uid, series_uid, sop_uids) < len(sop_uids):
                complaint = (
                    qr_scu.retrieve(self._link, self._pacs.method, study_uid, series_uid, self._sink) or complaint
                )
            held += self._spool.holds(study_uid, series_uid, sop_uids)
        total = sum(map(len, listed.values()))
        if not total:
            return (0, 0), "the PACS lists no CT image for the study"
        shortfall = f"{held} of {total} instances arrived" + (f": {complaint}" if complaint else "")
        return (held, total), shortfall if held < total else None

    def _note(
        self, session: Session, retrieval: Retrieval, counts: tuple[int, int], error: str | None, reached: bool
    ) -> None:
        retrieval.attempts += reached  # A PACS that is away is waited for without end.
        if not error:
            retrieval.state, retrieval.due_at = JobState.DONE, None
        elif retrieval.attempts >= MAX_ATTEMPTS:
            retrieval.state, retrieval.due_at = JobState.FAILED, None
        else:
            retrieval.state, retrieval.due_at = (
                JobState.WAITING,
                back_off(retrieval.attempts if reached else MAX_ATTEMPTS),
            )
        if not error or error != retrieval.error or retrieval.state == JobState.FAILED:
            study = session.scalar(select(Study).where(Study.uid == retrieval.study_uid))
            about = study or Study(uid=retrieval.study_uid, patient_id=None, accession_number=None)
            facts: dict[str, Any] = {
                "instances_held": counts[0],
                "instances_listed": counts[1],
                "state": retrieval.state,
                "why": error,
            }
            audit.record(session, Action.RETRIEVE, about, ok=not error, address=str(self._pacs.address), **facts)
            log.log(logging.WARNING if error else logging.INFO, "retrieval %d: %s", retrieval.id, error or "done")
        retrieval.error = error
