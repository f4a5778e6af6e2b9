"""The transport that sends by C-STORE."""

from collections.abc import Generator, Sequence
from contextlib import closing

from pulmonode.dicom_node.net import storage_scu
from pulmonode.dicom_node.net.association import PeerError, RemoteAE
from pulmonode.plugin.workflow.outbound.transport import Outcome, OutgoingObject, outcome_of


class DimseTransport:
    def __init__(self, remote: RemoteAE) -> None:
        self._remote = remote

    def send(self, objects: Sequence[OutgoingObject]) -> Generator[Outcome, None, None]:
        with closing(storage_scu.send([(item.path, item.sop_class_uid) for item in objects], self._remote)) as errors:
            yield from map(outcome_of, errors)

    def echo(self) -> str | None:
        try:
            self._remote.echo()
        except PeerError as error:
            return str(error)
        return None
