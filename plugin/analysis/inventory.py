"""Sort a cohort's files into studies, volumes and the rest, reading as little as possible before the first result.

A folder is first taken to hold the study that a few of its files name. Its other headers are read when that study's
turn comes. A file of another study then joins its own, which is taken up again if it was already done.
"""

import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from pulmonode.dicom_node.identity import person_of, scanned_at
from pulmonode.dicom_node.series.files import NOT_DICOM, Image, Series, read_image, text
from pulmonode.dicom_node.series.stacks import MIN_SCATTERED
from pulmonode.models.imaging.io import image_name
from pulmonode.plugin.analysis.inputs import Folder, Input, Scratch, folders_in, folders_in_zip, scratch_space
from pulmonode.schema.reasons import NotAnalyzed, Reason

_PROBES = 4
_PACKED = (".zip", ".7z", ".rar", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".iso")
_OTHER_VOLUMES = (".img", ".mnc", ".mgz", ".npy", ".npz", ".h5", ".vtk", ".vti")


@dataclass(eq=False)
class StudyFiles:
    """Where a study's images lie. `order` keeps a patient's studies together, oldest first."""

    uid: str
    order: tuple[int, datetime]
    folders: list[Folder] = field(default_factory=list)
    inputs: list[Input] = field(default_factory=list)


@dataclass(frozen=True)
class ReadStudy:
    series: list[Series]
    inputs: dict[Path, Input]
    """By the path of each image."""

    def inputs_of(self, series: Series) -> list[Input]:
        return [self.inputs[image.path] for image in series.images]


@dataclass
class PassedOver:
    """Files of one folder or zip that are no scan, for one reason."""

    first: Input
    count: int = 0


class Inventory:
    def __init__(self, paths: Iterable[Path], is_ours: Callable[[Path], bool]) -> None:
        self.volumes: list[Input] = []
        self.passed_over: dict[tuple[Path, NotAnalyzed], PassedOver] = {}
        self._studies: dict[str, StudyFiles] = {}
        self._waiting: dict[str, StudyFiles] = {}
        self._patients: dict[str, int] = {}
        self._unread: list[Folder] = []
        self._sorted_out: set[Folder] = set()
        for folder in folders_in(paths, is_ours):
            if isinstance(folder, Folder):
                self._survey(folder)
            else:
                why = f"a folder that cannot be read: {folder[1].strerror}"
                self._pass_over(Input(folder[0]), NotAnalyzed(Reason.CORRUPT_HEADERS, why))

    @property
    def size(self) -> int:
        """The studies and volumes that are known so far."""
        return len(self._studies) + len(self.volumes)

    def studies(self) -> Iterator[StudyFiles]:
        while self._waiting or self._unread:
            if self._waiting:
                yield self._waiting.pop(min(self._waiting.values(), key=lambda study: study.order).uid)
            else:
                self._sort_out(self._unread.pop())

    def read(self, study: StudyFiles, scratch: Scratch) -> ReadStudy:
        """The study's headers. Whatever else its folders hold is filed where it belongs, the first time."""
        images: dict[Input, Image] = {}
        damaged: Counter[Path] = Counter()
        for folder in study.folders:
            is_new = folder not in self._sorted_out
            self._sorted_out.add(folder)
            for file in _possible_images(folder):
                image = _read(file, scratch)
                if isinstance(image, Image) and text(image.header, "StudyInstanceUID") == study.uid:
                    images[file] = image
                    continue
                if isinstance(image, NotAnalyzed) and image.reason is not Reason.NOT_CT:
                    damaged[file.location.parent] += 1
                if is_new:
                    self._file(file, image)
        for file in study.inputs:
            image = _read(file, scratch)
            if isinstance(image, Image):
                images[file] = image
            else:
                self._pass_over(file, image)
        return ReadStudy(_series_of(images, damaged), {image.path: file for file, image in images.items()})

    def _survey(self, folder: Folder) -> None:
        for file in folder.inputs():
            if image_name(file.name):
                self.volumes.append(file)
            elif _is_named_zip(file):
                self._survey_zip(file)
        files = _possible_images(folder)
        probed = dict.fromkeys(files[(len(files) - 1) * step // (_PROBES - 1)] for step in range(_PROBES) if files)
        with scratch_space() as scratch:
            images = [image for file in probed if isinstance(image := _read(file, scratch), Image)]
        uids = {text(image.header, "StudyInstanceUID") for image in images}
        if len(uids) == 1:
            self._study_of(images[0]).folders.append(folder)
        elif uids:
            self._sort_out(folder)
        elif files:
            self._unread.append(folder)

    def _survey_zip(self, file: Input) -> None:
        folders = folders_in_zip(file.path) or NotAnalyzed(Reason.NOT_CT, "an empty zip")
        if isinstance(folders, NotAnalyzed):
            self._pass_over(file, folders)
            return
        for folder in folders:
            self._survey(folder)

    def _sort_out(self, folder: Folder) -> None:
        classic = []
        for file in _possible_images(folder):
            with scratch_space() as scratch:
                image = _read(file, scratch)
            study = self._file(file, image)
            if study and isinstance(image, Image) and "PerFrameFunctionalGroupsSequence" not in image.header:
                classic.append(study)
        # Images that each have a study of their own are looked at together, to tell a broken scan from scouts.
        lone = [study for study in classic if len(study.inputs) == 1 and not study.folders]
        if len(lone) >= MIN_SCATTERED:
            for study in lone[1:]:
                lone[0].inputs += study.inputs
                del self._studies[study.uid], self._waiting[study.uid]

    def _file(self, file: Input, image: Image | NotAnalyzed) -> StudyFiles | None:
        if isinstance(image, Image):
            study = self._study_of(image)
            study.inputs.append(file)
            return study
        if image != NOT_DICOM:
            self._pass_over(file, image)
        elif file.member is None and not file.path.suffix[1:].isalpha() and zipfile.is_zipfile(file.path):
            self._survey_zip(file)
        elif file.name.lower().endswith(_PACKED):
            self._pass_over(file, NotAnalyzed(Reason.NOT_CT, "an archive that must be unpacked first"))
        elif file.name.lower().endswith(_OTHER_VOLUMES):
            self._pass_over(file, NotAnalyzed(Reason.NOT_CT, "not DICOM, NIfTI, MetaImage or NRRD"))
        else:
            self._pass_over(file, image)
        return None

    def _study_of(self, image: Image) -> StudyFiles:
        """It waits for its turn, even if it has had one."""
        uid = text(image.header, "StudyInstanceUID")
        if uid not in self._studies:
            patient = self._patients.setdefault(person_of(image.header).id or uid, len(self._patients))
            self._studies[uid] = StudyFiles(uid, (patient, scanned_at(image.header) or datetime.min))
        return self._waiting.setdefault(uid, self._studies[uid])

    def _pass_over(self, file: Input, why: NotAnalyzed) -> None:
        stands_alone = file.member or file.name.lower().endswith(_PACKED + _OTHER_VOLUMES) or file.path.is_dir()
        place = file.path if stands_alone else file.path.parent
        self.passed_over.setdefault((place, why), PassedOver(file)).count += 1


def _is_named_zip(file: Input) -> bool:
    return file.member is None and file.name.lower().endswith(".zip") and not file.name.startswith("._")


def _possible_images(folder: Folder) -> list[Input]:
    return [file for file in folder.inputs() if not image_name(file.name) and not _is_named_zip(file)]


def _read(file: Input, scratch: Scratch) -> Image | NotAnalyzed:
    path = scratch.path_of(file)
    return path if isinstance(path, NotAnalyzed) else read_image(path)


def _series_of(images: dict[Input, Image], damaged: Counter[Path]) -> list[Series]:
    """A damaged file counts against the series in its folder, if there is only one."""
    grouped = defaultdict(list)
    series_in = defaultdict(set)
    for file, image in images.items():
        key = text(image.header, "StudyInstanceUID"), text(image.header, "SeriesInstanceUID")
        grouped[key].append(image)
        series_in[file.location.parent].add(key)
    return [
        Series(*key, members, sum(count for folder, count in damaged.items() if series_in[folder] == {key}))
        for key, members in grouped.items()
    ]
