"""Analyse studies that lie in folders, and write each series' findings.json and DICOM results."""

import os
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from pydicom import Dataset

from pulmonode.dicom_node.identity import conflict, patient_of, person_of, scanned_at
from pulmonode.dicom_node.provenance import provenance_of
from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.spool import name_for
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.analyzer import Analyzer
from pulmonode.plugin.analysis.comparison import Prior
from pulmonode.plugin.analysis.series_selection import select
from pulmonode.plugin.export.outputs import Encoded, History
from pulmonode.schema.findings import Findings
from pulmonode.schema.outputs import is_output_file
from pulmonode.schema.tracking import NO_PRIOR, SWITCHED_OFF, tracked_nodules

Done = tuple[Series, Findings]
"""An analysed series, and its result."""


def oldest_first(studies: Iterable[list[Series]]) -> list[list[Series]]:
    return sorted(studies, key=lambda study: scanned_at(study[0].header) or datetime.min)


def analyze_study(
    analyzer: Analyzer, study: list[Series], out: Path | None, headers_s: float, done: Sequence[Done] | None = ()
) -> dict[str, Findings]:
    """Each series' result, by its UID. `headers_s` is the time that finding the study's files took.

    The prior is looked for among the studies that are `done`.
    """
    start, timer = time.perf_counter() - headers_s, Timer({"read": headers_s})
    selection = select(study, timer, analyzer.rules, device=analyzer.pipeline.device)
    result = None
    if selection.subject:
        open_prior = partial(_prior, analyzer, selection.header, done)
        result = analyzer.result(selection, timer, History(), open_prior, source_of(selection.subject))
    by_series = {}
    for series in sorted(study, key=lambda series: series is not selection.subject):
        objects = []
        if result and series is selection.subject:
            findings = result.report.findings
            objects = result.objects
        else:
            provenance = provenance_of(series.header, source_of(series))
            findings = analyzer.not_analyzed(provenance, selection.excluded_series[series.uid])
        if out:
            _write_objects(objects, out / name_for(series.uid))
        by_series[series.uid] = findings.with_timings(timer.seconds | {"total": time.perf_counter() - start})
        if out:
            (out / name_for(series.uid) / "findings.json").write_text(by_series[series.uid].to_json())
    return by_series


def _write_objects(objects: list[Encoded], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.iterdir():
        if is_output_file(stale.name):
            stale.unlink()
    for encoded in objects:
        (folder / f"{encoded.name}.dcm").write_bytes(encoded.data)


def source_of(series: Series) -> str:
    """The folder that holds all of a series' files, or its one file."""
    return os.path.commonpath([image.path.absolute() for image in series.images])


def _prior(analyzer: Analyzer, header: Dataset, done: Sequence[Done] | None) -> Prior | str:
    if done is None:
        return SWITCHED_OFF
    person, ours = person_of(header), scanned_at(header)
    earlier = [
        (findings.lungs_whole, theirs, at)
        for at, (series, findings) in enumerate(done)
        if ours
        and patient_of(series.header)[0] == person.id
        and (theirs := scanned_at(series.header))
        and theirs < ours
        and not conflict(person, person_of(series.header))
    ]
    if not earlier:
        return NO_PRIOR
    series, findings = done[max(earlier)[-1]]
    return analyzer.open_prior([series], tracked_nodules(findings))
