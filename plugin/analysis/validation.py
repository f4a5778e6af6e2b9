"""Set a model's findings beside a site's truth."""

import csv
import re
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np

from pulmonode.models.data.dataset import Labels
from pulmonode.models.evaluation import froc
from pulmonode.models.evaluation.detection import Figures
from pulmonode.models.evaluation.marks import MarkedScan, mark_figures
from pulmonode.models.imaging.io import image_name
from pulmonode.models.imaging.volume import Floats
from pulmonode.plugin.analysis.truth import ScanTruth, Truth
from pulmonode.plugin.config.errors import UserError
from pulmonode.schema.findings import Finding, Findings
from pulmonode.schema.reasons import Reason, Status
from pulmonode.text_files import inert

LOWEST_SCORE = 0.002
"""Marks are kept from here on, so that the FROC goes on beyond the operating point."""
_NO_SCANS = (Reason.NOT_CT, Reason.NOT_A_VOLUME, Reason.NOT_AXIAL, Reason.BETTER_SERIES)


@dataclass(frozen=True, kw_only=True)
class Match:
    """A row of matches.csv: a true nodule that was found or missed, or a false mark."""

    outcome: str
    series_uid: str | None
    patient_id: str | None
    source: str | None
    x_mm: float
    y_mm: float
    z_mm: float
    true_diameter_mm: float | None = None
    score: float | None = None
    mean_diameter_mm: float | None = None
    volume_mm3: float | None = None
    image_number: int | None = None


@dataclass(frozen=True)
class Validation:
    figures: Figures
    matches: list[Match]

    def write_matches(self, path: Path) -> None:
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            table = csv.writer(file)
            table.writerow(column.name for column in fields(Match))
            for match in self.matches:
                table.writerow(inert(cell) if isinstance(cell, str) else cell for cell in asdict(match).values())


def validate(results: list[Findings], truth: Truth, min_score: float, labelled_only: bool) -> Validation:
    """Unless `labelled_only`, a scan that the truth does not name has no nodules."""
    scans = [findings for findings in results if findings.reason not in _NO_SCANS]
    truth_of, unmatched = _assign(scans, truth.scans)
    if not truth_of:
        names = f"it names {unmatched[0]}" + (f", and a scan is {scans[0].series_uid}" if scans else "")
        raise UserError(f"the truth names none of the scans: {names}")
    labelled = [
        (findings, _labels(truth_of.get(index, [])))
        for index, findings in enumerate(scans)
        if index in truth_of or not labelled_only
    ]
    scored = [(findings, labels) for findings, labels in labelled if not findings.reason]
    if not scored:
        raise UserError(f"none of the scans could be analysed; one is {labelled[0][0].reason}: {labelled[0][0].detail}")
    marked = [
        MarkedScan(findings.patient_id or str(findings.series_uid), _marks(findings), labels)
        for findings, labels in scored
    ]
    notes = list(truth.notes)
    if unmatched:
        notes.append(f"{len(unmatched)} entries of the truth name no scan here, such as {unmatched[0]}.")
    if unnamed := sum(not findings.reason and not truth_of.get(index) for index, findings in enumerate(scans)):
        fate = "were left out" if labelled_only else "count as having no nodules; --labelled-only leaves them out"
        notes.append(f"{unnamed} scans are not in the truth, and {fate}.")
    notes += _note_not_analyzed(labelled) + _note_mirrored(marked, min_score)
    figures = {"model_version": ", ".join(sorted({findings.model_version for findings, _ in scored}))}
    matches = [match for findings, labels in scored for match in _matches(findings, labels, min_score)]
    return Validation(figures | mark_figures(marked, min_score) | {"notes": notes}, matches)


def _assign(scans: list[Findings], truths: list[ScanTruth]) -> tuple[dict[int, list[ScanTruth]], list[str]]:
    """The truths of each scan, by its index, and the names of those that fit no scan."""
    known_as = defaultdict(set)
    for index, findings in enumerate(scans):
        for key in _keys_of(findings):
            known_as[key].add(index)
    assigned = defaultdict(list)
    unmatched: list[str] = []
    for truth in truths:
        key = next((key for key in truth.keys if key in known_as), "")
        if not key:
            unmatched += truth.keys[:1] if len(truth.nodules) or not len(truth.excluded) else []
        elif len(known_as[key]) > 1:
            raise UserError(f"the truth for {key} fits {len(known_as[key])} scans: name it by one's series_uid")
        else:
            assigned[min(known_as[key])].append(truth)
    return dict(assigned), unmatched


def _keys_of(findings: Findings) -> set[str]:
    keys = {findings.series_uid, findings.study_uid, findings.accession_number, findings.patient_id}
    if findings.source:
        source = Path(findings.source)
        keys |= {findings.source, source.name, source.parent.name, str(source.parent)}
        if name := image_name(source.name):
            keys |= {name, re.sub(r"[-_.](0000|ct|img|image)$", "", name, flags=re.IGNORECASE)}
    return {key for key in keys if key}


def _labels(truths: list[ScanTruth]) -> Labels:
    """Several readers' marks on one nodule become their mean."""
    groups: list[list[Floats]] = []
    for row in (row for truth in truths for row in truth.nodules):
        for group in groups:
            if np.linalg.norm(row[:3] - group[0][:3]) < min(row[3], group[0][3]) / 2:
                group.append(row)
                break
        else:
            groups.append([row])
    nodules = np.reshape([np.mean(group, axis=0) for group in groups], (-1, 4))
    return Labels(nodules, np.reshape([row for truth in truths for row in truth.excluded], (-1, 4)))


def _all_marks(findings: Findings) -> list[Finding]:
    """The model's own, which a reader's additions are not."""
    marks = findings.nodules + (findings.review.rejected if findings.review else [])
    return [mark for mark in marks if not mark.was_missed]


def _marks(findings: Findings) -> Floats:
    return np.reshape([[*mark.center_lps_mm, mark.score] for mark in _all_marks(findings)], (-1, 4))


def _matches(findings: Findings, labels: Labels, min_score: float) -> list[Match]:
    def match(outcome: str, center_mm: Floats, diameter_mm: float | None, mark: Finding | None) -> Match:
        x_mm, y_mm, z_mm = center_mm.round(1).tolist()
        return Match(
            outcome=outcome,
            series_uid=findings.series_uid,
            patient_id=findings.patient_id,
            source=findings.source,
            x_mm=x_mm,
            y_mm=y_mm,
            z_mm=z_mm,
            true_diameter_mm=diameter_mm,
            score=mark.score if mark else None,
            mean_diameter_mm=mark.mean_diameter_mm if mark else None,
            volume_mm3=mark.volume_mm3 if mark else None,
            image_number=mark.image_number if mark else None,
        )

    marks = _all_marks(findings)
    centers_mm = _marks(findings)[:, :3]
    matches = []
    for nodule, hits in zip(labels.nodules, froc.touches(centers_mm, labels.nodules).T, strict=True):
        best = max((marks[index] for index in np.flatnonzero(hits)), key=lambda mark: mark.score, default=None)
        outcome = "found" if best and best.score >= min_score else "missed"
        matches.append(match(outcome, nodule[:3], round(float(nodule[3]), 1), best))
    is_known = froc.on_any(centers_mm, np.vstack([labels.nodules, labels.excluded]))
    for index in np.flatnonzero(~is_known):
        if marks[index].score >= min_score:
            matches.append(match("false", centers_mm[index], None, marks[index]))
    return matches


def _note_not_analyzed(labelled: list[tuple[Findings, Labels]]) -> list[str]:
    lost = [
        (findings, labels)
        for findings, labels in labelled
        if findings.reason and (findings.status is not Status.SKIPPED or len(labels.nodules))
    ]
    if not lost:
        return []
    reasons = ", ".join(
        f"{count} {reason}" for reason, count in Counter(findings.reason for findings, _ in lost).items()
    )
    nodules = sum(len(labels.nodules) for _, labels in lost)
    return [f"{len(lost)} scans with {nodules} nodules were not analysed, and are not in the figures: {reasons}."]


def _note_mirrored(scans: list[MarkedScan], min_score: float) -> list[str]:
    def found(signs: tuple[int, ...]) -> int:
        return sum(
            int(
                froc.touches(scan.marks[scan.marks[:, 3] >= min_score, :3], scan.labels.nodules * signs)
                .any(axis=0)
                .sum()
            )
            for scan in scans
        )

    if found((-1, -1, 1, 1)) <= found((1, 1, 1, 1)):
        return []
    return ["More nodules are hit with x and y negated: the truth seems to be in RAS, and must be in LPS."]
