"""Send HL7 v2 messages over MLLP, and read their acknowledgements."""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import hl7

from pulmonode.dicom_node.net.association import CONNECT_S, UnreachableError
from pulmonode.plugin.config.addresses import Hl7Peer

ACK_S = 30
ACK_CODES = ("AA", "AE", "AR", "CA", "CE", "CR")
_START = b"\x0b"
_END = b"\x1c\r"
_MAX_ACK_BYTES = 1 << 20
_ALERT_S = 0.3
_TLS_FAILED = "TLS failed: check that both sides trust the other's certificate for this host"


@contextmanager
def connect(peer: Hl7Peer, tls: ssl.SSLContext | None) -> Iterator[socket.socket]:
    try:
        connection = socket.create_connection((peer.host, peer.port), CONNECT_S)
    except OSError:
        raise UnreachableError("no connection: check that the listener runs at this address and port") from None
    try:
        if tls:
            connection = tls.wrap_socket(connection, server_hostname=peer.host)
            _await_alert(connection)
    except OSError:
        connection.close()
        raise UnreachableError(_TLS_FAILED) from None
    with connection:
        yield connection


def exchange(connection: socket.socket, message: bytes, control_id: str) -> str | None:
    """The code of the message's own acknowledgement, or None if none came. Those of other messages are passed over."""
    deadline = time.monotonic() + ACK_S
    received = b""
    with suppress(OSError):
        connection.settimeout(ACK_S)
        connection.sendall(_START + message + _END)
        while len(received) < _MAX_ACK_BYTES and (left_s := deadline - time.monotonic()) > 0:
            connection.settimeout(left_s)
            more = connection.recv(1 << 16)
            if not more:
                break
            *blocks, received = (received + more).split(_END[:1])
            for block in blocks:
                if code := _code_for(control_id, block.rpartition(_START)[2]):
                    return code
    return None


def _await_alert(connection: socket.socket) -> None:
    """In TLS 1.3, a listener turns down our certificate only after the handshake seems done."""
    connection.settimeout(_ALERT_S)
    with suppress(TimeoutError):
        if not connection.recv(1):
            raise ConnectionResetError


def _code_for(control_id: str, block: bytes) -> str | None:
    try:
        answer = hl7.parse(block.decode("latin-1").replace("\r\n", "\r").replace("\n", "\r")).segment("MSA")
        code = str(answer[1]).strip()
        answered_id = str(answer[2]).strip()
    except Exception:  # What is not HL7 can fail anywhere in the parser.
        return None
    # A listener that could not read a message cannot name it either.
    is_ours = answered_id == control_id or (not answered_id and code not in ("AA", "CA"))
    return code if is_ours and code in ACK_CODES else None
