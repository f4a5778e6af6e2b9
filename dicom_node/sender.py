"""Send results by C-STORE."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydicom import dcmread, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from dicom_node.peers import Peer
from dicom_node.receiver import no_delay

RESULT_CLASSES = (uid.Comprehensive3DSRStorage, uid.SegmentationStorage)
_CONNECT_S = 10
_ANSWER_S = 30


def send(
    files: Sequence[Path], calling: str, peer: Peer, classes: Sequence[str] = RESULT_CLASSES
) -> Iterator[str | None]:
    """Send over one association. Yields, for each file, None once it is stored, or else why it was not."""
    ae = AE(calling)
    ae.connection_timeout = _CONNECT_S
    ae.acse_timeout = ae.dimse_timeout = ae.network_timeout = _ANSWER_S
    for sop_class in classes:
        ae.add_requested_context(sop_class, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
    try:
        association = ae.associate(
            peer.host, peer.port, ae_title=peer.ae_title, evt_handlers=[(evt.EVT_CONN_OPEN, no_delay)]
        )
    except OSError:
        yield from ["the host name cannot be resolved"] * len(files)
        return
    try:
        for path in files:
            yield _store(association, path)
    finally:
        association.release()


def _store(association: Association, path: Path) -> str | None:
    if association.is_rejected:
        return "the association was rejected: check both AE titles"
    if not association.is_established:
        return "no result class is accepted" if association.rejected_contexts else "no association: is it running?"
    try:
        dataset = dcmread(path)
    except OSError as error:
        return f"the result file cannot be read: {error.strerror}"
    if not any(context.abstract_syntax == dataset.SOPClassUID for context in association.accepted_contexts):
        return f"{dataset.SOPClassUID.name} is not accepted"
    status = association.send_c_store(dataset).get("Status")
    if status is None:
        return "no answer to C-STORE"
    return None if code_to_category(status) in ("Success", "Warning") else f"C-STORE status 0x{status:04X}"
