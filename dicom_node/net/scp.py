"""The listening node: who is admitted, and to which services."""

import logging
import socket
import ssl
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from ipaddress import ip_address
from typing import Any

from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.events import Event

from pulmonode.dicom_node.net import qr_scp
from pulmonode.dicom_node.net.association import CONNECT_S, UNCOMPRESSED, VERIFICATION
from pulmonode.dicom_node.net.commitment import COMMITMENT, CommitmentResult, take_answer
from pulmonode.dicom_node.net.incoming import Staging
from pulmonode.dicom_node.net.peers import AllowedCaller
from pulmonode.dicom_node.net.pynetdicom_patches import (
    MAX_PDU_BYTES,
    SharedContexts,
    stop_waiting_for_request,
    tune_socket,
)
from pulmonode.dicom_node.net.slots import Slots
from pulmonode.dicom_node.net.storage_scp import TRANSFER_SYNTAXES, Caller, Sink, caller_of, take_objects
from pulmonode.dicom_node.net.storage_scu import RESULT_CLASSES

_BACKLOG = 128
# The result, source and reason of an A-ASSOCIATE-RJ.
_CALLER_UNKNOWN = (0x01, 0x01, 0x03)
_LIMIT_EXCEEDED = (0x02, 0x03, 0x02)
_SYNTAXES_UNSUPPORTED = 0x04

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Policy:
    """Senders may store and echo. Readers may also query and retrieve."""

    ae_title: str
    senders: Sequence[AllowedCaller]
    readers: Sequence[AllowedCaller]
    check_called_title: bool
    max_associations: int
    idle_s: float
    staging: Staging

    def knows(self, address: str) -> bool:
        return any(ip_address(address) in allowed.network for allowed in (*self.senders, *self.readers))


class Receiver:
    def __init__(
        self,
        policy: Policy,
        sink: Sink,
        catalogue: qr_scp.Catalogue,
        note_commitment: Callable[[CommitmentResult], None],
    ) -> None:
        self._policy = policy
        self._sink = sink
        self._slots = Slots(policy.max_associations)
        self._ae = _application_entity(policy)
        self._handlers: dict[Any, Callable[[Event], Any]] = {
            evt.EVT_CONN_OPEN: self._connected,
            evt.EVT_CONN_CLOSE: self._closed,
            evt.EVT_REQUESTED: self._admit,
            evt.EVT_ACCEPTED: self._accepted,
            evt.EVT_REJECTED: self._rejected,
            evt.EVT_RELEASED: partial(self._ended, released=True),
            evt.EVT_ABORTED: partial(self._ended, released=False),
            evt.EVT_C_FIND: partial(qr_scp.answer_find, catalogue),
            evt.EVT_C_MOVE: partial(qr_scp.answer_move, catalogue),
            evt.EVT_C_GET: partial(qr_scp.answer_get, catalogue),
            evt.EVT_N_EVENT_REPORT: partial(take_answer, note_commitment),
        }
        policy.staging.clear()

    def listen(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> None:
        handlers: Any = list(self._handlers.items())
        server = self._ae.start_server((host, port), block=False, ssl_context=tls, evt_handlers=handlers)
        assert server and server.socket
        server.contexts = SharedContexts(server.contexts)
        server.socket.listen(_BACKLOG)

    def stop(self) -> None:
        self._ae.shutdown()

    def _connected(self, event: Event) -> None:
        connection = tune_socket(event)
        take_objects(self._sink, self._policy.staging, event)
        address = event.assoc.requestor.address
        if not self._slots.connect(event.assoc, address if self._policy.knows(address) else None):
            self._hang_up(connection, address, "too many connections that have not said who calls")
        elif isinstance(connection, ssl.SSLSocket):
            try:
                connection.do_handshake()
            except OSError as error:
                self._hang_up(connection, address, f"TLS failed: {getattr(error, 'reason', 0) or type(error).__name__}")

    def _hang_up(self, connection: socket.socket, address: str, why: str) -> None:
        connection.close()
        self._sink.turned_away(Caller("", address), why)

    def _closed(self, event: Event) -> None:
        self._slots.free(event.assoc)
        stop_waiting_for_request(event)

    def _admit(self, event: Event) -> None:
        caller = caller_of(event)
        is_sender = any(allowed.admits(caller.ae_title, caller.address) for allowed in self._policy.senders)
        is_reader = any(allowed.admits(caller.ae_title, caller.address) for allowed in self._policy.readers)
        if not (is_sender or is_reader):
            self._reject(event, _CALLER_UNKNOWN, "not among the allowed callers")
        elif not self._slots.admit(event.assoc, caller):
            self._reject(event, _LIMIT_EXCEEDED, "the limit of associations, or of this caller's share, is reached")
        elif not is_reader:
            acceptor = event.assoc.acceptor
            acceptor.supported_contexts = [
                context
                for context in acceptor.supported_contexts
                if context.abstract_syntax not in qr_scp.QUERY_CLASSES
            ]

    def _reject(self, event: Event, codes: tuple[int, int, int], why: str) -> None:
        event.assoc.acse.send_reject(*codes)
        self._sink.turned_away(caller_of(event), why)
        event.assoc.kill()

    def _accepted(self, event: Event) -> None:
        """A sender says nothing of the objects that it cannot send for want of a context, so we do."""
        caller = caller_of(event)
        proposed = {context.context_id: context for context in event.assoc.requestor.requested_contexts}
        for context in event.assoc.rejected_contexts:
            what = _name(context.abstract_syntax)
            if context.result == _SYNTAXES_UNSUPPORTED:
                what += " in " + " or ".join(map(_name, proposed[context.context_id].transfer_syntax[:8]))
            _log_once(caller, what)
        if not event.assoc.accepted_contexts:
            self._sink.turned_away(caller, "none of its SOP classes and transfer syntaxes is accepted")

    def _rejected(self, event: Event) -> None:
        self._sink.turned_away(caller_of(event), str(getattr(event.assoc.acceptor.primitive, "reason_str", "rejected")))

    def _ended(self, event: Event, released: bool) -> None:
        self._slots.free(event.assoc)
        self._sink.ended(id(event.assoc), released)


def _application_entity(policy: Policy) -> AE:
    ae = AE(policy.ae_title)
    ae.require_called_aet = policy.check_called_title
    ae.maximum_associations = sys.maxsize  # Its own count takes in every open connection. Slots does the counting.
    ae.maximum_pdu_size = MAX_PDU_BYTES
    ae.network_timeout = policy.idle_s
    ae.connection_timeout = CONNECT_S
    for sop_class in (VERIFICATION, *qr_scp.QUERY_CLASSES):
        ae.add_supported_context(sop_class, [*UNCOMPRESSED, uid.ExplicitVRBigEndian])
    ae.add_supported_context(COMMITMENT, list(UNCOMPRESSED), scu_role=True, scp_role=True)
    for sop_class in {str(context.abstract_syntax) for context in AllStoragePresentationContexts}:
        if sop_class in RESULT_CLASSES:
            # Results are fetched as they were written. Scanners send compressed Secondary Captures too.
            syntaxes = list(dict.fromkeys([*UNCOMPRESSED, *TRANSFER_SYNTAXES]))
            ae.add_supported_context(sop_class, syntaxes, scu_role=True, scp_role=True)
        else:
            ae.add_supported_context(sop_class, TRANSFER_SYNTAXES)
    return ae


def _name(known: uid.UID | None) -> str:
    return ascii(known.name if known else "")


@lru_cache(maxsize=4096)
def _log_once(caller: Caller, what: str) -> None:
    log.warning("%r at %s proposed %s, which is not accepted", caller.ae_title, caller.address, what)
