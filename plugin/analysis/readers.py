"""Read a cohort's next scans while the networks work on the current one."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.frames import Frame, frames_of
from pulmonode.dicom_node.series.pixels import MAX_PIXELS_AHEAD, decode_ahead
from pulmonode.models.imaging.io import image_name
from pulmonode.plugin.analysis.inputs import Input, scratch_space
from pulmonode.plugin.analysis.inventory import Inventory, ReadStudy, StudyFiles
from pulmonode.schema.reasons import NotAnalyzed

if TYPE_CHECKING:
    import SimpleITK as sitk


@dataclass(frozen=True)
class _Opened:
    """A study whose headers have been read, and whose likeliest series is being decoded."""

    files: StudyFiles
    read: ReadStudy
    decoding: list[Future[None]]
    scratch: ExitStack

    def stop_decoding(self) -> None:
        for future in self.decoding:
            future.cancel()

    def close(self) -> None:
        self.stop_decoding()
        self.scratch.close()


class StudyReader:
    """One thread reads the headers, so the studies come in the inventory's order. `readers` threads decode.

    Clear `wants_pixels` while studies are only being passed over.
    """

    def __init__(self, inventory: Inventory, readers: int) -> None:
        self._inventory = inventory
        self._readers = readers
        self._waiting = inventory.studies()
        self.wants_pixels = True

    def studies(self) -> Generator[tuple[StudyFiles, ReadStudy], None, None]:
        """A study's files can be opened until the next is asked for."""
        with ThreadPoolExecutor(self._readers) as decoders, ThreadPoolExecutor(1) as header_reader:
            ahead = deque([header_reader.submit(self._open_next, None)])  # The first is decoded by its analysis.
            try:
                while opened := ahead[0].result():
                    ahead.popleft()
                    opened.stop_decoding()
                    while len(ahead) < self._readers:
                        ahead.append(header_reader.submit(self._open_next, decoders))
                    with closing(opened):
                        yield opened.files, opened.read
            finally:
                header_reader.shutdown(cancel_futures=True)
                for future in ahead:
                    if not future.cancelled() and not future.exception() and (unused := future.result()):
                        unused.close()

    def _open_next(self, decoders: ThreadPoolExecutor | None) -> _Opened | None:
        study = next(self._waiting, None)
        if not study:
            return None
        with ExitStack() as scratch:
            read = self._inventory.read(study, scratch.enter_context(scratch_space()))
            decoding = []
            if decoders and self.wants_pixels:
                decoding = [decoders.submit(decode_ahead, frame) for frame in _likeliest_frames(read.series)]
            return _Opened(study, read, decoding, scratch.pop_all())


class VolumeReader:
    """Once one of the files is asked for, those that follow it are read too."""

    def __init__(self, files: list[Input], readers: int) -> None:
        self._files = files
        self._places = {file: index for index, file in enumerate(files)}
        self._readers = readers
        self._pool = ThreadPoolExecutor(readers)
        self._ahead: dict[Input, Future[sitk.Image | NotAnalyzed]] = {}

    def read(self, file: Input) -> "sitk.Image | NotAnalyzed":
        index = self._places[file]
        self._ahead = {
            wanted: self._ahead.get(wanted) or self._pool.submit(_read_volume, wanted)
            for wanted in self._files[index : index + 1 + self._readers]
        }
        return self._ahead.pop(file).result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _likeliest_frames(study: list[Series]) -> Iterator[Frame]:
    """Those of the series with most images, which is as a rule the thinnest."""
    pixels = 0
    for image in max((series.images for series in study), key=len, default=[]):
        for frame in frames_of(image):
            pixels += frame.shape[0] * frame.shape[1]
            if pixels > MAX_PIXELS_AHEAD:
                return
            yield frame


def _read_volume(file: Input) -> "sitk.Image | NotAnalyzed":
    from pulmonode.plugin.analysis.image_scan import read_image_file  # SimpleITK is slow to import.

    with scratch_space() as scratch:
        path = scratch.path_of(file, file.name.removeprefix(image_name(file.name) or "").lower())
        return path if isinstance(path, NotAnalyzed) else read_image_file(path)
