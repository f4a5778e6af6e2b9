"""From the settings to the network: how each peer is reached, and who may call us."""

import ssl

from pulmonode.dicom_node.net.archive import Archive
from pulmonode.dicom_node.net.association import RemoteAE
from pulmonode.dicom_node.net.incoming import Staging
from pulmonode.dicom_node.net.peers import AllowedCaller
from pulmonode.dicom_node.net.qr_scu import DimseArchive
from pulmonode.dicom_node.net.scp import Policy
from pulmonode.plugin.config.settings import Destination, Pacs, Remote, Settings
from pulmonode.plugin.workflow.outbound.dimse import DimseTransport
from pulmonode.plugin.workflow.outbound.transport import Transport

_LOOPBACK = [AllowedCaller.parse("*@127.0.0.0/8"), AllowedCaller.parse("*@::1")]


def transport_to(settings: Settings, destination: Destination) -> Transport:
    return DimseTransport(link_to(settings, destination))


def archive_of(settings: Settings, pacs: Pacs) -> Archive:
    return DimseArchive(link_to(settings, pacs), pacs.method)


def link_to(settings: Settings, remote: Remote) -> RemoteAE:
    tls = settings.tls.context(server=False) if settings.tls and remote.tls else None
    return RemoteAE(settings.ae_title, remote.address, tls)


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
