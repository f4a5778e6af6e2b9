"""Objects on their way to a destination. `workflow/outbound/deliveries.py` has the transitions."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pulmonode.plugin.db.tables.base import Base
from pulmonode.plugin.db.tables.results import ResultObject


class DeliveryState(StrEnum):
    PENDING = "pending"
    REFUSED = "refused"
    AWAITING_COMMITMENT = "awaiting_commitment"
    DELIVERED = "delivered"
    COMMITTED = "committed"
    CANCELLED = "cancelled"


_PENDING_STATES = (DeliveryState.PENDING, DeliveryState.AWAITING_COMMITMENT)
_OPEN_STATES = (*_PENDING_STATES, DeliveryState.REFUSED)


class Delivery(Base):
    """One object for one destination. `due_at` is when to send it, and `commit_due_at` when to ask for commitment.

    `attempts` counts every try, and `refusals` those in which the destination was there and did not take the object.
    `transaction_uid` is that of a commitment request, or the control ID of an HL7 message that has left.
    """

    __tablename__ = "delivery"
    __table_args__ = (
        UniqueConstraint("object_id", "destination"),
        Index(None, "destination", "due_at"),
        Index(None, "destination", "delivered_at"),
        Index(None, "state", "destination", "due_at"),
    )

    object_id: Mapped[int] = mapped_column(ForeignKey("result_object.id"))
    destination: Mapped[str]
    state: Mapped[str] = mapped_column(server_default=DeliveryState.PENDING.value)
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    refusals: Mapped[int] = mapped_column(default=0, server_default="0")
    error: Mapped[str | None]
    delivered_at: Mapped[datetime | None]
    commit_due_at: Mapped[datetime | None] = mapped_column("ask_at", index=True)
    transaction_uid: Mapped[str | None] = mapped_column(index=True)
    committed_at: Mapped[datetime | None]

    object: Mapped[ResultObject] = relationship(back_populates="deliveries")

    @property
    def is_open(self) -> bool:
        return self.state in _OPEN_STATES

    @property
    def fate(self) -> str:
        """Its state or its problem, for people."""
        if self.state == DeliveryState.REFUSED:
            return f"refused ({self.error})" if self.error else DeliveryState.PENDING
        if self.is_open and self.error:
            return self.error
        return self.state.replace("_", " ")


DELIVERY_PENDING = Delivery.state.in_(_PENDING_STATES)
"""Will arrive, and be committed to, without anybody's help."""
DELIVERY_OPEN = Delivery.state.in_(_OPEN_STATES)
"""Pending, or refused."""
