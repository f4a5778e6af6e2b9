"""Lock files: one service for a data folder, and a way to see that it, or its own worker, runs."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from pulmonode.plugin.config.errors import UserError


def take_lock(path: Path, timeout_s: float = 1) -> BaseFileLock:
    lock = FileLock(path)
    try:
        lock.acquire(timeout_s)
    except Timeout:
        raise UserError(f"another Pulmonode is using {path.parent}") from None
    return lock


def is_held(path: Path) -> bool:
    try:
        take_lock(path, 0).release()
    except UserError:
        return True
    return False
