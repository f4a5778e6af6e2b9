"""Take in what the receiver hands over: spool it, and open a job when a series has stopped arriving."""

import logging
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from pulmonode.dicom_node.identity import ORDER_TAGS
from pulmonode.dicom_node.net.storage_scp import Arrival, Caller
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import later
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import SeriesRow
from pulmonode.plugin.workflow.inbound import registration
from pulmonode.plugin.workflow.inbound.registration import Ending

_REPEAT_S = 60  # A caller that is turned away for the same reason is audited once in this time.
_HEAD_START_S = 3

_Label = tuple[str, ...]
"""An image's identity as it is written. It is compared for every image, and parsed only when it changes."""

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Transfer:
    """One patient's series that is arriving, over however many associations."""

    series_id: int
    study_uid: str
    via: str | None
    stamp_ns: int = 0
    active_at: float = 0
    associations: set[int] = field(default_factory=set)
    writing: int = 0
    instances: int = 0
    aborted: bool = False
    is_release_noted: bool = False

    @property
    def ending(self) -> Ending:
        if self.aborted:
            return Ending.ABORTED
        return Ending.PAUSED if self.associations else Ending.RELEASED


class Intake:
    """The series is marked as arriving in SQL before its first file is written, so a crash loses no job."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._spool = Spool(settings.spool_dir)
        self._transfers: dict[tuple[str, str, bool, _Label], _Transfer] = {}
        self._last_seen: dict[str, tuple[_Label, int]] = {}
        """By study UID: the label of its last image, and the last stamp that was given out."""
        self._turned_away_at: dict[tuple[Caller, str], float] = {}
        self._lock = Lock()

    def recover(self) -> None:
        """Close the transfers that a stop or a crash cut off."""
        with self._database.write() as session:
            for series in session.scalars(select(SeriesRow).where(SeriesRow.receiving)).all():
                registration.close(session, series, self._settings, Ending.INTERRUPTED)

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
                    transfer.active_at = time.monotonic()
                    transfer.aborted |= not released

    def turned_away(self, caller: Caller, why: str) -> None:
        with self._lock:
            moment = time.monotonic()
            self._turned_away_at = {
                key: noted_at for key, noted_at in self._turned_away_at.items() if moment - noted_at < _REPEAT_S
            }
            if (caller, why) in self._turned_away_at:
                return
            self._turned_away_at[caller, why] = moment
        log.warning("turned away %r at %s: %s", caller.ae_title, caller.address, why)
        # A database that is down may be the very reason, and the caller must still get its answer.
        with suppress(OperationalError), self._database.write() as session:
            audit.record(
                session, Action.REJECT, ok=False, actor=caller.ae_title, address=caller.address, via=caller.via, why=why
            )

    def close_idle(self) -> None:
        """Close transfers soon after their last association, or after the quiet period if one stays open."""
        with self._lock:
            for transfer in list(dict.fromkeys(self._transfers.values())):
                idle_s = time.monotonic() - transfer.active_at
                patience_s = self._settings.quiet_s if transfer.associations else self._settings.settle_s
                if not transfer.writing and idle_s >= patience_s:
                    self._close(transfer, idle_s)
                elif transfer.ending is Ending.RELEASED and idle_s >= patience_s - _HEAD_START_S:
                    self._note_release(transfer, idle_s)

    def _store(self, arrival: Arrival) -> None:
        label = _label_of(arrival.header)
        with self._lock:
            transfer = self._transfer_for(arrival, label)
            transfer.associations.add(arrival.association)
            transfer.writing += 1
            stamp_ns = transfer.stamp_ns
        stored = False
        try:
            self._spool.put(arrival.study_uid, arrival.series_uid, arrival.sop_uid, arrival.data, stamp_ns)
            stored = True
        finally:
            with self._lock:
                transfer.writing -= 1
                transfer.active_at = time.monotonic()
                if stored:
                    transfer.instances += 1

    def _transfer_for(self, arrival: Arrival, label: _Label) -> _Transfer:
        """A transfer gets a stamp when it opens, and a later one whenever the study's images change their identity."""
        key = arrival.study_uid, arrival.series_uid, arrival.is_ct, label
        if key not in self._transfers:
            self._transfers[key] = self._open(arrival)
        transfer = self._transfers[key]
        last_label, last_ns = self._last_seen.get(arrival.study_uid, (None, None))
        if label != last_label or not transfer.stamp_ns:
            transfer.stamp_ns = self._spool.next_stamp(arrival.study_uid, last_ns)
            self._last_seen[arrival.study_uid] = label, transfer.stamp_ns
        return transfer

    def _open(self, arrival: Arrival) -> _Transfer:
        """Two spellings of one patient's name share a row, and so a transfer."""
        with self._database.write() as session:
            series_id = registration.open_series(session, arrival, self._settings).id
        running = (transfer for transfer in self._transfers.values() if transfer.series_id == series_id)
        return next(running, None) or _Transfer(series_id, arrival.study_uid, arrival.caller.via)

    def _note_release(self, transfer: _Transfer, idle_s: float) -> None:
        """Let a worker that reads ahead begin the analysis. Only once, as some senders release after each image."""
        if not transfer.is_release_noted:
            transfer.is_release_noted = True
            with self._database.write() as session:
                session.get_one(SeriesRow, transfer.series_id).received_at = later(-idle_s)

    def _close(self, transfer: _Transfer, idle_s: float) -> None:
        with self._database.write() as session:
            series = session.get_one(SeriesRow, transfer.series_id)
            registration.close(
                session, series, self._settings, transfer.ending, transfer.instances, idle_s, transfer.via
            )
        self._transfers = {key: other for key, other in self._transfers.items() if other is not transfer}
        if all(other.study_uid != transfer.study_uid for other in self._transfers.values()):
            self._last_seen.pop(transfer.study_uid, None)


def _label_of(header: Dataset) -> _Label:
    elements = (header.get_item(tag, keep_deferred=True) for tag in ORDER_TAGS)
    return tuple(repr(element.value) if element is not None else "" for element in elements)
