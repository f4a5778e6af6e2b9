"""The work on a study. `workflow/results/jobs.py` has the transitions."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pulmonode.plugin.db.tables.base import Base
from pulmonode.plugin.db.tables.studies import Study


class JobState(StrEnum):
    WAITING = "waiting"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


class Job(Base):
    """The work on one study. `due_at` is when to queue it, when it was queued, or when its lease runs out.

    `trouble` is what was wrong with the machine when it last ran, and has been since `trouble_since`.
    """

    __tablename__ = "job"

    study_id: Mapped[int] = mapped_column(ForeignKey("study.id"), unique=True)
    state: Mapped[str] = mapped_column(index=True)
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    quiet_at: Mapped[datetime]
    stale: Mapped[bool]
    attempts: Mapped[int]
    lease: Mapped[str | None]
    trouble: Mapped[str | None]
    trouble_since: Mapped[datetime | None]

    study: Mapped[Study] = relationship(back_populates="job")
