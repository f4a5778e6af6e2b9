"""A checkpoint: a signed statement of where the chain stood."""

from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel

from pulmonode.dicom_node.series.spool import write_durably
from pulmonode.plugin.audit.chain import Link
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.secrets import secret
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.text_files import decode

FORMAT = 1
_KEY = "checkpoint"


class Checkpoint(BaseModel):
    """The signature is Ed25519 over `statement`. Keys and signatures are in hexadecimal."""

    format: int = FORMAT
    event: int
    hash: str
    time: str
    public_key: str
    signature: str = ""

    @property
    def statement(self) -> bytes:
        return f"pulmonode checkpoint {self.format} {self.event} {self.hash} {self.time}".encode()

    @property
    def link(self) -> Link:
        return Link(self.event, self.hash)

    @property
    def text(self) -> str:
        return self.model_dump_json(indent=2) + "\n"

    def is_signed_by(self, public_key: str) -> bool:
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
            key.verify(bytes.fromhex(self.signature), self.statement)
        except (InvalidSignature, ValueError):
            return False
        return True


def read(path: Path) -> Checkpoint:
    return parse(path.read_bytes(), str(path))


def parse(data: bytes, name: str) -> Checkpoint:
    try:
        checkpoint = Checkpoint.model_validate_json(decode(data, name, ValueError))
    except ValueError:
        raise UserError(f"{name} is not a checkpoint as `pulmonode audit checkpoint` writes it") from None
    if checkpoint.format > FORMAT:
        raise UserError(f"{name} was written by a newer release of Pulmonode")
    return checkpoint


def sign(settings: Settings, link: Link) -> Checkpoint:
    """Sign a link, and file it as the day's."""
    key = Ed25519PrivateKey.from_private_bytes(secret(settings, _KEY))
    moment = now()
    checkpoint = Checkpoint(event=link.event, hash=link.hash, time=f"{moment:%FT%TZ}", public_key=_public(key))
    checkpoint.signature = key.sign(checkpoint.statement).hex()
    write_durably(settings.checkpoint_dir / f"{moment:%F}.json", checkpoint.text.encode())
    return checkpoint


def filed(settings: Settings) -> list[Path]:
    """Each day's last, oldest first."""
    return sorted(settings.checkpoint_dir.glob("????-??-??.json"))


def newest(settings: Settings) -> Checkpoint | None:
    paths = filed(settings)
    return read(paths[-1]) if paths else None


def own_public_key(settings: Settings) -> str | None:
    path = settings.keys_dir / _KEY
    return _public(Ed25519PrivateKey.from_private_bytes(path.read_bytes())) if path.exists() else None


def _public(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()
