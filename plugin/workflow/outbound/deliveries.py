"""A delivery's life. Every change of `Delivery.state` is made here; docs/development.md has the diagram."""

from sqlalchemy import update
from sqlalchemy.orm import Session

from pulmonode.plugin.db.clock import back_off, later, now
from pulmonode.plugin.db.tables import Delivery, DeliveryState, ResultObject

NOTE = "ko"
REPORT = "sr"
ESSENTIAL_KINDS = (REPORT, NOTE)
ASK_AGAIN_S = 30

_TO_SEND = (DeliveryState.PENDING, DeliveryState.REFUSED)
_MAX_REFUSALS = 20  # With the waits doubling from a second, these span six days.
_HOUR_S = 3600
_DAY_S = 86400
_WEEK_S = 7 * _DAY_S


def is_optional(delivery: Delivery) -> bool:
    """The report is the record, and a rejection note withdraws one. Nothing else may hold them up."""
    return delivery.object.kind not in ESSENTIAL_KINDS


def begin(item: ResultObject, destination: str) -> None:
    item.deliveries.append(Delivery(destination=destination, state=DeliveryState.PENDING, due_at=now()))


def send_again(delivery: Delivery) -> None:
    """Start afresh, whatever has become of it."""
    _enter(delivery, DeliveryState.PENDING)
    delivery.due_at = now()
    delivery.refusals = 0


def retry_now(delivery: Delivery) -> None:
    """Cut short the wait of one that is not there yet. Its last error is no longer news."""
    if delivery.state in _TO_SEND:
        delivery.due_at = now()
        delivery.refusals = 0
        delivery.error = None


def retry_all_now(session: Session, destination: str) -> int:
    """The same for all of a destination's, and commitment is asked for again. Returns how many they are."""
    of_destination = update(Delivery).where(Delivery.destination == destination).values(error=None)
    to_send = of_destination.where(Delivery.state.in_(_TO_SEND)).values(due_at=now(), refusals=0)
    to_ask = of_destination.where(Delivery.state == DeliveryState.AWAITING_COMMITMENT).values(commit_due_at=now())
    return sum(session.connection().execute(statement).rowcount for statement in (to_send, to_ask))


def mark_stored(delivery: Delivery, needs_commitment: bool) -> None:
    _enter(delivery, DeliveryState.AWAITING_COMMITMENT if needs_commitment else DeliveryState.DELIVERED)
    delivery.delivered_at = now()
    delivery.committed_at = None
    if needs_commitment:
        delivery.commit_due_at = now()


def mark_offered(delivery: Delivery, control_id: str | None) -> None:
    """An HL7 message is leaving, and may be filed whether or not we hear of it. None says that it was turned down."""
    delivery.transaction_uid = control_id


def wait_out(delivery: Delivery) -> None:
    """The destination is away or busy, which says nothing about this object."""
    delivery.due_at = back_off(delivery.attempts)


def refuse(delivery: Delivery) -> None:
    """The destination is there, and does not take this object. An optional one is given up on in the end."""
    _enter(delivery, DeliveryState.REFUSED)
    delivery.refusals += 1
    if not is_optional(delivery):
        delivery.due_at = back_off(delivery.refusals, _HOUR_S)
    elif delivery.refusals < _MAX_REFUSALS:
        delivery.due_at = back_off(delivery.refusals, _WEEK_S)


def set_aside(delivery: Delivery) -> None:
    """The destination has just refused one of its kind, so it is tried where it cannot delay a report."""
    _enter(delivery, DeliveryState.REFUSED)
    delivery.due_at = now()


def ask_for_commitment(delivery: Delivery, transaction_uid: str) -> None:
    """The wait for an answer grows with the delivery's age, so that an archive that answers hours later is heard."""
    waited_s = (now() - (delivery.delivered_at or now())).total_seconds()
    delivery.transaction_uid = transaction_uid
    delivery.commit_due_at = later(max(ASK_AGAIN_S, min(waited_s, _DAY_S)))


def ask_again_soon(delivery: Delivery) -> None:
    delivery.commit_due_at = later(ASK_AGAIN_S)


def mark_committed(delivery: Delivery) -> None:
    _enter(delivery, DeliveryState.COMMITTED)
    delivery.committed_at = now()


def mark_not_kept(delivery: Delivery) -> None:
    """The archive took the object, and does not commit to it."""
    delivery.transaction_uid = None
    delivery.delivered_at = None
    if not delivery.object.revision.latest:  # An archive hides what a rejection note names.
        cancel(delivery)
    elif is_optional(delivery):
        refuse(delivery)
    else:
        _enter(delivery, DeliveryState.PENDING)
        delivery.due_at = back_off(delivery.attempts, _HOUR_S)


def cancel(delivery: Delivery) -> None:
    """Stop trying. What has arrived stays delivered."""
    if delivery.is_open:
        _enter(delivery, DeliveryState.DELIVERED if delivery.delivered_at else DeliveryState.CANCELLED)


def cancel_if_overtaken(delivery: Delivery) -> None:
    """A refused object must not arrive after the revision that replaces it."""
    revision = delivery.object.revision
    if delivery.state != DeliveryState.REFUSED or delivery.object.kind == NOTE or revision.latest:
        return
    if any(
        other.destination == delivery.destination and other.object.revision.number > revision.number
        for other in revision.study.deliveries
    ):
        cancel(delivery)


def _enter(delivery: Delivery, state: DeliveryState) -> None:
    delivery.state = state
    delivery.due_at = None
    delivery.commit_due_at = None
