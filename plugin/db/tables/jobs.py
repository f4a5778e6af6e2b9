"""The work on a study."""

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
    """The work on one study. `due_at` is when to queue it, to queue it again, or when its lease runs out."""

    __tablename__ = "job"

    study_id: Mapped[int] = mapped_column(ForeignKey("study.id"), unique=True)
    state: Mapped[str]
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    quiet_at: Mapped[datetime]
    stale: Mapped[bool]
    attempts: Mapped[int]
    lease: Mapped[str | None]

    study: Mapped[Study] = relationship(back_populates="job")
