"""Lock files: one service for a data folder, and a way to see that it listens and that its own worker runs."""

from pathlib import Path
from threading import Lock

from filelock import BaseFileLock, FileLock, Timeout

from pulmonode.plugin.config.errors import UserError

_looking = Lock()  # A look takes the lock for a moment, which another look would mistake for its holder.


def take_lock(path: Path, timeout_s: float = 1) -> BaseFileLock:
    lock = FileLock(path)
    try:
        lock.acquire(timeout_s)
    except Timeout:
        raise UserError(f"another Pulmonode is using {path.parent}") from None
    return lock


def is_held(path: Path) -> bool:
    try:
        with _looking:
            take_lock(path, 0).release()
    except UserError:
        return True
    return False
