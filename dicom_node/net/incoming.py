"""The bytes of an object while it arrives: in memory if it is small, and else streamed to a file."""

import os
import shutil
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO

MAX_OBJECT_BYTES = 4 << 30  # Uncompressed pixel data cannot be longer.
MAX_INFLATED_BYTES = 512 << 20
IN_MEMORY_BYTES = 4 << 20
_MAX_PIECES = 4096  # Each costs memory of its own, however short it is.
_INFLATE_BYTES = 1 << 20
_SYNC_BYTES = 64 << 20


class LimitError(Exception):
    """An object that is past a stated limit. Sending it again cannot help."""


class NoRoomError(Exception):
    """The disk is at its watermark."""


@dataclass(frozen=True)
class Staging:
    """Where large objects are written while they arrive. It is on the spool's file system."""

    folder: Path
    min_free_bytes: float

    def has_room(self) -> bool:
        existing = next(folder for folder in (self.folder, *self.folder.parents) if folder.exists())
        return shutil.disk_usage(existing).free >= self.min_free_bytes

    def clear(self) -> None:
        """Remove what a crash left. None of it was acknowledged."""
        shutil.rmtree(self.folder, ignore_errors=True)


class IncomingBytes:
    """A DICOM file that grows by fragments. A deflated data set is inflated on the way."""

    def __init__(self, staging: Staging, file_header: bytes, deflated: bool) -> None:
        self._staging = staging
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS) if deflated else None
        self._pieces: list[bytes | memoryview] = [file_header]
        self._file: IO[bytes] | None = None
        self._size = 0
        self._synced_size = 0

    def write(self, fragment: bytes | memoryview) -> None:
        if not self._inflater:
            self._append(fragment)
            return
        while not self._inflater.eof:
            piece = self._inflater.decompress(fragment, _INFLATE_BYTES)
            if not piece:
                return
            if self._size + len(piece) > MAX_INFLATED_BYTES:
                raise LimitError(f"the deflated data set inflates to over {MAX_INFLATED_BYTES >> 20} MiB")
            self._append(piece)
            fragment = self._inflater.unconsumed_tail

    def finish(self) -> bytes | Path:
        """The whole file, or where it lies, synced to the disk."""
        if self._inflater and not self._inflater.eof:
            raise zlib.error("the deflated data set is cut short")
        if not self._file:
            return b"".join(self._pieces)
        self._sync(self._file)
        return Path(self._file.name)

    def discard(self) -> None:
        """Remove the file, unless it was moved away."""
        self._pieces = []
        if file := self._file:
            self._file = None
            Path(file.name).unlink(missing_ok=True)
            file.close()

    def _append(self, piece: bytes | memoryview) -> None:
        self._size += len(piece)
        if self._size > MAX_OBJECT_BYTES:
            raise LimitError(f"the object is over {MAX_OBJECT_BYTES >> 30} GiB")
        if self._file:
            self._file.write(piece)
            if self._size - self._synced_size > _SYNC_BYTES:
                self._sync(self._file)
                self._check_room()
            return
        self._pieces.append(piece)
        if self._size > IN_MEMORY_BYTES or len(self._pieces) > _MAX_PIECES:
            self._move_to_file()

    def _move_to_file(self) -> None:
        self._staging.folder.mkdir(parents=True, exist_ok=True)
        self._check_room()
        self._file = tempfile.NamedTemporaryFile(suffix=".partial", dir=self._staging.folder, delete=False)  # noqa: SIM115
        self._file.writelines(self._pieces)
        self._pieces = []

    def _check_room(self) -> None:
        if not self._staging.has_room():
            raise NoRoomError

    def _sync(self, file: IO[bytes]) -> None:
        """Done on the way too, so that the answer does not wait for gigabytes, and the page cache does not fill."""
        file.flush()
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self._synced_size = self._size
