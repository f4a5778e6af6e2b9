"""The audit log, and how far it has been forwarded."""

from datetime import datetime

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from pulmonode.plugin.db.tables.base import Base


class AuditEvent(Base):
    """Append-only. It copies what it refers to, so that it outlives corrections and purges."""

    __tablename__ = "audit_event"
    __table_args__ = (Index(None, "action", "time"), Index(None, "outcome", "time"), Index(None, "actor", "time"))

    time: Mapped[datetime] = mapped_column(index=True)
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


class Forwarded(Base):
    """The last audit event that a repository is known to have."""

    __tablename__ = "forwarded"

    repository: Mapped[str] = mapped_column(unique=True)
    event_id: Mapped[int]
