"""Signed statements of where the chain stood. Kept elsewhere, they expose a cut tail or a rewritten chain."""

from collections.abc import Iterable
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel

from pulmonode.dicom_node.series.spool import write_durably
from pulmonode.plugin.audit.chain import Link, Verdict, last_link, verify
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.secrets import secret
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import AuditEvent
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


def make(database: Database, settings: Settings) -> Checkpoint:
    """Sign the end of the chain, once it is seen to continue the last checkpoint, and file it as the day's."""
    earlier = [read(path) for path in _kept(settings)[-1:]]
    with database.read() as session:
        last = last_link(session)
        if not earlier:
            fault = verify(session).fault
        elif (event := session.get(AuditEvent, earlier[0].event)) and event.hash == earlier[0].hash:
            fault = verify(session, after=earlier[0].link).fault
        else:
            fault = f"event {earlier[0].event} is not as the last checkpoint in {settings.checkpoint_dir} says"
    if fault or not last.event:
        raise UserError(f"no checkpoint was signed: {fault or 'the log is empty'}; run `pulmonode audit verify`")
    key = Ed25519PrivateKey.from_private_bytes(secret(settings, _KEY))
    moment = now()
    checkpoint = Checkpoint(event=last.event, hash=last.hash, time=f"{moment:%FT%TZ}", public_key=_public(key))
    checkpoint.signature = key.sign(checkpoint.statement).hex()
    write_durably(settings.checkpoint_dir / f"{moment:%F}.json", checkpoint.text.encode())
    return checkpoint


def check(
    database: Database, settings: Settings, given: Iterable[Checkpoint] = (), public_key: str | None = None
) -> tuple[Verdict, list[Checkpoint]]:
    """Verify the chain against the given checkpoints and the filed ones. A checkpoint's own key proves nothing."""
    checkpoints = [*given, *map(read, _kept(settings))]
    keys = [public_key] if public_key else []
    path = settings.keys_dir / _KEY
    if path.exists():
        keys.append(_public(Ed25519PrivateKey.from_private_bytes(path.read_bytes())))
    forged = [checkpoint for checkpoint in checkpoints if not any(map(checkpoint.is_signed_by, keys))]
    with database.read() as session:
        verdict = verify(session, (checkpoint.link for checkpoint in checkpoints if checkpoint not in forged))
    if forged and not verdict.fault:
        fault = f"the checkpoint of event {forged[0].event} was altered, or signed with another key than this site's"
        verdict = Verdict(verdict.sound, fault)
    return verdict, checkpoints


def describe(verdict: Verdict, checkpoints: list[Checkpoint]) -> str:
    if verdict.fault:
        return f"Broken: {verdict.fault}."
    reach = max((checkpoint.event for checkpoint in checkpoints), default=0)
    vouched = f"Checkpoints vouch for it up to event {reach}." if reach else "No checkpoint vouches for its end."
    return f"The chain of {verdict.sound} events is unbroken. {vouched}"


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


def _kept(settings: Settings) -> list[Path]:
    return sorted(settings.checkpoint_dir.glob("????-??-??.json"))


def _public(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()
