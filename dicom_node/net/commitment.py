"""Storage commitment, as the one who asks: does the archive promise to keep our results?"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.events import Event

from pulmonode.dicom_node.net.association import SUCCESS, RemoteAE, check
from pulmonode.dicom_node.references import reference_to
from pulmonode.dicom_node.series.files import text, value

COMMITMENT = "1.2.840.10008.1.20.1"
_WELL_KNOWN_INSTANCE = "1.2.840.10008.1.20.1.1"
_REQUEST = 1
_LINGER_S = 1


@dataclass(frozen=True)
class CommitmentResult:
    """The archive's answer, by SOP instance UID."""

    transaction_uid: str
    committed: set[str]
    failed: set[str]


def request(
    link: RemoteAE, transaction_uid: str, objects: Sequence[tuple[str, str]], note: Callable[[CommitmentResult], None]
) -> None:
    """Ask about (class, instance) pairs. An answer on this association goes to `note`; most come on a new one."""
    action = Dataset()
    action.TransactionUID = transaction_uid
    action.ReferencedSOPSequence = [reference_to(*pair) for pair in objects]
    with link.associate([COMMITMENT], handlers={evt.EVT_N_EVENT_REPORT: partial(take_answer, note)}) as association:
        check(association.send_n_action(action, _REQUEST, COMMITMENT, _WELL_KNOWN_INSTANCE)[0], "N-ACTION")
        time.sleep(_LINGER_S)


def take_answer(note: Callable[[CommitmentResult], None], event: Event) -> tuple[int, None]:
    report = event.event_information
    committed, failed = (
        {text(item, "ReferencedSOPInstanceUID") for item in value(report, keyword) or []}
        for keyword in ("ReferencedSOPSequence", "FailedSOPSequence")
    )
    note(CommitmentResult(text(report, "TransactionUID"), committed, failed))
    return SUCCESS, None
