"""Send results by C-STORE."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydicom import dcmread, uid
from pynetdicom.association import Association

from pulmonode.dicom_node.net.association import PeerError, RemoteAE, accepts, check
from pulmonode.schema.outputs import OUTPUT_OF_KIND

RESULT_CLASSES = tuple(uid.UID(output.sop_class_uid) for output in OUTPUT_OF_KIND.values())
SENT_CLASSES = (*RESULT_CLASSES, uid.KeyObjectSelectionDocumentStorage)


def send(files: Sequence[Path], link: RemoteAE) -> Iterator[str | None]:
    """Send over one association. Yields, for each file, None once it is stored, or else why it was not."""
    answered = 0
    try:
        with link.associate(SENT_CLASSES) as association:
            for path in files:
                yield _store(association, path)
                answered += 1
    except PeerError as error:
        yield from [str(error)] * (len(files) - answered)


def _store(association: Association, path: Path) -> str | None:
    try:
        dataset = dcmread(path)
    except Exception as error:  # One lost or damaged file must not hold up the others.
        return f"the result file cannot be read: {type(error).__name__}"
    if not accepts(association, dataset.SOPClassUID):
        return f"{dataset.SOPClassUID.name} is not accepted"
    try:
        check(association.send_c_store(dataset), "C-STORE")
    except PeerError as error:
        return str(error)
    return None
