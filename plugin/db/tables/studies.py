"""Studies and their series."""

from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import ForeignKey, UniqueConstraint, event
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pulmonode.dicom_node.identity import OrderIdentity, moment_of, searchable
from pulmonode.plugin.db.tables.base import Base

if TYPE_CHECKING:
    from pulmonode.plugin.db.tables.deliveries import Delivery
    from pulmonode.plugin.db.tables.jobs import Job
    from pulmonode.plugin.db.tables.results import Revision


class Study(Base):
    """`images_at` is when the spool last got images, while it holds any. `purged` stays set once some were removed.

    Its job waits until `prior_until` for the PACS to provide a prior, and `prior_note` says what went wrong with that.
    """

    __tablename__ = "study"

    uid: Mapped[str] = mapped_column(unique=True)
    patient_id: Mapped[str] = mapped_column(index=True)
    patient_name: Mapped[str]
    accession_number: Mapped[str] = mapped_column(index=True)
    study_date: Mapped[str]
    study_time: Mapped[str]
    dicom_study_id: Mapped[str]
    images_at: Mapped[datetime | None] = mapped_column(index=True)
    purged: Mapped[bool] = mapped_column(default=False)
    search_text: Mapped[str] = mapped_column(server_default="")
    issuer: Mapped[str | None]
    birth_date: Mapped[str | None]
    prior_until: Mapped[datetime | None] = mapped_column(index=True)
    prior_note: Mapped[str | None]

    series: Mapped[list["SeriesRow"]] = relationship(back_populates="study", order_by="SeriesRow.id")
    revisions: Mapped[list["Revision"]] = relationship(back_populates="study", order_by="Revision.number")
    job: Mapped["Job | None"] = relationship(back_populates="study")

    @property
    def patient(self) -> OrderIdentity:
        return self.patient_id, self.patient_name, self.accession_number

    def precedes(self, other: "Study") -> bool:
        ours, theirs = (moment_of(study.study_date, study.study_time) for study in (self, other))
        return bool(ours and theirs and ours < theirs)

    @property
    def latest(self) -> "Revision | None":
        return self.revisions[-1] if self.revisions else None

    @property
    def analysis(self) -> "Revision | None":
        """The latest revision that is the model's own, with every nodule that it found."""
        return next((revision for revision in reversed(self.revisions) if not revision.reviewer), None)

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
