"""Ask a destination to commit to what it was sent, and send again what it does not have."""

from functools import partial

from pydicom import uid
from sqlalchemy import Select, select

from pulmonode.dicom_node.net import commitment
from pulmonode.dicom_node.net.association import PeerError
from pulmonode.dicom_node.net.commitment import CommitmentResult
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Delivery, DeliveryState
from pulmonode.plugin.workflow.outbound import deliveries
from pulmonode.plugin.workflow.outbound.outbox import note_outcome
from pulmonode.plugin.workflow.outbound.peers import link_to

_BATCH = 100
_AWAITING = select(Delivery).where(Delivery.state == DeliveryState.AWAITING_COMMITMENT)


def ask_due(database: Database, settings: Settings, name: str) -> None:
    due = _AWAITING.where(Delivery.destination == name, Delivery.commit_due_at <= now())
    if not database.has(due):
        return
    transaction_uid = uid.generate_uid(None)
    with database.write() as session:
        batch = session.scalars(due.order_by(Delivery.commit_due_at).limit(_BATCH)).all()
        for delivery in batch:
            deliveries.ask_for_commitment(delivery, transaction_uid)
        objects = [(delivery.object.sop_class_uid, delivery.object.sop_uid) for delivery in batch]
    link = link_to(settings, settings.destinations_by_name[name])
    try:
        commitment.request(link, transaction_uid, objects, partial(note_commitment, database))
    except PeerError as error:
        with database.write() as session:
            for delivery in session.scalars(_asked_in(transaction_uid)).all():
                deliveries.ask_again_soon(delivery)
                note_outcome(session, Action.COMMIT, delivery, str(error))


def note_commitment(database: Database, result: CommitmentResult) -> None:
    with database.write() as session:
        for delivery in session.scalars(_asked_in(result.transaction_uid)).all():
            if delivery.object.sop_uid in result.committed:
                deliveries.mark_committed(delivery)
                note_outcome(session, Action.COMMIT, delivery, None)
            elif delivery.object.sop_uid in result.failed:
                deliveries.mark_not_kept(delivery)
                note_outcome(session, Action.COMMIT, delivery, "the destination does not commit to it")


def _asked_in(transaction_uid: str) -> Select[Delivery]:
    return _AWAITING.where(Delivery.transaction_uid == transaction_uid)
