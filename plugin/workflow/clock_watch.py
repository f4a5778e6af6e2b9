"""Keep work moving after the clock has stepped back: due times are wall times, and would lie that much further off."""

import logging
from datetime import datetime

from sqlalchemy import ColumnElement, update
from sqlalchemy.orm import InstrumentedAttribute

from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import later, now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Delivery, Job, JobState, Retrieval, Study
from pulmonode.plugin.workflow.outbound.deliveries import ASK_AGAIN_S

log = logging.getLogger(__name__)


class ClockWatch:
    """The clock may also have stepped while the service was down, so the first look counts as a step."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._last_seen: datetime | None = None

    def look(self) -> None:
        moment = now()
        if self._last_seen and moment < self._last_seen:
            log.warning("the clock stepped back by %.0f s", (self._last_seen - moment).total_seconds())
        if not self._last_seen or moment < self._last_seen:
            self._bring_forward()
        self._last_seen = moment

    def _bring_forward(self) -> None:
        """Nothing waits longer than it would if it had begun just now."""
        settings = self._settings
        is_leased = Job.state == JobState.RUNNING
        longest_waits: list[tuple[InstrumentedAttribute[datetime | None], float, list[ColumnElement[bool]]]] = [
            (Delivery.due_at, 0, []),
            (Delivery.commit_due_at, ASK_AGAIN_S, []),
            (Retrieval.due_at, 0, []),
            (Job.due_at, 0, [~is_leased]),
            (Job.due_at, settings.lease_s, [is_leased]),
            (Job.quiet_at, settings.quiet_s, [Job.due_at.is_not(None)]),
            (Study.prior_until, settings.priors.wait_s, []),
        ]
        with self._database.write() as session:
            for column, wait_s, conditions in longest_waits:
                too_far_off = update(column.class_).where(column > later(wait_s), *conditions)
                session.connection().execute(too_far_off.values({column: later(wait_s)}))
