"""The transport that sends reports as HL7 v2 messages."""

import socket
import ssl
from collections.abc import Generator, Sequence

from pulmonode.dicom_node.net.association import UnreachableError
from pulmonode.plugin.config.addresses import Hl7Peer
from pulmonode.plugin.config.settings import Destination
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Delivery
from pulmonode.plugin.export.oru import Parties, Report, as_oru
from pulmonode.plugin.workflow.outbound import deliveries, mllp
from pulmonode.plugin.workflow.outbound.hl7_reports import reports_for
from pulmonode.plugin.workflow.outbound.transport import Answer, Outcome, OutgoingObject

_STORED = Outcome(Answer.STORED)
_UNANSWERED = Outcome(Answer.BUSY, "the message was not acknowledged")
_OUTCOMES = {
    "AA": _STORED,
    "CA": _STORED,
    "AE": Outcome(Answer.REFUSED, "HL7 acknowledgement AE: the listener's log has the cause"),
    "CR": Outcome(Answer.REFUSED, "HL7 acknowledgement CR: the listener's log has the cause"),
    "AR": Outcome(Answer.BUSY, "HL7 acknowledgement AR: the listener's log has the cause"),
    "CE": Outcome(Answer.BUSY, "HL7 acknowledgement CE: the listener's log has the cause"),
}


class Hl7Transport:
    def __init__(self, database: Database, destination: Destination, sender: str, tls: ssl.SSLContext | None) -> None:
        assert isinstance(destination.address, Hl7Peer)
        self._database = database
        self._destination = destination
        self._peer = destination.address
        self._parties = Parties(sender, destination.application, destination.facility)
        self._tls = tls

    def send(self, objects: Sequence[OutgoingObject]) -> Generator[Outcome, None, None]:
        """Each has a connection of its own, as some listeners hang up after one message."""
        outcome = _STORED
        for item in objects:
            if outcome.answer is not Answer.AWAY:
                try:
                    outcome = self._deliver(item.delivery_id)
                except UnreachableError as error:
                    outcome = Outcome(Answer.AWAY, str(error))
            yield outcome

    def echo(self) -> str | None:
        """HL7 has no message that is sure to do nothing, so this only connects."""
        try:
            with mllp.connect(self._peer, self._tls):
                return None
        except UnreachableError as error:
            return str(error)

    def _deliver(self, delivery_id: int) -> Outcome:
        with self._database.read() as session:
            delivery = session.get_one(Delivery, delivery_id)
            reports = reports_for(delivery.object.revision, delivery.destination, self._destination)
        if not reports:
            return Outcome(Answer.REFUSED, "no reader has reviewed it, and the destination takes only such reports")
        for report in reports:
            if not report.header.PatientID:
                return Outcome(Answer.REFUSED, "the images have no patient ID, which HL7 needs")
            with mllp.connect(self._peer, self._tls) as connection:
                outcome = self._offer(connection, report, delivery_id, is_last=report is reports[-1])
            if outcome.answer is not Answer.STORED:
                return outcome
        return _STORED

    def _offer(self, connection: socket.socket, report: Report, delivery_id: int, is_last: bool) -> Outcome:
        """From the moment that the last message leaves until it is turned down, the listener may have it."""
        with self._database.write() as session:
            delivery = session.get_one(Delivery, delivery_id)
            if not delivery.is_open:
                return Outcome(Answer.BUSY, "it was cancelled on its way")
            was_in_doubt = delivery.transaction_uid is not None
            if is_last:
                deliveries.mark_offered(delivery, report.control_id)
        code = mllp.exchange(connection, as_oru(report, self._parties), report.control_id)
        if not code:
            return _UNANSWERED
        if _OUTCOMES[code] is not _STORED and not was_in_doubt:
            with self._database.write() as session:
                deliveries.mark_offered(session.get_one(Delivery, delivery_id), None)
        return _OUTCOMES[code]
