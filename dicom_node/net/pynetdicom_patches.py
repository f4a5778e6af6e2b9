"""Make a pynetdicom association quick. This is the only module that reaches into its internals.

As it comes, it reads 4 KiB at a time, and its two threads each sleep a millisecond between looks at their queues.
"""

import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, Queue
from typing import Any

from pynetdicom import _config
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AssociationSocket

_POLL_S = 0.001
_REACTOR_WAIT_S = 0.004
_MAX_READ = 1 << 20
_LAST_OF_COMMAND = b"\x03"

Answer = Callable[[C_STORE, str], tuple[int, str]]
"""From a request and its transfer syntax to a status and a comment."""

_config.LOG_HANDLER_LEVEL = "none"  # Its handlers describe every message, whether or not anything is logged.


def tune_socket(event: Event) -> socket.socket:
    """Send short messages at once, and give up on a peer that stops in the middle of one."""
    association, wrapper = event.assoc, event.assoc.dul.socket
    assert wrapper and wrapper.socket
    wrapper.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    wrapper.socket.settimeout(association.network_timeout)
    wrapper.__class__, association.dul._run_loop_delay = _EagerSocket, 0
    association.dimse.msg_queue = _Inbox(association)
    return wrapper.socket


def store_at_once(association: Association, answer: Answer) -> None:
    """Answer each C-STORE request in the thread that read it."""
    inbox = association.dimse.msg_queue
    assert isinstance(inbox, _Inbox)
    inbox.answer = answer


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
        self.answer: Answer | None = None

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        (context_id, message), association = item, self._association
        context = association._accepted_cx.get(context_id)
        if self.answer and context and isinstance(message, C_STORE) and message.is_valid_request:
            association.dul.send_pdu(_response(message, context_id, *self.answer(message, context.transfer_syntax[0])))
        else:
            super().put(item, block, timeout)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """The reactor asks without blocking, and can do so just after a request paused it. The reply is not its own."""
        with self.not_empty:
            if not block and not self.queue and self._association.is_acceptor:
                self.not_empty.wait(_REACTOR_WAIT_S)
            if not block and not (self.queue and self._association._reactor_checkpoint.is_set()):
                raise Empty
        return super().get(block, timeout)


def _response(request: C_STORE, context_id: int, status: int, comment: str) -> P_DATA:
    """A C-STORE-RSP as PS3.7 9.3.1.2 has it. Through pydicom, this alone takes a fifth of the time of a C-STORE."""
    numbers = {0x0100: 0x8001, 0x0120: request.MessageID, 0x0800: 0x0101, 0x0900: status}
    values = {element: struct.pack("<H", number) for element, number in numbers.items()}
    values |= {0x0002: padded(str(request.AffectedSOPClassUID)), 0x1000: padded(str(request.AffectedSOPInstanceUID))}
    values |= {0x0902: padded(comment, b" ")} if comment else {}
    command = b"".join(
        struct.pack("<HHI", 0, element, len(values[element])) + values[element] for element in sorted(values)
    )
    response = P_DATA()
    response.presentation_data_value_list.append(
        (context_id, _LAST_OF_COMMAND + struct.pack("<HHII", 0, 0, 4, len(command)) + command)
    )
    return response


def padded(text: str, filler: bytes = b"\0") -> bytes:
    return text.encode("latin-1", "replace") + filler * (len(text) % 2)
