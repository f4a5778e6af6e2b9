"""Revisions of a study's result, with their objects."""

from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING

from sqlalchemy import JSON, ColumnElement, ForeignKey, Index, UniqueConstraint, event
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pulmonode.plugin.db.tables.base import Base
from pulmonode.plugin.db.tables.identity import Identified
from pulmonode.plugin.db.tables.json_types import FindingsJson, SegmentsJson
from pulmonode.plugin.db.tables.studies import SeriesRow, Study
from pulmonode.plugin.guidelines.importance import urgency_of
from pulmonode.schema.findings import Findings
from pulmonode.schema.reasons import Reason
from pulmonode.schema.segment import Segment

if TYPE_CHECKING:
    from pulmonode.plugin.db.tables.deliveries import Delivery


class Hold(StrEnum):
    """Whether a revision may leave. The transitions are in workflow/results/holds.py."""

    HELD = "held"
    """Until someone releases it: it is of a back-fill or an old study, or was replaced before it could leave."""
    FOR_REVIEW = "for_review"
    FOR_PRIOR = "for_prior"
    """Its study was fetched only to be compared with."""
    ADOPTED = "adopted"
    """It was a prior's, and is now wanted for itself. The service has yet to decide on it."""
    RELEASED = "released"
    """Free to leave. The service has yet to make its deliveries."""
    ROUTED = "routed"


class Pictures(StrEnum):
    """Of a revision whose pictures follow its SR and SEG. Once they have caught up, it has neither state."""

    DUE = "due"
    """Its job has yet to draw them."""
    DRAWN = "drawn"
    """The service has yet to make their deliveries."""


_HELD = (Hold.HELD, Hold.FOR_REVIEW, Hold.FOR_PRIOR, Hold.ADOPTED)


class Revision(Identified, Base):
    """A study's result as issued, complete in itself: its identity, and its nodules' verdicts and outlines.

    `analysis_id` is the revision in which the model found these nodules, if that is an earlier one, and `prior_id` the
    study that they were compared with. `result_s` and `delivery_s` count from the last image, and only a study's first
    revision has them. Releases up to 0.2.0 stored no `identity_json`, `images` or `segments`.
    """

    __tablename__ = "revision"
    __table_args__ = (
        UniqueConstraint("study_id", "number"),
        Index(None, "latest", "status", "reviewer", "hold", "study_id"),
    )

    study_id: Mapped[int] = mapped_column(ForeignKey("study.id"))
    number: Mapped[int]
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"))
    created_at: Mapped[datetime] = mapped_column(index=True)
    status: Mapped[str]
    model_version: Mapped[str]
    fingerprint: Mapped[str]
    identity_json: Mapped[str | None] = mapped_column(deferred=True)
    """The patient and study attributes that the fingerprint was taken under."""
    images: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """Its source files, by their names in the study's spool folder. A purge empties it."""
    segments: Mapped[dict[int, Segment] | None] = mapped_column(SegmentsJson(none_as_null=True), deferred=True)
    disowned: Mapped[bool] = mapped_column(default=False)
    """Its identity has proved wrong."""
    analysis_id: Mapped[int | None] = mapped_column(ForeignKey("revision.id"))
    findings: Mapped[Findings] = mapped_column("summary", FindingsJson)
    hold: Mapped[str] = mapped_column(index=True)
    pictures: Mapped[str | None] = mapped_column(index=True)
    latest: Mapped[bool]
    reviewer: Mapped[str | None]
    prior_id: Mapped[int | None] = mapped_column(index=True)
    urgency: Mapped[int] = mapped_column(server_default="0")
    result_s: Mapped[float | None]
    delivery_s: Mapped[float | None]

    study: Mapped[Study] = relationship(back_populates="revisions")
    analysis: Mapped["Revision | None"] = relationship(remote_side="Revision.id")
    series: Mapped[SeriesRow] = relationship()
    objects: Mapped[list["ResultObject"]] = relationship(back_populates="revision", order_by="ResultObject.id")

    @property
    def has_images(self) -> bool:
        return self.study.images_at is not None and self.images != []

    @property
    def is_withdrawal(self) -> bool:
        return self.findings.reason is Reason.WITHDRAWN

    @hybrid_property
    def held(self) -> bool:
        return self.hold in _HELD

    @held.inplace.expression
    @classmethod
    def _held_in_sql(cls) -> ColumnElement[bool]:
        return cls.hold.in_(_HELD)


@event.listens_for(Revision, "before_insert")
def _rank_for_worklist(mapper: object, connection: object, revision: Revision) -> None:
    revision.urgency = urgency_of(revision.findings)


class ResultObject(Base):
    """A DICOM object, written once. `kind` is its modality in lower case, and `path` is relative to the data folder.

    A rejection note has in `rejects` the kinds that it covers, as each destination is told only of what it was sent.
    """

    __tablename__ = "result_object"

    revision_id: Mapped[int] = mapped_column(ForeignKey("revision.id"), index=True)
    kind: Mapped[str]
    series_uid: Mapped[str] = mapped_column(index=True)
    series_number: Mapped[int]
    series_description: Mapped[str]
    sop_class_uid: Mapped[str]
    sop_uid: Mapped[str] = mapped_column(unique=True)
    path: Mapped[str]
    instance_number: Mapped[int] = mapped_column(server_default="1")
    rejects: Mapped[str | None]

    revision: Mapped[Revision] = relationship(back_populates="objects")
    deliveries: Mapped[list["Delivery"]] = relationship(back_populates="object")
