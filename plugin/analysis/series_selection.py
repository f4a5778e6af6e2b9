"""Choose the one series of a study to analyse, and say why each other was passed over."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from pydicom import Dataset

from pulmonode.dicom_node.identity import is_child
from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.hounsfield import find_other_unit
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.dicom_node.series.stacks import find_excess, find_scattered, find_stacks, find_thick
from pulmonode.models.pipeline import Pipeline
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.aeration import estimate_air_ml, lung_air_ml
from pulmonode.plugin.analysis.dicom_scan import DicomScan, open_stack
from pulmonode.plugin.config.settings import SelectionRules
from pulmonode.schema.reasons import NotAnalyzed, Reason, Status

_MORE_LUNG = 1.1
_THICK_MM = 3
_MORE_AIR = 1.1
_MORE_AIR_IF_THICK = 1.2  # Thin slices are given up only for what is plainly the inspiration.
_ESTIMATE_ERROR = 1.04
_MATERIAL_IMAGE = re.compile(r"\bMAT_|EFF_ATOMIC_NUM|ELECTRON_DENSITY|\bVNC\b|\bVUE\b")


@dataclass
class Selection:
    """The chosen scan, if any, and a verdict on every other series, by its UID."""

    series: list[Series]
    scan: DicomScan | None = None
    excluded_series: dict[str, NotAnalyzed] = field(default_factory=dict)

    @property
    def whole(self) -> bool:
        """Whether there is nothing to gain from waiting for more slices."""
        # An uneven stack, or a part of a series, may be what has arrived so far.
        return self.scan is not None and self.scan.lungs_whole and self.scan.stack.is_even and not self.scan.part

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


@dataclass(frozen=True)
class _Candidate:
    series: Series
    stack: Stack
    preference: tuple[int, ...]
    """Lower is better. No amount of air makes up for a worse one."""
    detail: tuple[float, ...]

    @cached_property
    def estimated_air_ml(self) -> float:
        return estimate_air_ml(self.stack)


def select(
    study: list[Series],
    timer: Timer,
    rules: SelectionRules,
    pipeline: Pipeline,
) -> Selection:
    """Take the best-ranked stack that shows the lungs whole and breathed in, or else the one that shows most lung."""
    selection = Selection(study)
    with timer("read"):
        candidates = _find_candidates(selection, rules)
    best = None
    for candidate in sorted(candidates, key=lambda candidate: (candidate.preference, candidate.detail)):
        if best and selection.scan and selection.scan.lungs_whole:
            with timer("read"):
                if not _may_hold_more_air(candidate, best):
                    continue
        scan = open_stack(candidate.series, candidate.stack, timer, pipeline)
        if isinstance(scan, NotAnalyzed):
            _exclude(selection, candidate.series, scan)
        elif not selection.scan or _shows_more(scan, selection.scan):
            selection.scan = scan
            best = candidate
    if chosen := selection.scan:
        better = NotAnalyzed(Reason.BETTER_SERIES, f"a series of {chosen.thickness_mm:g} mm slices is better suited")
        for series in study:
            selection.excluded_series.setdefault(series.uid, better)
        del selection.excluded_series[chosen.series.uid]
    return selection


def _find_candidates(selection: Selection, rules: SelectionRules) -> list[_Candidate]:
    """The study's stacks in Hounsfield units. Each series that has none gets its verdict."""
    candidates = []
    maps = []
    for series in selection.series:
        stacks = (
            NotAnalyzed(Reason.CHILD, "the patient is under 18") if is_child(series.header) else find_stacks(series)
        )
        if isinstance(stacks, NotAnalyzed):
            _exclude(selection, series, stacks)
            continue
        for stack in stacks:
            if refusal := find_other_unit(stack.slices[0]):
                maps.append((series, refusal))
            else:
                candidates.append(_rank(series, stack, rules))
    for series, refusal in maps:
        if not candidates:
            _exclude(selection, series, refusal)
        elif all(candidate.series is not series for candidate in candidates):
            _exclude(selection, series, NotAnalyzed(Reason.BETTER_SERIES, refusal.detail))
    verdicts = selection.excluded_series
    short = [
        series
        for series in selection.series
        if series.uid in verdicts and verdicts[series.uid].reason is Reason.NOT_A_VOLUME
    ]
    if len(short) > 1 and (scattered := find_scattered(short)):
        verdicts.update({series.uid: scattered for series in short})
    return candidates


def _exclude(selection: Selection, series: Series, verdict: NotAnalyzed) -> None:
    """Of the verdicts on a series' stacks, the first refusal counts, as it must not pass in silence."""
    earlier = selection.excluded_series.get(series.uid)
    if earlier is None or (earlier.status is Status.SKIPPED and verdict.status is not Status.SKIPPED):
        selection.excluded_series[series.uid] = verdict


def _rank(series: Series, stack: Stack, rules: SelectionRules) -> _Candidate:
    """Not avoided, preferred, no material removed; then nearest to the ideal thickness, original, finer pixels."""
    first = stack.slices[0]
    image_type = first.attributes.text("FrameType") or first.attributes.text("ImageType")
    labels = [image_type, *map(first.attributes.text, ("SeriesDescription", "ConvolutionKernel"))]

    def matches(pattern: str) -> bool:
        return any(re.search(pattern, label, re.IGNORECASE) for label in labels)

    preference = (
        any(map(matches, rules.avoid)),
        [*map(matches, rules.prefer), True].index(True),
        bool(_MATERIAL_IMAGE.search(image_type)),
    )
    detail = (
        round(abs(float(np.log(max(stack.finest_thickness_mm, 0.01) / rules.thickness_mm))), 1),
        image_type.startswith("DERIVED"),
        round(float(first.pixel_mm.max()), 2),
    )
    return _Candidate(series, stack, preference, detail)


def _may_hold_more_air(candidate: _Candidate, best: _Candidate) -> bool:
    if (
        candidate.preference != best.preference
        or find_excess(candidate.stack)
        or find_thick(candidate.stack.finest_thickness_mm)
    ):
        return False
    needed = _air_needed(candidate.stack.finest_thickness_mm, best.stack.finest_thickness_mm)
    return candidate.estimated_air_ml * _ESTIMATE_ERROR > needed * best.estimated_air_ml


def _air_needed(thickness_mm: float, than_mm: float) -> float:
    return _MORE_AIR_IF_THICK if thickness_mm > max(than_mm, _THICK_MM) else _MORE_AIR


def _shows_more(scan: DicomScan, than: DicomScan) -> bool:
    if than.lungs_whole:
        needed = _air_needed(scan.thickness_mm, than.thickness_mm)
        return scan.lungs_whole and lung_air_ml(scan.chest) > needed * lung_air_ml(than.chest)
    more = scan.chest.lungs.sum() / than.chest.lungs.sum()
    return bool(more > (1 / _MORE_LUNG if scan.lungs_whole else _MORE_LUNG))
