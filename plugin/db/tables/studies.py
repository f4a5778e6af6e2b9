"""Studies and their series."""

from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING

from sqlalchemy import BigInteger, ForeignKey, UniqueConstraint, event
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pulmonode.dicom_node.identity import searchable
from pulmonode.plugin.db.tables.base import Base
from pulmonode.plugin.db.tables.identity import Identified

if TYPE_CHECKING:
    from pulmonode.plugin.db.tables.deliveries import Delivery
    from pulmonode.plugin.db.tables.jobs import Job
    from pulmonode.plugin.db.tables.results import Revision


class Conflict(StrEnum):
    """A study's standing beside other patients' under its UID. The transitions are in workflow/results/conflicts.py."""

    OPEN = "open"
    KEPT = "kept"
    """An administrator has confirmed that its images are this patient's."""
    WITHDRAWN = "withdrawn"
    """Its images are not this patient's."""


class Study(Identified, Base):
    """One patient's images under a study UID. A UID that has come with several patients has a row for each.

    `images_at` is when the spool last got images, while it holds any. `purged` stays set once some were removed.
    Its job waits until `prior_until` for the PACS to provide a prior, and `prior_note` says what went wrong with that.
    """

    __tablename__ = "study"

    uid: Mapped[str] = mapped_column(index=True)
    conflict: Mapped[str | None] = mapped_column(index=True)
    images_at: Mapped[datetime | None] = mapped_column(index=True)
    purged: Mapped[bool] = mapped_column(default=False)
    search_text: Mapped[str] = mapped_column(server_default="")
    prior_until: Mapped[datetime | None] = mapped_column(index=True)
    prior_note: Mapped[str | None]

    series: Mapped[list["SeriesRow"]] = relationship(back_populates="study", order_by="SeriesRow.id")
    revisions: Mapped[list["Revision"]] = relationship(back_populates="study", order_by="Revision.number")
    job: Mapped["Job | None"] = relationship(back_populates="study")

    @property
    def latest(self) -> "Revision | None":
        return self.revisions[-1] if self.revisions else None

    @property
    def result(self) -> "Revision | None":
        """The latest revision, unless it has proved to be another patient's."""
        return self.latest if self.latest and not self.latest.disowned else None

    @property
    def has_ct(self) -> bool:
        return any(series.is_ct for series in self.series)

    @property
    def is_receiving(self) -> bool:
        return any(series.receiving and series.is_ct for series in self.series)

    @property
    def is_in_work(self) -> bool:
        """Whether CT images are arriving, or its job has yet to finish."""
        return self.is_receiving or (self.job is not None and self.job.due_at is not None)

    @property
    def deliveries(self) -> list["Delivery"]:
        return [delivery for revision in self.revisions for item in revision.objects for delivery in item.deliveries]


@event.listens_for(Study, "before_insert")
@event.listens_for(Study, "before_update")
def _index_for_search(mapper: object, connection: object, study: Study) -> None:
    """SQLite alone would fold the case of ASCII only."""
    study.search_text = searchable(study.patient_name, study.patient_id, study.accession_number)


class SeriesRow(Base):
    """The spool, not a table, lists a series' instances. `scanner` is what the images say they were made on."""

    __tablename__ = "series"
    __table_args__ = (UniqueConstraint("study_id", "uid"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("study.id"))
    uid: Mapped[str]
    is_ct: Mapped[bool]
    sender: Mapped[str]
    sender_address: Mapped[str]
    receiving: Mapped[bool] = mapped_column(index=True)
    status: Mapped[str | None]
    reason: Mapped[str | None]
    scanner: Mapped[str] = mapped_column(server_default="")
    received_at: Mapped[datetime | None] = mapped_column(index=True)

    study: Mapped[Study] = relationship(back_populates="series")


class SetAside(Base):
    """A file that stays in the spool until the purge, and is no longer analysed: it was replaced, or is misfiled."""

    __tablename__ = "set_aside"

    study_uid: Mapped[str] = mapped_column(index=True)
    name: Mapped[str]
    stamp_ns: Mapped[int] = mapped_column(BigInteger)
