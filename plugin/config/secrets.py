"""The installation's secrets: our own, made on first use and kept in the data folder, and those for its peers."""

import secrets
from pathlib import Path

from filelock import FileLock

from pulmonode.dicom_node.series.spool import write_durably
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.text_files import read_text


def secret(settings: Settings, name: str) -> bytes:
    """32 random bytes, the same from then on."""
    path = settings.keys_dir / name
    with FileLock(settings.data_dir / "keys.lock"):
        if not path.exists():
            write_durably(path, secrets.token_bytes(32))
    return path.read_bytes()


def read_credential(path: Path) -> str:
    """A password or token has a file of its own, as the settings enter the audit log."""
    try:
        credential = read_text(path, UserError).strip()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    if not credential or not credential.isprintable():
        raise UserError(f"{path} must hold one line, with the password or token alone")
    return credential
