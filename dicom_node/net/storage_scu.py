"""Send results by C-STORE."""

from collections import deque
from collections.abc import Generator, Sequence
from pathlib import Path

from pydicom import dcmread, uid
from pynetdicom.association import Association

from pulmonode.dicom_node.net.association import BrokenOffError, PeerError, RemoteAE, UnreachableError, accepts, check
from pulmonode.schema.outputs import OUTPUT_OF_KIND

RESULT_CLASSES = tuple(uid.UID(output.sop_class_uid) for output in OUTPUT_OF_KIND.values())
SENT_CLASSES = (*RESULT_CLASSES, uid.KeyObjectSelectionDocumentStorage)


def send(files: Sequence[tuple[Path, str]], link: RemoteAE) -> Generator[PeerError | None, None, None]:
    """Send files, each given with its SOP class. Yields for each None once it is stored, or else why it was not.

    If the peer breaks off on a file and then takes a new association, the file is the cause, and the rest go on.
    """
    left = deque(files)
    broke_off = False
    while left:
        try:
            with link.associate(SENT_CLASSES) as association:
                if broke_off:
                    _, sop_class = left.popleft()
                    yield PeerError(f"the association broke off on {uid.UID(sop_class).name}")
                while left:
                    error = _store(association, *left[0])
                    left.popleft()
                    yield error
        except BrokenOffError:
            broke_off = True
        except UnreachableError as outage:
            yield from (outage for _ in left)
            return
        except PeerError:
            yield from (_not_accepted(sop_class) for _, sop_class in left)
            return


def _store(association: Association, path: Path, sop_class: str) -> PeerError | None:
    if not accepts(association, sop_class):
        return _not_accepted(sop_class)
    try:
        answer = association.send_c_store(dcmread(path))
    except RuntimeError:  # The association has ended.
        raise
    except Exception as error:  # One lost or damaged file must not hold up the others.
        return PeerError(f"the result file cannot be read: {type(error).__name__}")
    try:
        check(answer, "C-STORE")
    except BrokenOffError:
        raise
    except PeerError as error:
        return error
    return None


def _not_accepted(sop_class: str) -> PeerError:
    return PeerError(f"{uid.UID(sop_class).name} is not accepted")
