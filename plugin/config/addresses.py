"""A peer's address, whose form says which protocol it speaks."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from pulmonode.dicom_node.net.peers import Peer, endpoint, parse_endpoint

_HTTP_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class WebPeer:
    """A DICOMweb service, by its root URL."""

    url: str

    @property
    def is_https(self) -> bool:
        return self.url.startswith("https:")

    def __str__(self) -> str:
        return self.url


@dataclass(frozen=True)
class Hl7Peer:
    """An MLLP listener."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"mllp://{endpoint(self.host, self.port)}"


AnyPeer = Peer | WebPeer | Hl7Peer


def parse_address(written: str) -> AnyPeer:
    scheme, is_url, rest = written.strip().partition("://")
    if not is_url:
        return Peer.parse(written)
    if scheme.lower() in _HTTP_PORTS:
        return WebPeer(check_url(written).rstrip("/").removesuffix("/studies"))
    if scheme.lower() != "mllp":
        raise ValueError(f"{scheme}:// is no protocol of ours: write AET@HOST:PORT, https://..., or mllp://HOST:PORT")
    place = parse_endpoint(rest.rstrip("/"))
    if not place:
        raise ValueError("write an HL7 listener as mllp://HOST:PORT, such as mllp://10.0.0.8:2575")
    return Hl7Peer(*place)


def check_url(written: str) -> str:
    """Addresses are logged and shown, so one with a password is refused, and is not quoted."""
    url = urlsplit(written.strip())
    if "@" in url.netloc or url.query or url.fragment:
        raise ValueError("a URL may hold no user, password, query or fragment: credentials have settings of their own")
    has_port = re.search(r":[^\]]*$", url.netloc)
    place = url.netloc if has_port else f"{url.netloc}:{_HTTP_PORTS.get(url.scheme)}"
    if url.scheme not in _HTTP_PORTS or not parse_endpoint(place) or re.search(r"\s", url.geturl()):
        raise ValueError(f"{written!r} is not a URL: write it like https://pacs.example.org/dicom-web")
    return url.geturl()
