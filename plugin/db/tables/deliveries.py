"""Objects on their way to a destination."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pulmonode.plugin.db.tables.base import Base
from pulmonode.plugin.db.tables.results import ResultObject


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
