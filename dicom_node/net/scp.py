"""The listening node: who is admitted, and to which services."""

import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.events import Event

from pulmonode.dicom_node.net import qr_scp
from pulmonode.dicom_node.net.association import CONNECT_S, MAX_PDU_BYTES, UNCOMPRESSED, VERIFICATION
from pulmonode.dicom_node.net.commitment import COMMITMENT, CommitmentResult, take_answer
from pulmonode.dicom_node.net.peers import AllowedCaller
from pulmonode.dicom_node.net.pynetdicom_patches import SharedContexts, tune_socket
from pulmonode.dicom_node.net.storage_scp import TRANSFER_SYNTAXES, Caller, Sink, caller_of, take_objects
from pulmonode.dicom_node.net.storage_scu import RESULT_CLASSES


@dataclass(frozen=True)
class Policy:
    """Senders may store and echo. Readers may also query and retrieve."""

    ae_title: str
    senders: Sequence[AllowedCaller]
    readers: Sequence[AllowedCaller]
    check_called_title: bool
    max_associations: int
    idle_s: float


class Receiver:
    def __init__(
        self, policy: Policy, sink: Sink, catalogue: qr_scp.Catalogue, note_promise: Callable[[CommitmentResult], None]
    ) -> None:
        self._policy, self._sink = policy, sink
        self._ae = ae = AE(policy.ae_title)
        ae.require_called_aet = policy.check_called_title
        ae.maximum_associations, ae.maximum_pdu_size = policy.max_associations, MAX_PDU_BYTES
        ae.network_timeout, ae.connection_timeout = policy.idle_s, CONNECT_S
        for sop_class in (VERIFICATION, *qr_scp.QUERY_CLASSES):
            ae.add_supported_context(sop_class)
        ae.add_supported_context(COMMITMENT, list(UNCOMPRESSED), scu_role=True, scp_role=True)
        for sop_class in {str(context.abstract_syntax) for context in AllStoragePresentationContexts}:
            # Results are fetched as they were written. Scanners send compressed Secondary Captures too.
            ours = sop_class in RESULT_CLASSES
            syntaxes = list(dict.fromkeys([*UNCOMPRESSED, *TRANSFER_SYNTAXES])) if ours else TRANSFER_SYNTAXES
            ae.add_supported_context(sop_class, syntaxes, scu_role=ours or None, scp_role=ours or None)
        self._handlers: dict[Any, Callable[[Event], Any]] = {
            evt.EVT_CONN_OPEN: self._connected,
            evt.EVT_REQUESTED: self._admit,
            evt.EVT_REJECTED: self._rejected,
            evt.EVT_RELEASED: lambda event: sink.ended(id(event.assoc), released=True),
            evt.EVT_ABORTED: lambda event: sink.ended(id(event.assoc), released=False),
            evt.EVT_C_FIND: partial(qr_scp.answer_find, catalogue),
            evt.EVT_C_MOVE: partial(qr_scp.answer_move, catalogue),
            evt.EVT_C_GET: partial(qr_scp.answer_get, catalogue),
            evt.EVT_N_EVENT_REPORT: partial(take_answer, note_promise),
        }

    def listen(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> None:
        handlers: Any = list(self._handlers.items())
        server = self._ae.start_server((host, port), block=False, ssl_context=tls, evt_handlers=handlers)
        assert server
        server.contexts = SharedContexts(server.contexts)

    def stop(self) -> None:
        self._ae.shutdown()

    def _connected(self, event: Event) -> None:
        connection = tune_socket(event)
        take_objects(self._sink, event)
        if isinstance(connection, ssl.SSLSocket):
            try:
                connection.do_handshake()
            except OSError as error:
                connection.close()
                cause = getattr(error, "reason", None) or type(error).__name__
                self._sink.turned_away(Caller("", event.assoc.requestor.address), f"TLS failed: {cause}")

    def _admit(self, event: Event) -> None:
        caller, acceptor = caller_of(event), event.assoc.acceptor
        sender, reader = (
            any(allowed.admits(caller.ae_title, caller.address) for allowed in listed)
            for listed in (self._policy.senders, self._policy.readers)
        )
        if not (sender or reader):
            event.assoc.acse.send_reject(0x01, 0x01, 0x03)  # Permanent, by the user: calling AE title not recognised.
            self._sink.turned_away(caller, "not among the allowed callers")
            event.assoc.kill()
        elif not reader:
            offered = acceptor.supported_contexts
            acceptor.supported_contexts = [one for one in offered if one.abstract_syntax not in qr_scp.QUERY_CLASSES]

    def _rejected(self, event: Event) -> None:
        self._sink.turned_away(caller_of(event), str(getattr(event.assoc.acceptor.primitive, "reason_str", "rejected")))
