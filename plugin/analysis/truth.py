"""What readers found in a site's scans, from tables, label maps, SEGs, RT structure sets or reviews."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import dcmread
from scipy import ndimage

from pulmonode.dicom_node import PRODUCT
from pulmonode.dicom_node.series.files import NOT_DICOM, Image, read_image, text, walk
from pulmonode.dicom_node.series.structures import MODALITIES, Structure, read_structures
from pulmonode.models.data.luna_csv import Reference
from pulmonode.models.imaging.io import affine_of, image_name
from pulmonode.models.imaging.volume import Floats
from pulmonode.plugin.analysis.image_scan import is_label_map, read_image_file
from pulmonode.plugin.config.errors import UserError
from pulmonode.schema.findings import Findings
from pulmonode.schema.reasons import NotAnalyzed

LESION_NAMES = r"^(?!.*[PCI]TV).*(nodul|lesion|tumou?r|\bmass\b|neoplas|metast|GTV)"
_MASK_ENDING = re.compile(r"[-_. ]*(masks?|labels?|label_?map|seg|segmentation|gt|truth|nodules?)$", re.IGNORECASE)
_MIN_NODULE_MM = 3


def _no_rows() -> Floats:
    return np.empty((0, 4))


@dataclass(frozen=True)
class ScanTruth:
    """Rows of (x, y, z, diameter) for one scan. `keys` are what the scan may be known by, surest first."""

    keys: list[str]
    nodules: Floats = field(default_factory=_no_rows)
    excluded: Floats = field(default_factory=_no_rows)


@dataclass
class Truth:
    scans: list[ScanTruth] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should know of how it was read."""


def read_truth(paths: Iterable[Path], excluded: Path | None, structure: str | None) -> Truth:
    """A table counts only if it is named itself. `structure` picks segments and ROIs by name, and labels by number."""
    reader = _Reader(structure)
    for path in paths:
        if path.is_dir():
            for file in walk([path]):
                reader.read_outlines(file)
        elif not reader.read_outlines(path):
            reader.truth.scans += [ScanTruth([name], rows) for name, rows in Reference(path, None).nodules.items()]
    truth = reader.truth
    if reader.used:
        truth.notes.append(f"Taken as nodules: {_listed(reader.used)}.")
    if reader.unused:
        truth.notes.append(f"Not taken as nodules: {_listed(reader.unused)}. --structure changes the choice.")
    if reader.ours:
        truth.notes.append(f"{reader.ours} of the SEGs were made by {PRODUCT} itself, which flatters the figures.")
    if not truth.scans:
        raise UserError(
            " ".join(["the truth holds no nodule table, label map, SEG or RTSTRUCT of lesions.", *truth.notes])
        )
    if excluded:
        truth.scans += [ScanTruth([name], excluded=rows) for name, rows in Reference.read_excluded(excluded).items()]
    return truth


def truth_of_reviews(reviewed: list[Findings]) -> Truth:
    scans = []
    for findings in reviewed:
        rows = [[*nodule.center_lps_mm, max(nodule.long_axis_mm, _MIN_NODULE_MM)] for nodule in findings.nodules]
        scans.append(ScanTruth([findings.series_uid or ""], np.reshape(rows, (-1, 4))))
    note = "The readers saw the model's marks, and of the nodules that it missed, this truth has only those they added."
    return Truth(scans, [note])


class _Reader:
    def __init__(self, structure: str | None) -> None:
        self.truth = Truth()
        self.used: set[str] = set()
        self.unused: set[str] = set()
        self.ours = 0
        self._structure = structure

    def read_outlines(self, path: Path) -> bool:
        """Whether the file is an image or DICOM at all."""
        if (name := image_name(path.name)) is not None:
            self._read_label_map(path, name)
            return True
        kind = read_image(path)
        if kind == NOT_DICOM:
            return False
        if not isinstance(kind, Image):
            try:
                self._read_dicom(path)
            except Exception as error:  # A damaged file can fail anywhere in the parser.
                raise UserError(f"{path} cannot be read as a SEG or RTSTRUCT: {error}") from error
        return True

    def _read_dicom(self, path: Path) -> None:
        if text(dcmread(path, force=True, specific_tags=["Modality"]), "Modality") not in MODALITIES:
            return
        found = read_structures(path, lambda name: bool(re.search(self._structure or LESION_NAMES, name, re.I)))
        self.used.update(structure.name for structure in found.structures)
        self.unused.update(found.other_names)
        self.ours += text(found.header, "Manufacturer") == PRODUCT
        if found.structures:
            keys = [*found.series_uids, text(found.header, "StudyInstanceUID")]
            self.truth.scans.append(_from_structures(keys, found.structures))

    def _read_label_map(self, path: Path, name: str) -> None:
        image = read_image_file(path)
        if isinstance(image, NotAnalyzed):
            raise UserError(f"{path} is no label map: {image.detail}")
        labels = sitk.GetArrayViewFromImage(image)
        if not is_label_map(labels):
            return
        if image.GetDimension() != 3 or labels.ndim != 3:
            raise UserError(f"{path} has several layers: save it as one 3D label map")
        voxels = np.argwhere(labels)
        numbers = labels[tuple(voxels.T)].astype(int)
        structures = []
        for number in np.unique(numbers):
            is_wanted = not self._structure or re.fullmatch(self._structure, str(number))
            (self.used if is_wanted else self.unused).add(f"label {number}")
            if is_wanted:
                structures.append(Structure(str(number), voxels[numbers == number], affine_of(image)))
        folder = path.absolute().parent
        self.truth.scans.append(
            _from_structures([name, _MASK_ENDING.sub("", name), str(folder), folder.name], structures)
        )


def _from_structures(keys: list[str], structures: list[Structure]) -> ScanTruth:
    """Each connected piece is a nodule, as wide as a ball of its volume. Specks count neither for nor against."""
    rows = np.reshape([piece for structure in structures for piece in _pieces(structure)], (-1, 4))
    is_speck = rows[:, 3] < _MIN_NODULE_MM
    specks = rows[is_speck]
    specks[:, 3] = _MIN_NODULE_MM
    return ScanTruth(keys, rows[~is_speck], specks)


def _pieces(structure: Structure) -> Iterator[list[float]]:
    if len(structure.voxels) == 0:
        return
    offsets = tuple((structure.voxels - structure.voxels.min(axis=0)).T)
    mask = np.zeros(np.ptp(structure.voxels, axis=0) + 1, bool)
    mask[offsets] = True
    pieces, count = ndimage.label(mask, np.ones((3, 3, 3)))
    piece_of_voxel = pieces[offsets]
    voxel_mm3 = abs(np.linalg.det(structure.affine[:3, :3]))
    for piece in range(1, count + 1):
        voxels = structure.voxels[piece_of_voxel == piece]
        center_mm = structure.affine @ [*voxels.mean(axis=0), 1]
        yield [*center_mm[:3], float(np.cbrt(6 * len(voxels) * voxel_mm3 / np.pi))]


def _listed(names: set[str], most: int = 20) -> str:
    shown = ", ".join(sorted(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
