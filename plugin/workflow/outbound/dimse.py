"""The transport that sends by C-STORE."""

from collections.abc import Generator, Sequence
from contextlib import closing

from pulmonode.dicom_node.net import storage_scu
from pulmonode.dicom_node.net.association import BusyError, PeerError, RemoteAE, UnreachableError
from pulmonode.plugin.workflow.outbound.transport import Answer, Outcome, OutgoingObject


class DimseTransport:
    def __init__(self, remote: RemoteAE) -> None:
        self._remote = remote

    def send(self, objects: Sequence[OutgoingObject]) -> Generator[Outcome, None, None]:
        with closing(storage_scu.send([(item.path, item.sop_class_uid) for item in objects], self._remote)) as errors:
            for error in errors:
                yield Outcome(_answer_for(error), str(error)) if error else Outcome(Answer.STORED)

    def echo(self) -> str | None:
        try:
            self._remote.echo()
        except PeerError as error:
            return str(error)
        return None


def _answer_for(error: PeerError) -> Answer:
    if isinstance(error, UnreachableError):
        return Answer.AWAY
    return Answer.BUSY if isinstance(error, BusyError) else Answer.REFUSED
