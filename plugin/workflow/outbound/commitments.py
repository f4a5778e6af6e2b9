"""Ask a destination to commit to what it was sent, and send again what it does not have."""

from functools import partial

from pydicom import uid
from sqlalchemy import Select, select

from pulmonode.dicom_node.net import commitment
from pulmonode.dicom_node.net.association import PeerError
from pulmonode.dicom_node.net.commitment import CommitmentResult
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import back_off, later
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Delivery, now
from pulmonode.plugin.workflow.outbound.outbox import note_outcome

_BATCH = 100
_RETRY_S = 30
_DAY_S = 86400
_MAX_RESEND_S = 3600


def ask_due(database: Database, settings: Settings, name: str) -> None:
    due = select(Delivery).where(Delivery.destination == name, Delivery.ask_at <= now()).order_by(Delivery.ask_at)
    if not database.has(due):
        return
    transaction_uid = uid.generate_uid(None)
    with database.write() as session:
        batch = session.scalars(due.limit(_BATCH)).all()
        for delivery in batch:
            # The wait grows with the delivery's age, so that an archive that answers hours later is heard too.
            waited_s = (now() - (delivery.delivered_at or now())).total_seconds()
            delivery.transaction_uid, delivery.ask_at = transaction_uid, later(max(_RETRY_S, min(waited_s, _DAY_S)))
        objects = [(delivery.object.sop_class_uid, delivery.object.sop_uid) for delivery in batch]
    try:
        commitment.request(
            settings.link(settings.destinations_by_name[name]),
            transaction_uid,
            objects,
            partial(note_promise, database),
        )
    except PeerError as error:
        with database.write() as session:
            for delivery in session.scalars(_open(transaction_uid)).all():
                delivery.ask_at = later(_RETRY_S)
                note_outcome(session, Action.COMMIT, delivery, str(error))


def note_promise(database: Database, promise: CommitmentResult) -> None:
    with database.write() as session:
        for delivery in session.scalars(_open(promise.transaction_uid)).all():
            if delivery.object.sop_uid in promise.kept:
                delivery.ask_at, delivery.committed_at = None, now()
                note_outcome(session, Action.COMMIT, delivery, None)
            elif delivery.object.sop_uid in promise.failed:
                delivery.ask_at = delivery.transaction_uid = delivery.delivered_at = None
                # An archive hides what a rejection note names, so a replaced revision is not sent again.
                if delivery.object.revision.latest:
                    delivery.due_at = back_off(delivery.attempts, _MAX_RESEND_S)
                note_outcome(session, Action.COMMIT, delivery, "the destination does not commit to it")


def _open(transaction_uid: str) -> Select[Delivery]:
    return select(Delivery).where(Delivery.transaction_uid == transaction_uid, Delivery.ask_at.is_not(None))
