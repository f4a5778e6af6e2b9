"""One service for a data folder."""

from filelock import BaseFileLock, FileLock, Timeout

from plugin.errors import UserError
from plugin.settings import Settings


def take_lock(settings: Settings, timeout_s: float = 1) -> BaseFileLock:
    lock = FileLock(settings.lock_file)
    try:
        lock.acquire(timeout_s)
    except Timeout:
        raise UserError(f"another Pulmonode is using {settings.data_dir}") from None
    return lock


def service_runs(settings: Settings) -> bool:
    try:
        take_lock(settings, 0).release()
    except UserError:
        return True
    return False
