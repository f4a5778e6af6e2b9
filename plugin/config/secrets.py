"""The installation's secrets, each made on first use and kept in the data folder."""

import secrets

from filelock import FileLock

from pulmonode.dicom_node.series.spool import write_durably
from pulmonode.plugin.config.settings import Settings


def secret(settings: Settings, name: str) -> bytes:
    """32 random bytes, the same from then on."""
    path = settings.keys_dir / name
    with FileLock(settings.data_dir / "keys.lock"):
        if not path.exists():
            write_durably(path, secrets.token_bytes(32))
    return path.read_bytes()
