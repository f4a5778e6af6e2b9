"""The files that `analyze` is given, whether they lie in folders or in zips."""

import os
import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath

from pulmonode.schema.reasons import NotAnalyzed, Reason
from pulmonode.schema.trouble import trouble_of

MAX_UNPACKED_BYTES = 2**34
"""For the files of one study."""


@dataclass(frozen=True, slots=True)
class Input:
    """A file, or a member of a zip."""

    path: Path
    member: str | None = None

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name if self.member else self.path.name

    @property
    def location(self) -> Path:
        """Where it would be if its zip were a folder."""
        return self.path / self.member.lstrip("/") if self.member else self.path

    def stamp(self) -> str:
        """Changes when the content does."""
        status = self.path.stat()
        return f"{self.location}\0{status.st_size}\0{status.st_mtime_ns}\0"


@dataclass(frozen=True)
class Folder:
    """Files that lie side by side. They are listed when needed, so that a cohort's names are never all in memory."""

    inputs: Callable[[], list[Input]]


def folders_in(paths: Iterable[Path], is_ours: Callable[[Path], bool]) -> Iterator[Folder | tuple[Path, OSError]]:
    """Each folder at or below the paths, once, through links too, and each that cannot be listed."""
    paths = [path.absolute() for path in paths]
    seen: set[str] = set()
    stack = [path for path in reversed(paths) if path.is_dir()]
    while stack:
        folder = stack.pop()
        if (real := os.path.realpath(folder)) in seen or is_ours(folder):
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as entries:
                stack += sorted((Path(entry) for entry in entries if entry.is_dir()), reverse=True)
        except OSError as error:
            yield folder, error
        else:
            yield Folder(partial(_files_in, folder))
    named = defaultdict(list)
    for path in dict.fromkeys(paths):
        if not path.is_dir() and os.path.realpath(path.parent) not in seen:
            named[path.parent].append(Input(path))
    for inputs in named.values():
        yield Folder(inputs.copy)


def folders_in_zip(path: Path) -> list[Folder] | NotAnalyzed:
    try:
        return [Folder(partial(_members_in, path, folder)) for folder in _open_zip(path).folders]
    except (zipfile.BadZipFile, OSError, NotImplementedError, UnicodeError):
        return NotAnalyzed(Reason.CORRUPT_HEADERS, "a zip that is damaged or incomplete")


class Scratch:
    """A private folder into which members of zips are unpacked, under names of ours."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = 0
        self._bytes = 0

    def path_of(self, file: Input, suffix: str = "") -> Path | NotAnalyzed:
        if file.member is None:
            return file.path
        archive = _open_zip(file.path).archive
        member = archive.getinfo(file.member)
        if member.flag_bits & 1:
            return NotAnalyzed(Reason.CORRUPT_HEADERS, "in a zip with a password, which must be unpacked first")
        if self._bytes + member.file_size > MAX_UNPACKED_BYTES:
            return NotAnalyzed(
                Reason.TOO_LARGE, f"in a zip that unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB a study"
            )
        self._count += 1
        self._bytes += member.file_size
        path = self._folder / f"{self._count}{suffix}"
        try:
            with archive.open(member) as packed, path.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
        except Exception as error:  # Each method of compression raises errors of its own.
            if trouble_of(error):
                raise
            return NotAnalyzed(Reason.CORRUPT_HEADERS, "damaged in its zip, or packed by an unknown method")
        return path


@contextmanager
def scratch_space() -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="pulmonode-") as folder:
        yield Scratch(Path(folder))


def source_of(inputs: Iterable[Input]) -> str:
    """The folder that holds all the files, or their one file or zip."""
    return printable_path(os.path.commonpath([file.path for file in inputs]))


def printable_path(path: str | Path) -> str:
    """A name that is not UTF-8 cannot be written to JSON as it is."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _files_in(folder: Path) -> list[Input]:
    with os.scandir(folder) as entries:
        names = sorted(
            entry.name for entry in entries if entry.is_file() or (entry.is_symlink() and not Path(entry).exists())
        )
    return [Input(folder / name) for name in names]


def _members_in(path: Path, folder: str) -> list[Input]:
    return [Input(path, member) for member in sorted(_open_zip(path).folders[folder])]


@dataclass(frozen=True)
class _Zip:
    archive: zipfile.ZipFile
    folders: dict[str, list[str]]


def _open_zip(path: Path) -> _Zip:
    return _read_zip(path, Input(path).stamp())


@lru_cache(maxsize=1)
def _read_zip(path: Path, _stamp: str) -> _Zip:
    """The latest zip stays open, as one may hold a whole cohort."""
    archive = zipfile.ZipFile(path)
    folders = defaultdict(list)
    for member in dict.fromkeys(archive.namelist()):
        if member and not member.endswith("/"):
            folders[str(PurePosixPath(member).parent)].append(member)
    return _Zip(archive, dict(sorted(folders.items())))
