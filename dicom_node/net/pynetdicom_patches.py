"""Make a pynetdicom association quick, and bound its memory. This is the only module that reaches into its internals.

As it comes, it reads 4 KiB at a time, its two threads each sleep a millisecond between looks at their queues, and it
holds whatever a peer sends in memory.
"""

import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, Queue
from typing import Any, NamedTuple, Protocol

from pynetdicom import _config, evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AssociationSocket

MAX_PDU_BYTES = 1 << 20
_TOLERATED_PDU_BYTES = 4 * MAX_PDU_BYTES  # For senders that overlook the maximum that we announce.
_MAX_MESSAGE_BYTES = 1 << 20  # Of any command, and of any data set but an object's.
_MAX_UID_BYTES = 256
_POLL_S = 0.001
_REACTOR_WAIT_S = 0.004
_MAX_READ = 1 << 20
_IS_COMMAND = 0b01
_IS_LAST = 0b10
_INVALID_PDU = "Evt19"

_config.LOG_HANDLER_LEVEL = "none"  # Its handlers describe every message, whether or not anything is logged.


class StoreRequest(NamedTuple):
    message_id: int
    sop_class: str
    sop_uid: str
    syntax: str


class StoreAnswer(NamedTuple):
    status: int
    comment: str


class Reception(Protocol):
    """Takes the data set of one C-STORE request."""

    def write(self, fragment: memoryview) -> None: ...

    def answer(self) -> StoreAnswer:
        """Called after the last fragment."""

    def discard(self) -> None:
        """Called if the connection closes before the last fragment."""


def tune_socket(event: Event) -> socket.socket:
    """Send short messages at once, and give up on a peer that stops in the middle of one."""
    association = event.assoc
    wrapper = association.dul.socket
    assert wrapper and wrapper.socket
    wrapper.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    wrapper.socket.settimeout(association.network_timeout)
    wrapper.__class__ = _EagerSocket
    association.dul._run_loop_delay = 0
    association.dimse.msg_queue = _Inbox(association)
    return wrapper.socket


def stream_stores(association: Association, receive: Callable[[StoreRequest], Reception]) -> None:
    """Hand on each C-STORE's data set by fragments, and answer in the thread that read it."""
    assembler = _Assembler(association, receive)
    association.dimse.receive_primitive = assembler.take  # type: ignore[method-assign]
    association.bind(evt.EVT_CONN_CLOSE, assembler.close)


def stop_waiting_for_request(event: Event) -> None:
    """For a connection that has closed. Its thread would otherwise wait for an A-ASSOCIATE-RQ until a timeout."""
    if event.assoc.requestor.primitive is None and event.assoc.dul.to_user_queue.empty():
        event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]


class SharedContexts(list[PresentationContext]):
    """A server copies its contexts in depth for each association, which is slow. None is ever changed."""

    def __deepcopy__(self, memo: object) -> list[PresentationContext]:
        return list(self)


class _EagerSocket(AssociationSocket):
    _ahead = memoryview(b"")

    @property
    def ready(self) -> bool:
        """Waits for data in place of the sleep."""
        if self._ahead or super().ready:
            return True
        with suppress(OSError, ValueError):
            select.select([self.socket] if self.socket and self._is_connected else [], [], [], _POLL_S)
        return False

    def recv(self, nr_bytes: int) -> bytearray:
        assert self.socket
        if nr_bytes > _TOLERATED_PDU_BYTES:
            raise ConnectionAbortedError("the PDU is too long")
        data = bytearray()
        while missing := nr_bytes - len(data):
            if not self._ahead:
                self._ahead = memoryview(self.socket.recv(_MAX_READ))
                if not self._ahead:
                    break
            data += self._ahead[:missing]
            self._ahead = self._ahead[missing:]
        return data

    def send(self, bytestream: bytes) -> None:
        """Many senders hold a packet back until the last is acknowledged, which Linux puts off after each answer."""
        super().send(bytestream)
        with suppress(OSError):
            if self.socket:
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class _Inbox(Queue[Any]):
    def __init__(self, association: Association) -> None:
        super().__init__()
        self._association = association

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """The reactor asks without blocking, and can do so just after a request paused it. The reply is not its own."""
        with self.not_empty:
            if not block and not self.queue and self._association.is_acceptor:
                self.not_empty.wait(_REACTOR_WAIT_S)
            if not block and not (self.queue and self._association._reactor_checkpoint.is_set()):
                raise Empty
        return super().get(block, timeout)


class _Assembler:
    """Takes the fragments of an object's data set for itself, and passes all others to pynetdicom, up to a limit."""

    def __init__(self, association: Association, receive: Callable[[StoreRequest], Reception]) -> None:
        self._association = association
        self._receive = receive
        self._pass_on = association.dimse.receive_primitive
        self._message_bytes = 0
        self._store: tuple[StoreRequest, Reception] | None = None

    def take(self, primitive: P_DATA) -> None:
        for context_id, value in primitive.presentation_data_value_list:
            if self._store and value and not value[0] & _IS_COMMAND:
                self._take_data(*self._store, context_id, value)
                continue
            self._message_bytes += len(value)
            if self._store or not value or self._message_bytes > _MAX_MESSAGE_BYTES:
                self._association.dul.event_queue.put(_INVALID_PDU)
                return
            self._pass_on(_p_data(context_id, value))
            if request := self._store_request():
                self._association.dimse.message = None
                self._store = request, self._receive(request)
            if self._association.dimse.message is None:
                self._message_bytes = 0

    def close(self, event: Event) -> None:
        if self._store:
            self._store[1].discard()

    def _take_data(self, request: StoreRequest, reception: Reception, context_id: int, value: bytes) -> None:
        reception.write(memoryview(value)[1:])
        if value[0] & _IS_LAST:
            self._store = None
            command = store_response(request, reception.answer())
            self._association.dul.send_pdu(_p_data(context_id, bytes([_IS_COMMAND | _IS_LAST]) + command))

    def _store_request(self) -> StoreRequest | None:
        """The C-STORE request whose command has just been read, if it is a valid one."""
        message = self._association.dimse.message
        if not isinstance(message, C_STORE_RQ) or message.context_id not in self._association._accepted_cx:
            return None
        message_id = message.command_set.get("MessageID")
        sop_class = message.command_set.get("AffectedSOPClassUID")
        sop_uid = message.command_set.get("AffectedSOPInstanceUID")
        if not isinstance(message_id, int) or not sop_class or not sop_uid:
            return None
        syntax = self._association._accepted_cx[message.context_id].transfer_syntax[0]
        return StoreRequest(message_id, str(sop_class)[:_MAX_UID_BYTES], str(sop_uid)[:_MAX_UID_BYTES], syntax)


def _p_data(context_id: int, value: bytes) -> P_DATA:
    primitive = P_DATA()
    primitive.presentation_data_value_list.append((context_id, value))
    return primitive


def store_response(request: StoreRequest, answer: StoreAnswer) -> bytes:
    """A C-STORE-RSP as PS3.7 9.3.1.2 has it. Through pydicom, this alone takes a fifth of the time of a C-STORE."""
    numbers = {0x0100: 0x8001, 0x0120: request.message_id, 0x0800: 0x0101, 0x0900: answer.status}
    values = {element: struct.pack("<H", number) for element, number in numbers.items()}
    values[0x0002] = padded(request.sop_class)
    values[0x1000] = padded(request.sop_uid)
    if answer.comment:
        values[0x0902] = padded(answer.comment, b" ")
    command = b"".join(
        struct.pack("<HHI", 0, element, len(values[element])) + values[element] for element in sorted(values)
    )
    return struct.pack("<HHII", 0, 0, 4, len(command)) + command


def padded(text: str, filler: bytes = b"\0") -> bytes:
    encoded = text.encode("latin-1", "replace")
    return encoded + filler if len(encoded) % 2 else encoded
