"""Analyse studies that lie in folders, and write each series' findings.json and DICOM results."""

import json
import re
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from pydicom import Dataset

from pulmonode.dicom_node.identity import conflict, patient_of, person_of, scanned_at
from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.spool import name_for
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.analyzer import Analyzer
from pulmonode.plugin.analysis.comparison import Prior
from pulmonode.plugin.analysis.series_selection import select
from pulmonode.plugin.export.outputs import History
from pulmonode.schema.tracking import NO_PRIOR, SWITCHED_OFF, known_from

Done = tuple[Series, dict[str, Any]]
"""An analysed series, and its findings.json."""


def oldest_first(studies: Iterable[list[Series]]) -> list[list[Series]]:
    return sorted(studies, key=lambda study: scanned_at(study[0].header) or datetime.min)


def analyze_study(
    analyzer: Analyzer, study: list[Series], out: Path, headers_s: float, done: Sequence[Done] | None = ()
) -> dict[str, dict[str, Any]]:
    """Each series' findings.json, by its UID. `headers_s` is the time that finding the study's files took.

    The prior is looked for among the studies that are `done`.
    """
    start, timer = time.perf_counter() - headers_s, Timer({"read": headers_s})
    selection = select(study, timer, analyzer.rules, device=analyzer.pipeline.device)
    result = (
        analyzer.result(selection, timer, History(), lambda: _prior(analyzer, selection.header, done))
        if selection.subject
        else None
    )
    summaries = {}
    for series in sorted(study, key=lambda series: series is not selection.subject):
        folder = out / name_for(series.uid)
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.iterdir():
            if re.fullmatch(r"(sr|seg|gsps|pdf|key\d+)\.dcm", stale.name):
                stale.unlink()
        own = result if series is selection.subject else None
        for encoded in own.objects if own else []:
            (folder / f"{encoded.name}.dcm").write_bytes(encoded.data)
        timings_s = timer.seconds | {"total": time.perf_counter() - start}
        summary = analyzer.summary(own.report if own else selection.excluded_series[series.uid], timings_s)
        summaries[series.uid] = {"study_uid": series.study_uid, "series_uid": series.uid} | summary
        (folder / "findings.json").write_text(json.dumps(summaries[series.uid], indent=2) + "\n")
    return summaries


def _prior(analyzer: Analyzer, header: Dataset, done: Sequence[Done] | None) -> Prior | str:
    if done is None:
        return SWITCHED_OFF
    person, ours = person_of(header), scanned_at(header)
    earlier = [
        (summary["lungs_whole"], theirs, at)
        for at, (series, summary) in enumerate(done)
        if ours
        and patient_of(series.header)[0] == person.id
        and (theirs := scanned_at(series.header))
        and theirs < ours
        and not conflict(person, person_of(series.header))
    ]
    if not earlier:
        return NO_PRIOR
    series, summary = done[max(earlier)[-1]]
    return analyzer.open_prior([series], known_from(summary))
