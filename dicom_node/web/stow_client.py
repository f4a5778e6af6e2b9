"""Send results by STOW-RS, one object to a request, so that each has an answer of its own."""

from collections.abc import Generator, Sequence
from http import HTTPStatus
from pathlib import Path

import requests
from pydicom import Dataset, dcmread

from pulmonode.dicom_node.net.association import BusyError, PeerError, UnreachableError
from pulmonode.dicom_node.web.parts import DICOM, DICOM_JSON
from pulmonode.dicom_node.web.remote import TIMEOUTS_S, RemoteService, peer_error, status_error

_OUT_OF_RESOURCES = range(0xA700, 0xA800)
_PROCESSING_FAILURE = 0x0110
_ALREADY_THERE = (0x0111, 0xB00E)  # The standard's duplicate SOP instance, and Azure's.


def send(paths: Sequence[Path], remote: RemoteService) -> Generator[PeerError | None, None, None]:
    """Yields for each file None once it is stored, or else why it was not.

    If the peer fails on a file and yet takes an empty request, the file is the cause, and the rest go on.
    """
    done = 0
    try:
        with remote.connect() as session:
            for path in paths:
                error = _store(remote, session, path)
                if isinstance(error, UnreachableError):
                    _ask_with_nothing(remote, session)
                    error = BusyError(f"this object was not taken ({error})")
                yield error
                done += 1
    except PeerError as outage:
        yield from (outage for _ in paths[done:])


def echo(remote: RemoteService) -> None:
    with remote.connect() as session:
        _ask_with_nothing(remote, session)


def _ask_with_nothing(remote: RemoteService, session: requests.Session) -> None:
    """A request without objects tries the URL and the right to store. A complaint about its body is to be expected."""
    headers = {"Content-Type": f'multipart/related; type="{DICOM}"; boundary=empty', "Accept": DICOM_JSON}
    response = session.post(f"{remote.url}/studies", b"--empty--\r\n", headers=headers, timeout=TIMEOUTS_S)
    error = _not_dicomweb(response) if response.ok else status_error(response.status_code)
    if isinstance(error, UnreachableError):
        raise error


def _store(remote: RemoteService, session: requests.Session, path: Path) -> PeerError | None:
    try:
        dataset = dcmread(path)
    except Exception as error:  # One lost or damaged file must not hold up the others.
        return PeerError(f"the result file cannot be read: {type(error).__name__}")
    # dicomweb-client hides the status, and the reasons in an answer that is an error. So the answer is read here.
    responses: list[requests.Response] = []
    session.hooks = {"response": [lambda response, **_: responses.append(response)]}
    session.headers["Accept"] = DICOM_JSON
    try:
        remote.client(session).store_instances([dataset])
    except (requests.HTTPError, ValueError, SyntaxError):
        if not responses:
            raise
    except requests.RequestException as error:
        return peer_error(error)
    return _verdict(responses[-1])


def _verdict(response: requests.Response) -> PeerError | None:
    failure = _failure_reason(response)
    if failure in _ALREADY_THERE:  # Our objects never change, so it is this one, whose first answer was lost.
        return None
    if failure is not None:
        kind = BusyError if failure in _OUT_OF_RESOURCES else PeerError
        return kind(f"STOW-RS failure reason 0x{failure:04X}")
    return _not_dicomweb(response) if response.ok else status_error(response.status_code)


def _failure_reason(response: requests.Response) -> int | None:
    """202 stands for a failure or a mere warning. If the answer does not say which, the object may not be there."""
    try:
        failed = Dataset.from_json(response.json()).get("FailedSOPSequence")
        return int(failed[0].get("FailureReason") or _PROCESSING_FAILURE) if failed else None
    except (ValueError, TypeError, AttributeError, LookupError):
        return _PROCESSING_FAILURE if response.status_code == HTTPStatus.ACCEPTED else None


def _not_dicomweb(response: requests.Response) -> PeerError | None:
    """A proxy's sign-in page comes with 200 too."""
    if "html" in response.headers.get("Content-Type", ""):
        return UnreachableError("the answer is a web page: check that the URL is the DICOMweb root")
    return None
