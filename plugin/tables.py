"""The SQL tables. Times are UTC, without a zone. A change here needs a revision in migrations/."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, ForeignKey, Index, MetaData, Text, UniqueConstraint, event, false
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from dicom_node.identity import Patient, moment_of, searchable


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {str: Text, dict[str, Any]: JSON, list[str]: JSON}

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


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

    series: Mapped[list["Series"]] = relationship(back_populates="study", order_by="Series.id")
    revisions: Mapped[list["Revision"]] = relationship(back_populates="study", order_by="Revision.number")
    job: Mapped["Job | None"] = relationship(back_populates="study")

    @property
    def patient(self) -> Patient:
        return self.patient_id, self.patient_name, self.accession_number

    def precedes(self, other: "Study") -> bool:
        ours, theirs = (moment_of(study.study_date, study.study_time) for study in (self, other))
        return bool(ours and theirs and ours < theirs)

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


class Series(Base):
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


class Revision(Base):
    """A study's result as issued. `summary` is what findings.json would hold.

    One with a `reviewer` is a reader's amendment of the last one without. `result_s` and `delivery_s` count from the
    last image, and only a study's first revision has them. `prior_id` is the study that it was compared with, and
    `for_prior` marks one that is held because its study was fetched only to be compared with.
    """

    __tablename__ = "revision"
    __table_args__ = (
        UniqueConstraint("study_id", "number"),
        Index(None, "latest", "status", "reviewer", "held", "study_id"),
    )

    study_id: Mapped[int] = mapped_column(ForeignKey("study.id"))
    number: Mapped[int]
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"))
    created_at: Mapped[datetime] = mapped_column(index=True)
    status: Mapped[str]
    model_version: Mapped[str]
    fingerprint: Mapped[str]
    summary: Mapped[dict[str, Any]]
    held: Mapped[bool]
    latest: Mapped[bool]
    to_route: Mapped[bool] = mapped_column(index=True)
    awaits_review: Mapped[bool] = mapped_column(server_default=false())
    reviewer: Mapped[str | None]
    prior_id: Mapped[int | None] = mapped_column(index=True)
    for_prior: Mapped[bool] = mapped_column(server_default=false())
    result_s: Mapped[float | None]
    delivery_s: Mapped[float | None]

    study: Mapped[Study] = relationship(back_populates="revisions")
    series: Mapped[Series] = relationship()
    nodules: Mapped[list["Nodule"]] = relationship(order_by="Nodule.number")
    objects: Mapped[list["ResultObject"]] = relationship(back_populates="revision", order_by="ResultObject.id")


class Nodule(Base):
    """A finding of the model. `accepted` is the latest reader's verdict on it."""

    __tablename__ = "nodule"
    __table_args__ = (UniqueConstraint("revision_id", "number"),)

    revision_id: Mapped[int] = mapped_column(ForeignKey("revision.id"))
    number: Mapped[int]
    tracking_uid: Mapped[str] = mapped_column(index=True)
    score: Mapped[float]
    x_mm: Mapped[float]
    y_mm: Mapped[float]
    z_mm: Mapped[float]
    volume_mm3: Mapped[float]
    diameter_mm: Mapped[float] = mapped_column(server_default="0")
    accepted: Mapped[bool | None]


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


class Delivery(Base):
    """One object for one destination. `due_at` is when to send it, and `ask_at` when to ask for commitment."""

    __tablename__ = "delivery"
    __table_args__ = (UniqueConstraint("object_id", "destination"), Index(None, "destination", "due_at"))

    object_id: Mapped[int] = mapped_column(ForeignKey("result_object.id"))
    destination: Mapped[str]
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    delivered_at: Mapped[datetime | None]
    ask_at: Mapped[datetime | None] = mapped_column(index=True)
    transaction_uid: Mapped[str | None] = mapped_column(index=True)
    committed_at: Mapped[datetime | None]

    object: Mapped[ResultObject] = relationship(back_populates="deliveries")


# As ranges, these use the indexes; IS NOT NULL would make SQLite read the whole table.
DELIVERY_PENDING = Delivery.due_at.between(datetime.min, datetime.max) | Delivery.ask_at.between(
    datetime.min, datetime.max
)


class Origin(StrEnum):
    REQUEST = "request"
    POLL = "poll"
    BACKFILL = "backfill"
    PRIOR = "prior"


class Retrieval(Base):
    """A study to fetch from the PACS. `listed` is the PACS's count of its instances when it was last found."""

    __tablename__ = "retrieval"

    study_uid: Mapped[str] = mapped_column(unique=True)
    origin: Mapped[str]
    hold: Mapped[bool]
    listed: Mapped[str]
    state: Mapped[str]
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    attempts: Mapped[int]
    error: Mapped[str | None]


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


class Account(Base):
    """A user of the console. It is disabled and never removed, so that a name in the audit log means one person."""

    __tablename__ = "account"

    name: Mapped[str] = mapped_column(unique=True)
    roles: Mapped[list[str]]
    password_hash: Mapped[str | None]
    disabled: Mapped[bool] = mapped_column(default=False)

    @property
    def state(self) -> str:
        return "disabled" if self.disabled else "active" if self.password_hash else "invited"


class Token(Base):
    """The digest of a secret: a sign-in, an API token or a one-time link. The set-up link has no account."""

    __tablename__ = "token"

    account_id: Mapped[int | None] = mapped_column(ForeignKey("account.id"))
    kind: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    label: Mapped[str]
    roles: Mapped[list[str]]
    expires_at: Mapped[datetime]

    account: Mapped[Account | None] = relationship(lazy="joined")
