"""Studies to fetch from the PACS."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy.orm import Mapped, mapped_column

from pulmonode.plugin.db.tables.base import Base


class RetrievalOrigin(StrEnum):
    REQUEST = "request"
    POLL = "poll"
    BACKFILL = "backfill"
    PRIOR = "prior"


class Retrieval(Base):
    """A study to fetch from the PACS. `listed` is the PACS's count of its instances when it was last found.

    The patient, accession number and date are as the PACS listed them, to name a study until it has arrived.
    """

    __tablename__ = "retrieval"

    study_uid: Mapped[str] = mapped_column(unique=True)
    patient_id: Mapped[str] = mapped_column(server_default="")
    patient_name: Mapped[str] = mapped_column(server_default="")
    accession_number: Mapped[str] = mapped_column(server_default="")
    study_date: Mapped[str] = mapped_column(server_default="")
    origin: Mapped[str]
    hold: Mapped[bool]
    listed: Mapped[str]
    state: Mapped[str] = mapped_column(index=True)
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    attempts: Mapped[int]
    error: Mapped[str | None]

    @property
    def uid(self) -> str:
        return self.study_uid
