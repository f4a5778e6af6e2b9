"""Take in what the receiver hands over: spool it, and open a job when a series has stopped arriving."""

import logging
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import identity, scanner_of
from pulmonode.dicom_node.net.storage_scp import Arrival, Caller
from pulmonode.dicom_node.series.files import text
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import later, now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import JobState, RetrievalOrigin, SeriesRow, Study
from pulmonode.plugin.workflow.inbound.prefetch import may_show_lungs
from pulmonode.plugin.workflow.results import holds, jobs
from pulmonode.schema.reasons import Reason, Status

_REPEAT_S = 60  # A caller that is turned away for the same reason is audited once in this time.
_IDENTITY = {
    "patient_id": "PatientID",
    "patient_name": "PatientName",
    "accession_number": "AccessionNumber",
    "study_date": "StudyDate",
    "study_time": "StudyTime",
    "dicom_study_id": "StudyID",
    "issuer": "IssuerOfPatientID",
    "birth_date": "PatientBirthDate",
}
_CORRECTABLE = ("patient_id", "patient_name", "accession_number")

log = logging.getLogger(__name__)


@dataclass
class _Transfer:
    """A series that is arriving, over however many associations."""

    series_id: int
    active_at: float
    associations: set[int] = field(default_factory=set)
    writing: int = 0
    instances: int = 0
    aborted: bool = False


class Intake:
    """The series is marked as arriving in SQL before its first file is written, so a crash loses no job."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._spool = Spool(settings.spool_dir)
        self._transfers: dict[tuple[str, str], _Transfer] = {}
        self._turned_away_at: dict[tuple[Caller, str], float] = {}
        self._lock = Lock()

    def recover(self) -> None:
        """Close the transfers that a stop or a crash cut off."""
        with self._database.write() as session:
            for series in session.scalars(select(SeriesRow).where(SeriesRow.receiving)).all():
                self._close(session, series, None, "interrupted", 0)

    def store(self, arrival: Arrival) -> bool:
        try:
            if shutil.disk_usage(self._settings.data_dir).free < self._settings.min_free_gb * 1e9:
                log.error("refusing images: less than min_free_gb is free on the disk")
                return False
            self._store(arrival)
        except Exception as error:
            log.error("an object could not be stored: %s", describe(error))
            return False
        return True

    def ended(self, association: int, released: bool) -> None:
        with self._lock:
            for transfer in self._transfers.values():
                if association in transfer.associations:
                    transfer.associations.remove(association)
                    transfer.active_at, transfer.aborted = time.monotonic(), transfer.aborted or not released

    def turned_away(self, caller: Caller, why: str) -> None:
        with self._lock:
            moment = time.monotonic()
            self._turned_away_at = {key: at for key, at in self._turned_away_at.items() if moment - at < _REPEAT_S}
            if (caller, why) in self._turned_away_at:
                return
            self._turned_away_at[caller, why] = moment
        log.warning("turned away %r at %s: %s", caller.ae_title, caller.address, why)
        # A database that is down may be the very reason, and the caller must still get its answer.
        with suppress(OperationalError), self._database.write() as session:
            audit.record(session, Action.REJECT, ok=False, actor=caller.ae_title, address=caller.address, why=why)

    def close_idle(self) -> None:
        """Close transfers soon after their last association, or after the quiet period if one stays open."""
        with self._lock:
            for key, transfer in list(self._transfers.items()):
                idle_s = time.monotonic() - transfer.active_at
                patience_s = self._settings.quiet_s if transfer.associations else self._settings.settle_s
                if transfer.writing or idle_s < patience_s:
                    continue
                ending = "aborted" if transfer.aborted else "paused" if transfer.associations else "released"
                with self._database.write() as session:
                    series = session.get_one(SeriesRow, transfer.series_id)
                    self._close(session, series, transfer.instances, ending, idle_s)
                del self._transfers[key]

    def _store(self, arrival: Arrival) -> None:
        key = arrival.study_uid, arrival.series_uid
        with self._lock:
            if key not in self._transfers:
                self._transfers[key] = _Transfer(self._open(arrival), time.monotonic())
            transfer = self._transfers[key]
            transfer.associations.add(arrival.association)
            transfer.writing += 1
        stored = False
        try:
            self._spool.put(*key, arrival.sop_uid, arrival.data)
            stored = True
        finally:
            with self._lock:
                transfer.writing -= 1
                transfer.instances += stored
                transfer.active_at = time.monotonic()

    def _open(self, arrival: Arrival) -> int:
        clean = identity(arrival.header)
        fields = {column: text(clean, keyword) for column, keyword in _IDENTITY.items()}
        caller = arrival.caller
        with self._database.write() as session:
            study = session.scalar(select(Study).where(Study.uid == arrival.study_uid))
            study = study or Study(uid=arrival.study_uid, **fields)
            session.add(study)
            series = next((series for series in study.series if series.uid == arrival.series_uid), None)
            if series is None:
                series = SeriesRow(uid=arrival.series_uid, is_ct=False, receiving=True)
                study.series.append(series)
            series.sender, series.sender_address = caller.ae_title, caller.address
            changed = {name: getattr(study, name) for name in _CORRECTABLE if getattr(study, name) != fields[name]}
            correct = changed and arrival.is_ct and any(other.is_ct for other in study.series)
            if arrival.is_ct:
                self._prepare_comparison(
                    session, study, arrival, bool(correct) or not any(other.is_ct for other in study.series)
                )
            series.is_ct, series.receiving = series.is_ct or arrival.is_ct, True
            series.scanner = scanner_of(arrival.header) or caller.ae_title
            if arrival.is_ct:
                for column, value in fields.items():
                    setattr(study, column, value)
            if correct:
                audit.record(session, Action.CORRECT, study, actor=caller.ae_title, address=caller.address, was=changed)
            session.flush()
            return series.id

    def _prepare_comparison(self, session: Session, study: Study, arrival: Arrival, new_patient: bool) -> None:
        """The PACS is asked for a prior while the slices still arrive. A back-fill or a prior fetches none."""
        settings, retrieval = self._settings, holds.retrieval_of(session, study.uid)
        from_pacs = settings.pacs and settings.pacs.address.ae_title == arrival.caller.ae_title
        if (
            retrieval
            and retrieval.origin == RetrievalOrigin.PRIOR
            and (retrieval.state == JobState.DONE or not from_pacs)
        ):
            holds.adopt(
                session, retrieval, RetrievalOrigin.POLL, hold=False
            )  # Nobody asked for this, so it is a live study.
        wanted = new_patient and settings.pacs and settings.priors.enabled and settings.priors.fetch
        live = not retrieval or retrieval.origin in (RetrievalOrigin.POLL, RetrievalOrigin.REQUEST)
        if (
            wanted
            and live
            and text(arrival.header, "PatientID")
            and may_show_lungs(text(arrival.header, "StudyDescription"), settings)
        ):
            study.prior_until, study.prior_note = later(settings.priors.wait_s), None

    def _close(self, session: Session, series: SeriesRow, sent: int | None, ending: str, idle_s: float) -> None:
        series.receiving, series.study.images_at = False, now()
        series.received_at = later(-idle_s)
        held = len(self._spool.files(series.study.uid, series.uid))
        audit.record(
            session,
            Action.RECEIVE,
            series.study,
            actor=series.sender,
            address=series.sender_address,
            series_uid=series.uid,
            instances=sent,
            instances_held=held,
            ending=ending,
        )
        log.info("study %d: series %d holds %d instances (%s)", series.study_id, series.id, held, ending)
        if series.is_ct:
            jobs.reopen(session, series.study, later(self._settings.quiet_s - idle_s))
        elif series.status is None:
            series.status, series.reason = Status.SKIPPED, Reason.NOT_CT
            audit.record(session, Action.SKIP, series.study, series_uid=series.uid, reason=Reason.NOT_CT)
