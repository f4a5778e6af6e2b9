"""From the settings to the network: how each peer is reached, and who may call us."""

import ssl
from base64 import b64encode
from functools import partial
from string import punctuation
from typing import TYPE_CHECKING
from urllib.parse import quote

from pulmonode.dicom_node.net.archive import Archive
from pulmonode.dicom_node.net.association import RemoteAE, UnreachableError
from pulmonode.dicom_node.net.incoming import Staging
from pulmonode.dicom_node.net.peers import AllowedCaller, Peer
from pulmonode.dicom_node.net.qr_scu import DimseArchive
from pulmonode.dicom_node.net.scp import Policy
from pulmonode.plugin.config.addresses import WebPeer
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.secrets import read_credential
from pulmonode.plugin.config.settings import Destination, Pacs, Remote, Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.workflow.outbound.dimse import DimseTransport
from pulmonode.plugin.workflow.outbound.transport import Transport

if TYPE_CHECKING:
    from pulmonode.dicom_node.web.remote import RemoteService

_LOOPBACK = [AllowedCaller.parse("*@127.0.0.0/8"), AllowedCaller.parse("*@::1")]


def transport_to(database: Database, settings: Settings, destination: Destination) -> Transport:
    """The libraries of a protocol are loaded only where it is used."""
    if isinstance(destination.address, WebPeer):
        from pulmonode.plugin.workflow.outbound.stow import StowTransport

        return StowTransport(_service_at(settings, destination))
    if destination.is_hl7:
        from pulmonode.plugin.workflow.outbound.hl7_transport import Hl7Transport

        return Hl7Transport(database, destination, settings.ae_title, _own_tls(settings, destination))
    return DimseTransport(link_to(settings, destination))


def archive_of(settings: Settings, pacs: Pacs) -> Archive:
    if isinstance(pacs.address, WebPeer):
        from pulmonode.dicom_node.web.archive import WebArchive

        return WebArchive(_service_at(settings, pacs))
    return DimseArchive(link_to(settings, pacs), pacs.method)


def link_to(settings: Settings, remote: Remote) -> RemoteAE:
    assert isinstance(remote.address, Peer)
    return RemoteAE(settings.ae_title, remote.address, _own_tls(settings, remote))


def policy_of(settings: Settings) -> Policy:
    """With no lists, programs on this machine may send and read. With one, only those on it may."""
    return Policy(
        ae_title=settings.ae_title,
        senders=settings.allowed_callers or _LOOPBACK,
        readers=settings.allowed_readers or ([] if settings.allowed_callers else _LOOPBACK),
        check_called_title=bool(settings.allowed_callers),
        max_associations=settings.max_associations,
        idle_s=settings.idle_s,
        staging=Staging(settings.spool_dir / ".incoming", settings.min_free_gb * 1e9),
    )


def listeners_of(settings: Settings) -> dict[int, ssl.SSLContext | None]:
    """The DICOM ports, each with its TLS context if it has one."""
    tls = settings.tls
    ports: dict[int, ssl.SSLContext | None] = {} if tls and tls.only else {settings.port: None}
    if tls and tls.port:
        ports[tls.port] = tls.context(server=True)
    return ports


def _own_tls(settings: Settings, remote: Remote) -> ssl.SSLContext | None:
    return settings.tls.context(server=False) if settings.tls and remote.tls else None


def _service_at(settings: Settings, remote: Remote) -> "RemoteService":
    """Without `tls = true`, HTTPS goes by the system's authorities, and shows no certificate of ours."""
    from pulmonode.dicom_node.web.remote import RemoteService

    tls = _own_tls(settings, remote)
    if not tls and remote.is_encrypted:
        tls = ssl.create_default_context()
    return RemoteService(str(remote.address), tls, partial(_authorization, remote), remote.proxy)


def _authorization(remote: Remote) -> str | None:
    try:
        if remote.token_file:
            return f"Bearer {quote(read_credential(remote.token_file).removeprefix('Bearer '), safe=punctuation)}"
        if remote.password_file:
            return "Basic " + b64encode(f"{remote.user}:{read_credential(remote.password_file)}".encode()).decode()
    except UserError as error:
        raise UnreachableError(str(error)) from error
    return None
