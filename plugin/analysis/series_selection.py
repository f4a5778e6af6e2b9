"""Choose the one series of a study to analyse, and say why each other was passed over."""

import hashlib
import logging
import re
from dataclasses import dataclass, field

import numpy as np
import torch
from pydicom import Dataset

from pulmonode.dicom_node.identity import (
    OrderIdentity,
    age_years,
    identity,
    is_child,
    patient_of,
    person_of,
    scanned_at,
    without_superseded,
)
from pulmonode.dicom_node.provenance import descriptions_of, image_number_of, provenance_of
from pulmonode.dicom_node.series.files import Series, text
from pulmonode.dicom_node.series.pixels import Pixels, decode, is_lossy
from pulmonode.dicom_node.series.stack import Stack, build_stack, find_fault, find_gap
from pulmonode.models.imaging.lungs import Chest, prepare
from pulmonode.models.imaging.sampling import CPU
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.scan import Scan
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import SelectionRules
from pulmonode.schema.reasons import NotAnalyzed, Reason, Status

_BLIND_MM = 60  # With more than this unseen, the pixels cannot show that a series has no lungs.
_MORE_LUNG = 1.1

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DicomScan(Scan):
    """A series that is fit to analyse, decoded and prepared."""

    series: Series
    stack: Stack

    @classmethod
    def of(cls, series: Series, stack: Stack, source: Volume, chest: Chest) -> "DicomScan":
        header = stack.frames[0].image.header
        warnings = []
        if is_lossy(stack):
            warnings.append("the images were compressed with loss")
        if stack.left_out:
            warnings.append(
                f"{stack.left_out} of the series' axial images have another matrix or angle, and were left out"
            )
        return cls(
            series=series,
            stack=stack,
            source=source,
            chest=chest,
            thickness_mm=stack.thickness_mm,
            provenance=provenance_of(header),
            image_numbers=[image_number_of(frame.image.header) for frame in stack.frames],
            source_warnings=warnings,
            patient=person_of(header),
            scanned_at=scanned_at(header),
            age_years=age_years(header),
            descriptions=descriptions_of(header),
        )

    @property
    def header(self) -> Dataset:
        return self.stack.frames[0].image.header


@dataclass
class Selection:
    """The chosen scan, if any, and a verdict on every other series, by its UID."""

    series: list[Series]
    scan: DicomScan | None = None
    excluded_series: dict[str, NotAnalyzed] = field(default_factory=dict)

    @property
    def whole(self) -> bool:
        """Whether there is nothing to gain from waiting for more slices."""
        return self.scan is not None and self.scan.chest.lungs_whole

    @property
    def subject(self) -> Series | None:
        """The series that the study's result is about: the chosen one, or else one that must not pass in silence."""
        if self.scan:
            return self.scan.series
        unsafe = [series for series in self.series if self.excluded_series[series.uid].status is not Status.SKIPPED]
        return max(unsafe, key=lambda series: len(series.images), default=None)

    @property
    def header(self) -> Dataset:
        assert self.subject
        return self.scan.header if self.scan else self.subject.header

    def fingerprint(self) -> str:
        """Equal for selections that would give the same result, whatever the images' UIDs are."""
        assert self.subject
        digest = hashlib.sha256(identity(self.header).to_json().encode())
        if self.scan:
            digest.update(self.scan.source.hu.data)
            digest.update(f"{self.scan.stack.thickness_mm:.1f}".encode())
            digest.update((np.round(self.scan.source.affine, 2) + 0.0).tobytes())
        else:
            digest.update(self.excluded_series[self.subject.uid].reason.encode())
        return digest.hexdigest()


def select(
    study: list[Series],
    timer: Timer,
    rules: SelectionRules,
    current: OrderIdentity | None = None,
    device: torch.device = CPU,
) -> Selection:
    """Take the best-ranked series that shows the lungs whole, or else the one that shows most of them.

    After a correction, images that name the `current` patient go before those that do not.
    """
    study = [without_superseded(series, current) for series in study] if current else study
    selection = Selection(study)
    stacks = []
    with timer("read"):
        for series in study:
            stack = (
                NotAnalyzed(Reason.CHILD, "the patient is under 18") if is_child(series.header) else build_stack(series)
            )
            if isinstance(stack, NotAnalyzed):
                selection.excluded_series[series.uid] = stack
            else:
                stacks.append((series, stack))
    for series, stack in sorted(
        stacks, key=lambda pair: (patient_of(pair[0].header) != current, _rank(pair[1], rules))
    ):
        if selection.whole:
            break
        scan = _open(series, stack, timer, device)
        if isinstance(scan, NotAnalyzed):
            selection.excluded_series[series.uid] = scan
        elif not selection.scan or _shows_more(scan.chest, selection.scan.chest):
            selection.scan = scan
    if chosen := selection.scan:
        better = NotAnalyzed(
            Reason.BETTER_SERIES, f"a series of {chosen.stack.thickness_mm:g} mm slices is better suited"
        )
        for series in study:
            if series is not chosen.series:
                selection.excluded_series.setdefault(series.uid, better)
    return selection


def _rank(stack: Stack, rules: SelectionRules) -> tuple[float, ...]:
    """Lower is better: not avoided, preferred, nearest to the ideal thickness, original, then the finer pixels."""
    first = stack.frames[0]
    labels = [text(first.image.header, keyword) for keyword in ("ImageType", "SeriesDescription", "ConvolutionKernel")]

    def matches(pattern: str) -> bool:
        return any(re.search(pattern, label, re.IGNORECASE) for label in labels)

    return (
        any(map(matches, rules.avoid)),
        [*map(matches, rules.prefer), True].index(True),
        round(abs(float(np.log(stack.thickness_mm / rules.thickness_mm))), 1),
        labels[0].startswith("DERIVED"),
        round(float(first.pixel_mm.max()), 2),
    )


def _shows_more(chest: Chest, than: Chest) -> bool:
    more = chest.lungs.sum() / than.lungs.sum()
    return bool(more > (1 / _MORE_LUNG if chest.lungs_whole else _MORE_LUNG))


def _open(series: Series, stack: Stack, timer: Timer, device: torch.device) -> DicomScan | NotAnalyzed:
    try:
        with timer("read"):
            pixels = decode(stack)
        with timer("prepare"):
            source = Volume(pixels.hu, stack.affine)
            chest = prepare(source, device)
    except Exception as error:
        log.error("preparing a series failed: %s", describe(error))
        return NotAnalyzed(Reason.INTERNAL_ERROR, f"{type(error).__name__} while preparing the images")
    if not chest.has_lungs and _unseen_mm(stack, pixels) <= _BLIND_MM:
        return NotAnalyzed(Reason.NO_LUNGS, "the images show no lungs")
    return find_fault(stack) or pixels.fault or DicomScan.of(series, stack, source, chest)


def _unseen_mm(stack: Stack, pixels: Pixels) -> float:
    if 2 * pixels.undecoded > len(stack.frames):
        return np.inf
    missing_mm = stack.length_mm - (len(stack.frames) - 1) * stack.step_mm
    return (missing_mm if find_gap(stack.depths_mm) else 0) + pixels.undecoded * stack.step_mm
