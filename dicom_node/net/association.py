"""Open an association with a peer, or say why that failed."""

import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from pulmonode.dicom_node.net.peers import Peer
from pulmonode.dicom_node.net.pynetdicom_patches import MAX_PDU_BYTES, tune_socket

SUCCESS = 0x0000
PENDING = 0xFF00
VERIFICATION = "1.2.840.10008.1.1"
UNCOMPRESSED = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
CONNECT_S = 10
_OUT_OF_RESOURCES = range(0xA700, 0xA800)


class PeerError(Exception):
    """An exchange with a peer that went wrong. The message holds no patient data."""


class UnreachableError(PeerError):
    """The peer was not reached at all, so the same request may work later."""


class BrokenOffError(UnreachableError):
    """The peer aborted, or fell silent, after it had accepted the association."""


class BusyError(PeerError):
    """The peer is out of resources, for now."""


@dataclass(frozen=True)
class RemoteAE:
    """How we reach a peer."""

    calling: str
    peer: Peer
    tls: ssl.SSLContext | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {"ae_title": self.peer.ae_title, "tls_args": self.tls and (self.tls, self.peer.host)}

    @contextmanager
    def associate(
        self,
        classes: Sequence[str],
        extra: Sequence[tuple[str, str]] = (),
        roles: Sequence[Any] = (),
        handlers: Mapping[Any, Any] | None = None,
        answer_s: float = 30,
    ) -> Iterator[Association]:
        """`classes` are proposed uncompressed; `extra` adds pairs of a class and a transfer syntax."""
        ae = AE(self.calling)
        ae.connection_timeout = CONNECT_S
        ae.acse_timeout = 2 * CONNECT_S
        ae.dimse_timeout = ae.network_timeout = answer_s
        for sop_class in classes:
            ae.add_requested_context(sop_class, list(UNCOMPRESSED))
        for sop_class, syntax in extra:
            ae.add_requested_context(sop_class, syntax)
        bound = [(evt.EVT_CONN_OPEN, tune_socket), *(handlers or {}).items()]
        options: dict[str, Any] = self.options | {
            "max_pdu": MAX_PDU_BYTES,
            "ext_neg": list(roles),
            "evt_handlers": bound,
        }
        try:
            association = ae.associate(self.peer.host, self.peer.port, **options)
        except OSError as error:
            raise UnreachableError("the host name cannot be resolved") from error
        if association.is_rejected:
            raise UnreachableError("the association was rejected: check both AE titles, and the peer's list of callers")
        if not association.is_established:
            if association.rejected_contexts:
                raise PeerError(f"{uid.UID(classes[0]).name} is not accepted")
            also = ", and that both sides trust the other's certificate for this host" if self.tls else ""
            raise UnreachableError(f"no association: check that the peer runs at this address and port{also}")
        try:
            yield association
        except RuntimeError as error:  # pynetdicom's word for an association that ended under it.
            raise BrokenOffError("the association broke off") from error
        finally:
            association.release()

    def echo(self) -> None:
        with self.associate([VERIFICATION]) as association:
            check(association.send_c_echo(), "C-ECHO")

    def refuses(self, classes: Sequence[str]) -> list[str]:
        """The names of the SOP classes that the peer does not accept."""
        with self.associate([VERIFICATION, *classes]) as association:
            return [uid.UID(sop_class).name for sop_class in classes if not accepts(association, sop_class)]


def accepts(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


def check(answer: Dataset, what: str) -> None:
    if "Status" not in answer:
        raise BrokenOffError(f"no answer to {what}")
    if answer.Status in _OUT_OF_RESOURCES:
        raise BusyError(f"{what} status 0x{answer.Status:04X}")
    if code_to_category(answer.Status) not in ("Success", "Warning", "Pending"):
        raise PeerError(f"{what} status 0x{answer.Status:04X}")
