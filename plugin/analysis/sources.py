"""Add a site's labelled scans, in DICOM or a research format, to a training dataset."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pulmonode.dicom_node.series.files import Series, find_series, text, walk
from pulmonode.dicom_node.series.pixels import decode
from pulmonode.dicom_node.series.stacks import find_excess, find_fault, find_mixed_patients, find_stacks
from pulmonode.models.data import prepare
from pulmonode.models.data.dataset import Case, fold_of
from pulmonode.models.data.luna_csv import Reference, Row
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.sampling import to_1mm
from pulmonode.models.imaging.volume import Volume
from pulmonode.schema.reasons import NotAnalyzed, Reason


@dataclass(frozen=True)
class Source:
    """A scan that has not been read yet."""

    series: str
    patient: str
    fold: int | None
    read: Callable[[], Volume | NotAnalyzed]


def find_sources(folder: Path, index: dict[str, Row]) -> list[Source]:
    """The scans below a folder. The index, then a LUNA16 `subsetN` folder, gives patient and fold."""
    sources = []
    for series, patient, path, read in _scans(folder):
        row = index.get(series)
        subset_folder = re.fullmatch(r"subset(\d)", path.parent.name)
        fold = int(subset_folder[1]) if subset_folder else None
        if row and row.text("subset"):
            fold = int(row.number("subset"))
        sources.append(Source(series, (row and row.text("patient_id")) or patient or series, fold, read))
    return sources


def to_case(source: Source, reference: Reference, fold: int | None) -> Case | NotAnalyzed:
    volume = source.read()
    if isinstance(volume, NotAnalyzed):
        return volume
    labels = reference[source.series]
    index = volume.to_index(labels.nodules[:, :3])
    if ((index < -1) | (index > np.array(volume.hu.shape))).any():
        raise DataError(f"a nodule of {source.series} lies outside the scan: coordinates must be LPS millimetres")
    fold = next(choice for choice in (fold, source.fold, fold_of(source.patient)) if choice is not None)
    return Case(source.series, source.series, source.patient, fold, "scan", to_1mm(volume).volume(), labels)


def _scans(folder: Path) -> Iterator[tuple[str, str, Path, Callable[[], Volume | NotAnalyzed]]]:
    for name, path in prepare.image_files(folder).items():
        yield name, "", path, partial(prepare.read_image, path)
    for study in find_series(walk([folder])).studies.values():
        for series in study:
            yield series.uid, text(series.header, "PatientID"), series.images[0].path, partial(_read_dicom, series)


def _read_dicom(series: Series) -> Volume | NotAnalyzed:
    stacks = find_stacks(series)
    if isinstance(stacks, NotAnalyzed):
        return stacks
    if len(stacks) > 1:
        return NotAnalyzed(Reason.IRREGULAR_GEOMETRY, f"{len(stacks)} stacks, and the marks do not say which is meant")
    (stack,) = stacks
    if refusal := find_excess(stack) or find_mixed_patients(series) or find_fault(stack):
        return refusal
    pixels = decode(stack)
    return pixels.fault or Volume(pixels.hu, stack.affine)
