"""The transport that sends by STOW-RS."""

from collections.abc import Generator, Sequence
from contextlib import closing

from pulmonode.dicom_node.net.association import PeerError
from pulmonode.dicom_node.web import stow_client
from pulmonode.dicom_node.web.remote import RemoteService
from pulmonode.plugin.workflow.outbound.transport import Outcome, OutgoingObject, outcome_of


class StowTransport:
    def __init__(self, remote: RemoteService) -> None:
        self._remote = remote

    def send(self, objects: Sequence[OutgoingObject]) -> Generator[Outcome, None, None]:
        with closing(stow_client.send([item.path for item in objects], self._remote)) as errors:
            yield from map(outcome_of, errors)

    def echo(self) -> str | None:
        try:
            stow_client.echo(self._remote)
        except PeerError as error:
            return str(error)
        return None
