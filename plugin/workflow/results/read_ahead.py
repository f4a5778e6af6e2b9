"""Use the time in which a study arrives: read and decode its images, and analyse them while the transfer settles.

Nothing here writes anything. The job still lists the spool and decides, and takes from this only what was made from
the very files that it finds.
"""

import logging
import time
from collections import deque
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import select

from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.dicom_node.series.pixels import MAX_PIXELS_AHEAD, decode_ahead
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis import series_selection
from pulmonode.plugin.analysis.analyzer import Analyzer
from pulmonode.plugin.analysis.series_selection import Selection
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Study
from pulmonode.plugin.workflow.results import jobs
from pulmonode.plugin.workflow.results.received import Received, as_series, read_received

_TURN_S = 0.1
_REST_S = 0.04  # After each turn, so that reading ahead never takes a whole core from the receiver.
_SLACK_S = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Rehearsal:
    selection: Selection
    timer: Timer


@dataclass
class HeadStart:
    """What has been done for one study before its job."""

    study_uid: str
    files: dict[Path, Received] = field(default_factory=dict)
    """Those whose headers are sound."""
    rehearsal: _Rehearsal | None = None

    def selection_of(self, study: list[Series], timer: Timer) -> Selection | None:
        """The selection that was made of exactly these images, if any. The time that it took is added to the timer."""
        rehearsal = self.rehearsal
        self.rehearsal = None
        if not rehearsal or rehearsal.selection.series != study:
            return None
        for step, seconds in rehearsal.timer.seconds.items():
            timer.seconds[step] = timer.seconds.get(step, 0) + seconds
        return rehearsal.selection

    def forget_pixels(self) -> None:
        """Those of the series that were not opened."""
        for file in self.files.values():
            file.image.decoded.clear()


@dataclass(frozen=True)
class _Arriving:
    """A study's CT series, by their UIDs."""

    study_uid: str
    series_uids: list[str]
    receiving_uids: list[str]
    released_at: datetime | None
    """When its senders let go, if they all have."""
    analysed_uid: str | None


@dataclass
class _Progress:
    head_start: HeadStart
    seen: set[Path] = field(default_factory=set)
    undecoded: deque[Frame] = field(default_factory=deque)
    pixels: int = 0
    rehearsed_for: datetime | None = None


class ReadAhead:
    """It follows one study at a time, so that a worker never holds more than one."""

    def __init__(self, database: Database, settings: Settings, analyzer: Analyzer) -> None:
        self._database = database
        self._settle_s = settings.settle_s
        self._spool = Spool(settings.spool_dir)
        self._analyzer = analyzer
        self._progress: _Progress | None = None

    def take_turn(self) -> bool:
        """Do a little for a study that is arriving, and say whether there is any point in going on."""
        arriving = self._find_arriving()
        if not arriving:
            return False
        if not self._progress or self._progress.head_start.study_uid != arriving.study_uid:
            self._progress = _Progress(HeadStart(arriving.study_uid))
        try:
            if arriving.released_at and arriving.released_at != self._progress.rehearsed_for:
                self._progress.rehearsed_for = arriving.released_at
                self._rehearse(arriving, self._progress)
            else:
                self._read_on(arriving, self._progress)
                time.sleep(_REST_S)
        except Exception as error:  # The job meets it again, and knows what to do about it.
            log.warning("reading ahead broke off: %s", describe(error))
            self._progress = None
            return False
        return True

    def hand_over(self, study_uid: str) -> HeadStart:
        """For a job that begins. What was done for another study is dropped."""
        progress = self._progress
        self._progress = None
        if progress and progress.head_start.study_uid == study_uid:
            return progress.head_start
        return HeadStart(study_uid)

    def _find_arriving(self) -> _Arriving | None:
        followed_uid = self._progress.head_start.study_uid if self._progress else ""
        in_order = select(Study).where(Study.id.in_(jobs.ARRIVING)).order_by(Study.uid != followed_uid, Study.id)
        with self._database.read() as session:
            study = session.scalar(in_order.limit(1))
            if not study:
                return None
            ct_series = [series for series in study.series if series.is_ct]
            receiving = [series for series in ct_series if series.receiving]
            releases = [series.received_at for series in receiving if self._is_recent(series.received_at)]
            return _Arriving(
                study_uid=study.uid,
                series_uids=[series.uid for series in ct_series],
                receiving_uids=[series.uid for series in receiving],
                released_at=max(filter(None, releases), default=None) if len(releases) == len(receiving) else None,
                analysed_uid=study.latest.series.uid if study.latest else None,
            )

    def _is_recent(self, received_at: datetime | None) -> bool:
        """A series that is sent again still bears the time of its last transfer."""
        return received_at is not None and (now() - received_at).total_seconds() < self._settle_s + _SLACK_S

    def _read_on(self, arriving: _Arriving, progress: _Progress) -> None:
        until = time.monotonic() + _TURN_S
        unread = deque(
            (series_uid, path)
            for series_uid in arriving.receiving_uids
            for path in self._spool.files(arriving.study_uid, series_uid)
            if path not in progress.seen
        )
        if unread:
            progress.head_start.rehearsal = None
        while progress.undecoded or unread:
            if progress.undecoded:
                decode_ahead(progress.undecoded.popleft())
            else:
                series_uid, path = unread.popleft()
                for file in self._read([path], series_uid, progress):
                    self._queue_frames(file, progress)
            if time.monotonic() > until:
                return

    def _queue_frames(self, file: Received, progress: _Progress) -> None:
        for frame in file.frames:
            progress.pixels += frame.shape[0] * frame.shape[1]
            if progress.pixels <= MAX_PIXELS_AHEAD:
                progress.undecoded.append(frame)

    def _read(self, paths: list[Path], series_uid: str, progress: _Progress) -> list[Received]:
        known = progress.head_start.files
        received = read_received(paths, series_uid, Dataset(), known)
        known.update({file.image.path: file for file in received if not file.damaged})
        progress.seen.update(paths)
        return received

    def _rehearse(self, arriving: _Arriving, progress: _Progress) -> None:
        """Choose the scan as the job will, and search it if it is whole and has no result yet."""
        progress.head_start.rehearsal = None
        progress.undecoded.clear()
        timer = Timer()
        started_s = time.perf_counter()
        received = []
        with timer("read"):
            for series_uid in arriving.series_uids:
                received += self._read(self._spool.files(arriving.study_uid, series_uid), series_uid, progress)
        if len({file.order for file in received}) != 1:  # Only the job can tell whose they are.
            return
        analyzer = self._analyzer
        study = as_series(arriving.study_uid, received)
        selection = series_selection.select(study, timer, analyzer.rules, analyzer.pipeline)
        scan = selection.scan
        if scan and selection.whole and scan.series.uid != arriving.analysed_uid:
            progress.head_start.forget_pixels()
            nodules = analyzer.pipeline.nodules(scan.source, scan.chest, analyzer.min_score, timer)
            selection.scan = replace(scan, nodules=nodules)
        timer.seconds["total"] = time.perf_counter() - started_s
        progress.head_start.rehearsal = _Rehearsal(selection, timer)
