"""The audit log, and how far it has been forwarded."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from sqlalchemy import DateTime, Dialect, Index, TypeDecorator
from sqlalchemy.orm import Mapped, mapped_column

from pulmonode.plugin.db.tables.base import Base


class _EventTime(TypeDecorator[datetime]):
    """SQLite stores any text in a time column. What we cannot have written reads as None, and is no error."""

    impl = DateTime
    cache_ok = True

    def result_processor(self, dialect: Dialect, coltype: object) -> Callable[[Any], datetime | None] | None:
        return _read_time if dialect.name == "sqlite" else None


def _read_time(written: Any) -> datetime | None:
    try:
        moment = datetime.fromisoformat(written)
    except (TypeError, ValueError):
        return None
    return (
        moment
        if len(written) == len("2000-01-01 00:00:00.000000") and written[10] == " " and not moment.tzinfo
        else None
    )


class AuditEvent(Base):
    """Append-only. It copies what it refers to, so that it outlives corrections and purges."""

    __tablename__ = "audit_event"
    __table_args__ = (Index(None, "action", "time"), Index(None, "outcome", "time"), Index(None, "actor", "time"))

    time: Mapped[datetime] = mapped_column(_EventTime, index=True)
    action: Mapped[str]
    outcome: Mapped[str]
    actor: Mapped[str]
    address: Mapped[str | None]
    patient_id: Mapped[str | None] = mapped_column(index=True)
    accession_number: Mapped[str | None] = mapped_column(index=True)
    study_uid: Mapped[str | None] = mapped_column(index=True)
    series_uid: Mapped[str | None]
    model_version: Mapped[str | None]
    detail: Mapped[str]
    hash: Mapped[str]


class AuditHead(Base):
    """One row, with the newest event that was written. If events are cut off the log, their numbers stay taken."""

    __tablename__ = "audit_head"

    event_id: Mapped[int]
    hash: Mapped[str]


class Forwarded(Base):
    """The last audit event that a repository is known to have."""

    __tablename__ = "forwarded"

    repository: Mapped[str] = mapped_column(unique=True)
    event_id: Mapped[int]
