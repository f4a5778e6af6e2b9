"""Received files: they survive a power cut, are never overwritten, and have names that a sender cannot choose."""

import filecmp
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from threading import Lock

_PARTIAL = ".partial"
_COPY = "~"
_STEP_NS = 1000


def name_for(uid: str) -> str:
    """The UID itself where it is well formed, and else a digest of it: a UID is not trusted as a path."""
    if re.fullmatch(r"[0-9][0-9.]{0,63}", uid):
        return uid
    return hashlib.sha256(uid.encode(errors="replace")).hexdigest()[:32]


def instance_of(path: Path) -> str:
    """The name that all of a series' files with one SOP Instance UID have in common."""
    return path.stem.partition(_COPY)[0]


def write_durably(path: Path, data: bytes) -> None:
    """Put the whole file in place, or leave what was there. Returns once it is on the disk."""
    _make_folder(path.parent)
    partial = _write_partial(path.parent, data)
    try:
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise
    _sync_folder(path.parent)


class Spool:
    """Received objects, undecoded, as ROOT/study/series/instance.dcm. One process writes to it.

    Other bytes under a known instance's UID are kept beside it, as instance~digest.dcm. A file's modification time is
    the stamp of the transfer that last brought it, which tells the order in which images came.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._naming = Lock()

    def folder(self, study_uid: str) -> Path:
        return self.root / name_for(study_uid)

    def files(self, study_uid: str, series_uid: str) -> list[Path]:
        return sorted((self.folder(study_uid) / name_for(series_uid)).glob("*.dcm"), key=str)

    def holds(self, study_uid: str, series_uid: str, sop_uids: Iterable[str]) -> int:
        """How many of these instances are here."""
        return len(set(map(instance_of, self.files(study_uid, series_uid))) & set(map(name_for, sop_uids)))

    def next_stamp(self, study_uid: str, last_ns: int | None = None) -> int:
        """The time in nanoseconds, yet later than the study's last stamp even if the clock has been set back."""
        if last_ns is None:
            last_ns = max((path.stat().st_mtime_ns for path in self.folder(study_uid).glob("*/*.dcm")), default=0)
        return max(time.time_ns(), last_ns + _STEP_NS)

    def put(self, study_uid: str, series_uid: str, sop_uid: str, data: bytes | Path, stamp_ns: int) -> None:
        """A path is that of a synced file on the spool's file system, which is moved."""
        folder = self.folder(study_uid) / name_for(series_uid)
        _make_folder(folder)
        new = data if isinstance(data, Path) else _write_partial(folder, data)
        try:
            os.utime(new, ns=(stamp_ns, stamp_ns))
            self._place(new, folder / f"{name_for(sop_uid)}.dcm")
        except OSError:
            new.unlink(missing_ok=True)
            raise
        _sync_folder(folder)

    def purge(self, study_uid: str) -> None:
        folder = self.folder(study_uid)
        if folder.exists():
            shutil.rmtree(folder)

    def _place(self, new: Path, first_copy: Path) -> None:
        """A file is replaced only by one with the same bytes."""
        with self._naming:
            if not first_copy.exists():
                new.replace(first_copy)
                return
        if filecmp.cmp(new, first_copy, shallow=False):
            new.replace(first_copy)
            return
        with new.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        new.replace(first_copy.with_stem(f"{first_copy.stem}{_COPY}{digest}"))


def _write_partial(folder: Path, data: bytes) -> Path:
    handle, partial = tempfile.mkstemp(_PARTIAL, dir=folder)
    try:
        left = memoryview(data)
        while left:
            left = left[os.write(handle, left) :]
        os.fdatasync(handle)
        # The next file then reuses these pages. In a virtual machine, fresh ones cost more than the write itself.
        os.posix_fadvise(handle, 0, 0, os.POSIX_FADV_DONTNEED)
    except OSError:
        Path(partial).unlink(missing_ok=True)
        raise
    finally:
        os.close(handle)
    return Path(partial)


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
