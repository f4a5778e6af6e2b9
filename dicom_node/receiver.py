"""The storage SCP. It reads a few header fields and hands the bytes on undecoded."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Protocol

from pydicom import Dataset, uid
from pydicom.filereader import read_partial
from pydicom.tag import Tag
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.events import Event

from dicom_node.files import CT_CLASSES, text
from dicom_node.peers import AllowedCaller

VERIFICATION = "1.2.840.10008.1.1"
SUCCESS = 0x0000
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000

# In order of preference. Lossless compression leads, as a sender may be unable to undo it; what may be
# lossy comes last, so that a sender is never asked to degrade an image.
TRANSFER_SYNTAXES = [
    uid.JPEGLSLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
]
_MAX_PDU_BYTES = 1 << 20
_LAST_TAG = Tag("SeriesInstanceUID")


@dataclass(frozen=True)
class Caller:
    ae_title: str
    address: str


@dataclass(frozen=True)
class Arrival:
    """A received object. The header stops after SeriesInstanceUID."""

    caller: Caller
    association: int
    study_uid: str
    series_uid: str
    sop_uid: str
    is_ct: bool
    header: Dataset
    data: bytes


class Sink(Protocol):
    def store(self, arrival: Arrival) -> bool:
        """Keep the object so that it would survive a power cut, and say whether that worked."""

    def ended(self, association: int, released: bool) -> None: ...

    def turned_away(self, caller: Caller, why: str) -> None: ...


class Receiver:
    """Listens until stopped. With no `allowed` callers, any caller is admitted."""

    def __init__(
        self,
        sink: Sink,
        ae_title: str,
        address: tuple[str, int],
        allowed: Sequence[AllowedCaller],
        max_associations: int,
        idle_s: float,
    ) -> None:
        self._sink, self._allowed = sink, allowed
        self._ae = AE(ae_title)
        self._ae.require_called_aet = True
        self._ae.maximum_associations = max_associations
        self._ae.maximum_pdu_size = _MAX_PDU_BYTES
        self._ae.network_timeout = idle_s
        self._ae.add_supported_context(VERIFICATION)
        for context in AllStoragePresentationContexts:
            self._ae.add_supported_context(str(context.abstract_syntax), [*map(str, TRANSFER_SYNTAXES)])
        self._ae.start_server(
            address,
            block=False,
            evt_handlers=[
                (evt.EVT_CONN_OPEN, no_delay),
                (evt.EVT_REQUESTED, self._admit),
                (evt.EVT_REJECTED, self._rejected),
                (evt.EVT_C_STORE, self._store),
                (evt.EVT_RELEASED, lambda event: sink.ended(id(event.assoc), released=True)),
                (evt.EVT_ABORTED, lambda event: sink.ended(id(event.assoc), released=False)),
            ],
        )

    def stop(self) -> None:
        self._ae.shutdown()

    def _admit(self, event: Event) -> None:
        caller = _caller(event)
        if self._allowed and not any(allowed.admits(caller.ae_title, caller.address) for allowed in self._allowed):
            event.assoc.acse.send_reject(0x01, 0x01, 0x03)  # Permanent, by the user: calling AE title not recognised.
            self._sink.turned_away(caller, "not among the allowed callers")
            event.assoc.kill()

    def _rejected(self, event: Event) -> None:
        self._sink.turned_away(_caller(event), str(getattr(event.assoc.acceptor.primitive, "reason_str", "rejected")))

    def _store(self, event: Event) -> int | Dataset:
        data = event.encoded_dataset()
        try:
            header = read_partial(BytesIO(data), stop_when=lambda tag, vr, length: tag > _LAST_TAG)
        except Exception:  # A damaged object can fail anywhere in the parser.
            return self._refuse(event, CANNOT_UNDERSTAND, "the data set cannot be parsed")
        keywords = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
        if absent := [keyword for keyword in keywords if not text(header, keyword)]:
            return self._refuse(event, CANNOT_UNDERSTAND, f"{absent[0]} is missing")
        study_uid, series_uid, sop_uid = (text(header, keyword) for keyword in keywords)
        is_ct = event.request.AffectedSOPClassUID in CT_CLASSES
        arrival = Arrival(_caller(event), id(event.assoc), study_uid, series_uid, sop_uid, is_ct, header, data)
        if not self._sink.store(arrival):
            return self._refuse(event, OUT_OF_RESOURCES, "the object could not be stored; send it again later")
        return SUCCESS

    def _refuse(self, event: Event, status: int, why: str) -> Dataset:
        self._sink.turned_away(_caller(event), why)
        answer = Dataset()
        answer.Status, answer.ErrorComment = status, why
        return answer


def no_delay(event: Event) -> None:
    """Without this, each short DIMSE message waits 40 ms for a delayed acknowledgement."""
    assert event.assoc.dul.socket and event.assoc.dul.socket.socket
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _caller(event: Event) -> Caller:
    requestor = event.assoc.requestor
    return Caller(str(getattr(requestor.primitive, "calling_ae_title", "")).strip(), requestor.address)
