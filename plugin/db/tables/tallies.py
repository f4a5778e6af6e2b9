"""What the reports count. It names no patient and refers to no other table, so it outlasts corrections and erasure."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ColumnElement, ForeignKey, or_
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pulmonode.plugin.db.tables.base import Base


class Dated:
    """A row is never changed, but ended and followed by another. So any past moment can be reported as it was."""

    valid_from: Mapped[datetime]
    valid_until: Mapped[datetime | None]

    @classmethod
    def as_of(cls, moment: datetime) -> ColumnElement[bool]:
        return (cls.valid_from <= moment) & or_(cls.valid_until.is_(None), cls.valid_until > moment)


class Tally(Dated):
    """The rows of one thing share a `key`, which is a digest, and count for the time at which it first happened."""

    key: Mapped[str] = mapped_column(index=True)
    counted_at: Mapped[datetime] = mapped_column(index=True)
    scanner: Mapped[str]


class SeriesTally(Tally, Base):
    __tablename__ = "series_tally"

    status: Mapped[str | None]


class ScanTally(Tally, Base):
    """A study, as one version of the model last saw it."""

    __tablename__ = "scan_tally"

    model_version: Mapped[str]

    nodules: Mapped[list["NoduleTally"]] = relationship()


class NoduleTally(Base):
    __tablename__ = "nodule_tally"

    scan_id: Mapped[int] = mapped_column(ForeignKey("scan_tally.id"), index=True)
    score: Mapped[float]
    diameter_mm: Mapped[float]


class ReviewTally(Tally, Base):
    """A reader's verdicts on the model's nodules, and how many nodules the model had missed."""

    __tablename__ = "review_tally"

    model_version: Mapped[str]
    accepted: Mapped[int]
    rejected: Mapped[int]
    missed: Mapped[int]


class Milestone(StrEnum):
    RESULT = "result"
    DELIVERY = "delivery"


class TurnaroundTally(Base):
    """The seconds from a study's last image to a milestone."""

    __tablename__ = "turnaround_tally"

    counted_at: Mapped[datetime] = mapped_column(index=True)
    milestone: Mapped[str]
    seconds: Mapped[float]


class WaitingTally(Dated, Base):
    """A result that was held or undelivered at midnight. The fields are those of `db.waiting.Waiting`."""

    __tablename__ = "waiting_tally"

    study_id: Mapped[int]
    revision: Mapped[int]
    issued_at: Mapped[datetime]
    hold: Mapped[str | None]
    destination: Mapped[str]
    attempts: Mapped[int]
    problem: Mapped[str]
