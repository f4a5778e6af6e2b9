"""Files that survive a power cut, under names that a sender cannot choose."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

_PARTIAL = ".partial"


def name_for(uid: str) -> str:
    """The UID itself where it is well formed, and else a digest of it: a UID is not trusted as a path."""
    return (
        uid
        if re.fullmatch(r"[0-9][0-9.]{0,63}", uid)
        else hashlib.sha256(uid.encode(errors="replace")).hexdigest()[:32]
    )


def write_durably(path: Path, data: bytes) -> None:
    """Put the whole file in place, or leave what was there. Returns once it is on the disk."""
    _make_folder(path.parent)
    handle, partial = tempfile.mkstemp(_PARTIAL, dir=path.parent)
    try:
        try:
            left = memoryview(data)
            while left:
                left = left[os.write(handle, left) :]
            os.fdatasync(handle)
            # The next file then reuses these pages. In a virtual machine, fresh ones cost more than the write itself.
            os.posix_fadvise(handle, 0, 0, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(handle)
        Path(partial).replace(path)
    except OSError:
        Path(partial).unlink(missing_ok=True)
        raise
    _sync_folder(path.parent)


class Spool:
    """Received objects, undecoded, as ROOT/study/series/instance.dcm."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def put(self, study_uid: str, series_uid: str, sop_uid: str, data: bytes | Path) -> None:
        """A path is that of a synced file on the spool's file system, which is moved."""
        path = self.root / name_for(study_uid) / name_for(series_uid) / f"{name_for(sop_uid)}.dcm"
        if isinstance(data, Path):
            _make_folder(path.parent)
            data.replace(path)
            _sync_folder(path.parent)
        else:
            write_durably(path, data)

    def holds(self, study_uid: str, series_uid: str, sop_uids: Iterable[str]) -> int:
        """How many of these instances are here."""
        return len({path.stem for path in self.files(study_uid, series_uid)} & set(map(name_for, sop_uids)))

    def purge(self, study_uid: str) -> None:
        if (folder := self.root / name_for(study_uid)).exists():
            shutil.rmtree(folder)

    def files(self, study_uid: str, series_uid: str) -> list[Path]:
        return sorted((self.root / name_for(study_uid) / name_for(series_uid)).glob("*.dcm"))


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
