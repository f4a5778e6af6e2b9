"""Queue the jobs that are due, and wake workers for them."""

from collections.abc import Callable
from datetime import datetime

from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.workflow.results import jobs

_MAX_WAKE_UPS = 16


class Dispatcher:
    """A worker that ends a job while others are queued sends the next message itself, so a few are enough.

    As a broker can lose them all, one more goes in each lease for as long as jobs are queued.
    """

    def __init__(
        self, database: Database, lease_s: float, wake_worker: Callable[[], None], reads_ahead: bool = False
    ) -> None:
        """A worker that `reads_ahead` is also woken when a study begins to arrive."""
        self._database = database
        self._lease_s = lease_s
        self._wake_worker = wake_worker
        self._woken_at = datetime.min
        self._reads_ahead = reads_ahead
        self._arriving: set[int] = set()

    def sweep(self) -> None:
        if self._reads_ahead:
            self._announce_arrivals()
        wake_ups = 0
        if self._database.has(jobs.due()):
            with self._database.write() as session:
                wake_ups = min(jobs.mark_queued(session), _MAX_WAKE_UPS)
        elif abs(now() - self._woken_at).total_seconds() >= self._lease_s and self._database.has(jobs.QUEUED):
            wake_ups = 1
        if wake_ups:
            self.remind_soon()  # In case the broker fails.
            for _ in range(wake_ups):
                self._wake_worker()
            self._woken_at = now()

    def remind_soon(self) -> None:
        """For when messages are known to be lost."""
        self._woken_at = datetime.min

    def _announce_arrivals(self) -> None:
        announced = self._arriving
        with self._database.read() as session:
            self._arriving = set(session.scalars(jobs.ARRIVING))
        if self._arriving - announced:
            self._wake_worker()
