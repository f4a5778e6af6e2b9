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


@dataclass(frozen=True)
class Peer:
    ae_title: str
    host: str
    port: int

    @classmethod
    def parse(cls, written: str) -> Self:
        match = re.fullmatch(r"(.+)@\s*(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))\s*:\s*([0-9]{1,5})", written.strip())
        if not match or not 0 < int(match[4]) < 65536:
            raise ValueError(f"{written!r} is not a destination: write AET@HOST:PORT, such as PACS@10.0.0.5:104")
        return cls(check_ae_title(match[1]), match[2] or match[3], int(match[4]))

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.ae_title}@{host}:{self.port}"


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
