"""Other DICOM nodes: where to send, and who may call."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Self


def check_ae_title(title: str) -> str:
    title = title.strip()
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title):
        raise ValueError(f"{title!r} is not an AE title: use 1 to 16 ASCII characters, without a backslash")
    return title


def parse_endpoint(written: str) -> tuple[str, int] | None:
    match = re.fullmatch(r"\s*(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))\s*:\s*([0-9]{1,5})\s*", written)
    return (match[1] or match[2], int(match[3])) if match and 0 < int(match[3]) < 65536 else None


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Peer:
    ae_title: str
    host: str
    port: int

    @classmethod
    def parse(cls, written: str) -> Self:
        title, _, place = written.strip().rpartition("@")
        if not title or not (found := parse_endpoint(place)):
            raise ValueError(f"{written!r} is not a destination: write AET@HOST:PORT, such as PACS@10.0.0.5:104")
        return cls(check_ae_title(title), *found)

    def __str__(self) -> str:
        return f"{self.ae_title}@{endpoint(self.host, self.port)}"


@dataclass(frozen=True)
class AllowedCaller:
    """An AE title, or * for any, at an address or in a network."""

    ae_title: str
    network: IPv4Network | IPv6Network

    @classmethod
    def parse(cls, written: str) -> Self:
        title, _, address = written.rpartition("@")
        try:
            return cls(check_ae_title(title), ip_network(address.strip(), strict=False))
        except ValueError:
            raise ValueError(
                f"{written!r} is not a caller: write AET@ADDRESS, such as CT1@10.0.0.7 or *@10.0.0.0/24"
            ) from None

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.network}"

    def admits(self, ae_title: str, address: str) -> bool:
        return self.ae_title in ("*", ae_title) and ip_address(address) in self.network
