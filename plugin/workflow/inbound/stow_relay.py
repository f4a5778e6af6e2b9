"""Bring STOW-RS requests from the console's process, which has the port and the tokens, to the one that has the spool.

The two share a pair of sockets. For each request the console hands a new socket over it. On that, it writes a line that
says who sends, then the body in frames as it comes, and reads the answer. An empty frame says that the body is whole.
"""

import json
import logging
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread
from typing import BinaryIO, NamedTuple

from pulmonode.dicom_node.net.incoming import Staging
from pulmonode.dicom_node.net.storage_scp import Caller, Sink
from pulmonode.dicom_node.web import stow_server
from pulmonode.dicom_node.web.parts import BodyError, BodyReception
from pulmonode.plugin.config.logs import describe

_WAKE_S = 0.3
_LENGTH = struct.Struct("!I")

log = logging.getLogger(__name__)


class StowRequest(NamedTuple):
    account: str
    token_label: str
    address: str
    content_type: str
    study_uid: str | None


class StowRelay:
    def __init__(self) -> None:
        self._service_end, self.console_end = socket.socketpair(type=socket.SOCK_DGRAM)
        self._service_end.settimeout(_WAKE_S)

    def take_next(self, sink: Sink, staging: Staging) -> None:
        """Wait a moment for a request, and answer it in a thread of its own."""
        with suppress(TimeoutError):
            _, descriptors, _, _ = socket.recv_fds(self._service_end, 1, 1)
            for descriptor in descriptors:
                connection = socket.socket(fileno=descriptor)
                Thread(target=_answer, args=(connection, sink, staging), daemon=True).start()

    def close(self) -> None:
        self._service_end.close()
        self.console_end.close()


@contextmanager
def handed_over(console_end: socket.socket, request: StowRequest) -> Iterator[socket.socket]:
    """The console's side. It is to write the body's frames to the socket, and read a `StowAnswer`."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            socket.send_fds(console_end, [b"."], [theirs.fileno()])
        ours.sendall(json.dumps(request).encode() + b"\n")
        yield ours


def framed(chunk: bytes) -> bytes:
    return _LENGTH.pack(len(chunk)) + chunk


def _unframed(stream: BinaryIO) -> Iterator[bytes]:
    while len(prefix := stream.read(_LENGTH.size)) == _LENGTH.size:
        (length,) = _LENGTH.unpack(prefix)
        if not length:
            return
        yield stream.read(length)
    raise BodyError("the body stopped coming")


def _answer(connection: socket.socket, sink: Sink, staging: Staging) -> None:
    try:
        with connection, connection.makefile("rb") as stream:
            request = StowRequest(*json.loads(stream.readline()))
            caller = Caller(request.account, request.address, f"STOW-RS with the token {request.token_label}")
            chunks = _unframed(stream)
            reception = BodyReception(sink, staging, caller, request.study_uid)
            answer = stow_server.store(reception, request.content_type, chunks)
            for _ in chunks:  # A sender reads the answer only once it has sent everything.
                pass
            connection.sendall(json.dumps(answer).encode())
    except (ConnectionError, BodyError):
        pass  # The sender has gone, and the transfer was closed as aborted.
    except Exception as error:
        log.error("a STOW-RS request failed: %s", describe(error))
