"""Open one stack of a DICOM series as a scan, or say why it is not fit to analyse."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset

from pulmonode.dicom_node.identity import age_years, person_of, scanned_at, sex_of
from pulmonode.dicom_node.provenance import descriptions_of, frame_number_of, image_number_of, provenance_of
from pulmonode.dicom_node.series.files import Series, text
from pulmonode.dicom_node.series.pixels import Pixels, decode, is_lossy
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.dicom_node.series.stacks import (
    MAX_THICKNESS_MM,
    MIN_SLICES,
    find_excess,
    find_fault,
    find_mixed_patients,
)
from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.pipeline import Pipeline
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.scan import NO_LUNGS, Scan
from pulmonode.plugin.config.logs import describe
from pulmonode.schema.reasons import NotAnalyzed, Reason
from pulmonode.schema.trouble import trouble_of

_BLIND_MM = 60  # With more than this unseen, the pixels cannot show that a series has no lungs.
_BEYOND_LUNGS_MM = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DicomScan(Scan):
    """A stack that is fit to analyse, decoded and prepared."""

    series: Series
    stack: Stack

    @classmethod
    def of(cls, series: Series, stack: Stack, source: Volume, chest: Chest) -> "DicomScan":
        header = stack.slices[0].image.header
        return cls(
            series=series,
            stack=stack,
            source=source,
            chest=chest,
            thickness_mm=stack.thickness_mm,
            slices=len(stack.slices),
            part=stack.part,
            provenance=provenance_of(header),
            image_numbers=[image_number_of(frame.image.header) for frame in stack.frames],
            frame_numbers=[frame_number_of(frame) for frame in stack.frames],
            source_warnings=_warnings(series, stack),
            patient=person_of(header),
            scanned_at=scanned_at(header),
            age_years=age_years(header),
            sex=sex_of(header),
            descriptions=descriptions_of(header),
        )

    @property
    def header(self) -> Dataset:
        return self.stack.slices[0].image.header


def open_stack(series: Series, stack: Stack, timer: Timer, pipeline: Pipeline) -> DicomScan | NotAnalyzed:
    """Where the stack has a gap, a shift or a coarser slab clear of the lungs, what lies beyond is left out."""
    try:
        return find_excess(stack) or _open(series, stack, timer, pipeline)
    except Exception as error:
        if trouble_of(error):
            raise
        log.error("preparing a series failed: %s", describe(error))
        return NotAnalyzed(Reason.INTERNAL_ERROR, f"{type(error).__name__} while preparing the images")


def _open(series: Series, stack: Stack, timer: Timer, pipeline: Pipeline) -> DicomScan | NotAnalyzed:
    with timer("read"):
        pixels = decode(stack)
    if pixels.fault and pixels.fault.reason is Reason.NOT_HOUNSFIELD:
        return pixels.fault
    source = Volume(pixels.hu, stack.affine)
    with timer("prepare"):
        chest = pipeline.prepare(source)
    if not chest.has_lungs and _unseen_mm(pixels) <= _BLIND_MM and not series.damaged:
        return NO_LUNGS
    if chest.has_lungs and (around := _around_lungs(stack, chest)):
        del pixels, source, chest  # So that two volumes are never held at once.
        return _open(series, around, timer, pipeline)
    fault = find_mixed_patients(series) or find_fault(stack) or pixels.fault
    if fault and series.damaged:
        return replace(fault, detail=f"{fault.detail}; {_damaged(series)}")
    if fault or not chest.has_lungs:
        return fault or NotAnalyzed(Reason.CORRUPT_HEADERS, _damaged(series))
    return DicomScan.of(series, pixels.stack, source, chest)


def _around_lungs(stack: Stack, chest: Chest) -> Stack | None:
    if stack.is_even and not find_fault(stack):
        return None
    depths_mm = chest.coarse.to_lps(np.argwhere(chest.lungs)) @ stack.slices[0].normal
    next_slices = np.searchsorted(stack.depths_mm, depths_mm).clip(1, len(stack.slices) - 1)
    from_a_slice_mm = np.abs(stack.depths_mm[np.array([next_slices - 1, next_slices])] - depths_mm).min(axis=0)
    depths_mm = depths_mm[from_a_slice_mm <= MAX_THICKNESS_MM]  # What fills a long gap is made up.
    if len(depths_mm) == 0:
        return None
    around = stack.even_around(depths_mm.min() - _BEYOND_LUNGS_MM, depths_mm.max() + _BEYOND_LUNGS_MM)
    beyond = len(stack.slices) - len(around.slices)
    if not beyond or len(around.slices) < MIN_SLICES:
        return None
    note = f"{beyond} of {len(stack.slices)} slices, clear of the lungs and beyond a gap or a change of spacing"
    return replace(around, left_out=[*around.left_out, note])


def _unseen_mm(pixels: Pixels) -> float:
    stack = pixels.stack
    if 2 * pixels.undecoded > len(stack.slices):
        return np.inf
    missing_mm = (np.diff(stack.depths_mm)[stack.gaps] - stack.step_mm).sum()
    return float(missing_mm + pixels.undecoded * stack.step_mm)


def _damaged(series: Series) -> str:
    return f"{series.damaged} of the series' files have a header that cannot be parsed"


def _warnings(series: Series, stack: Stack) -> list[str]:
    header = stack.slices[0].image.header
    warnings = []
    if is_lossy(stack):
        warnings.append("the images were compressed with loss")
    if stack.left_out:
        analysed = f"{stack.name} was analysed, and " if stack.name else ""
        warnings.append(f"{analysed}other images of the series were left out: {'; '.join(stack.left_out)}")
    if not stack.is_even:
        warnings.append("the slices are unevenly spaced, so a nodule where two slabs meet may be mismeasured")
    if series.damaged:
        warnings.append(f"{_damaged(series)}, and were left out")
    images = {frame.image for frame in stack.slices}
    if len({text(image.header, "SOPInstanceUID") for image in images}) < len(images):
        warnings.append("different images share a SOPInstanceUID, so a viewer may show marks on the wrong slice")
    if age_years(header) is None and text(header, "PatientAge").strip("0DWMY"):
        warnings.append("PatientAge cannot be read, so the patient may be a child")
    return warnings
