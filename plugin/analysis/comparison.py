"""Compare a scan's findings with the patient's earlier scan. Both are measured now, by the same model.

Nodules are matched as `places`: arrays with a row of (x, y, z, diameter) in millimetres for each.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from pulmonode.dicom_node.identity import conflict
from pulmonode.models.imaging import growth
from pulmonode.models.imaging.volume import Floats, Volume
from pulmonode.models.pipeline import Nodule, Pipeline
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.scan import Scan
from pulmonode.schema.change import Change, Comparison, IntervalChange, PriorMeasurement, UnmatchedPriorNodule
from pulmonode.schema.findings import Finding
from pulmonode.schema.segment import mean_diameter_mm
from pulmonode.schema.tracking import NO_PRIOR, TrackedNodule

if TYPE_CHECKING:
    from pulmonode.models.imaging.registration import Registration


@dataclass(frozen=True)
class Prior:
    """The earlier scan, and the nodules that its result lists."""

    scan: Scan
    known: list[TrackedNodule] = field(default_factory=list)


def keep_tracking_uids(findings: list[Finding], tracked: Sequence[TrackedNodule]) -> list[Finding]:
    """Each finding takes the UID of the nodule at its place in an earlier revision of the same study."""
    pairs = growth.pair(_finding_places(findings), _tracked_places(tracked))
    return [
        replace(finding, tracking_uid=tracked[pairs[index]].tracking_uid) if index in pairs else finding
        for index, finding in enumerate(findings)
    ]


def compare(
    pipeline: Pipeline, min_score: float, scan: Scan, findings: list[Finding], prior: Prior
) -> tuple[list[Finding], Comparison]:
    """The findings with their changes, under the prior's tracking UIDs where they have one there."""
    from pulmonode.models.imaging.registration import register  # SimpleITK is slow to import.

    if not (scan.patient and prior.scan.patient):
        return findings, Comparison(NO_PRIOR)
    if why := conflict(scan.patient, prior.scan.patient):
        return findings, Comparison(f"an earlier CT under this ID {why}")
    before = prior.scan.scanned_at
    after = scan.scanned_at
    if not (before and after and before < after):
        return findings, Comparison(NO_PRIOR)
    registration = register(scan.chest, prior.scan.chest)
    if not registration.is_acceptable:
        return findings, Comparison(f"the CT of {before.date()} could not be aligned with this one")

    days = (after.date() - before.date()).days
    thickness_mm = max(scan.thickness_mm, prior.scan.thickness_mm)
    places_in_prior = _places(
        (registration.to_prior(np.array(finding.center_lps_mm)), finding.mean_diameter_mm) for finding in findings
    )
    listed = pipeline.nodules(prior.scan.source, prior.scan.chest, min_score, Timer())
    pairs = growth.pair(places_in_prior, _nodule_places(listed))

    # Before a nodule is called new, its place in the prior is looked at below the threshold.
    unpaired = [index for index in range(len(findings)) if index not in pairs]
    faint = _look_below_threshold(pipeline, prior.scan, places_in_prior[unpaired], _nodule_places(listed))
    for unpaired_index, faint_index in growth.pair(places_in_prior[unpaired], _nodule_places(faint)).items():
        pairs[unpaired[unpaired_index]] = len(listed) + faint_index
    prior_nodules = listed + faint

    known_pairs = growth.pair(_nodule_places(prior_nodules), _tracked_places(prior.known))
    tracked = {prior_index: prior.known[known_index] for prior_index, known_index in known_pairs.items()}
    changed = []
    for index, finding in enumerate(findings):
        if index in pairs:
            changed.append(
                _matched(finding, prior_nodules[pairs[index]], tracked.get(pairs[index]), days, thickness_mm)
            )
        else:
            changed.append(_unmatched(finding, places_in_prior[index], prior.scan))

    rejected = {prior_index for prior_index, nodule in tracked.items() if nodule.rejected}
    accounted_for = rejected | set(pairs.values())
    left_over = [nodule for prior_index, nodule in enumerate(listed) if prior_index not in accounted_for]
    absent = _follow_into_current(pipeline, scan, findings, left_over, registration)
    return changed, Comparison(None, prior.scan.provenance.study_uid, str(before.date()), days, absent)


def _matched(
    finding: Finding, prior_nodule: Nodule, tracked: TrackedNodule | None, days: int, thickness_mm: float
) -> Finding:
    measures = prior_nodule.measures
    measured = PriorMeasurement(
        score=round(prior_nodule.score, 6),
        volume_mm3=round(measures.volume_mm3, 1),
        mean_diameter_mm=_mean_diameter_mm(prior_nodule),
        long_axis_mm=round(measures.axes.long_mm, 1),
        short_axis_mm=round(measures.axes.short_mm, 1),
        type=measures.type,
        solid_long_axis_mm=round(measures.solid_core.long_axis_mm, 1) if measures.solid_core else None,
    )
    if tracked:
        measured = replace(measured, **asdict(tracked.history))
    course = growth.interval_change(measured.volume_mm3, finding.volume_mm3, thickness_mm)
    doubling_days = None
    if course is IntervalChange.GROWN and days:
        doubling_days = round(growth.doubling_days(measured.volume_mm3, finding.volume_mm3, days))
    change = Change(
        course=course,
        prior_center_lps_mm=_rounded(prior_nodule.center_lps_mm),
        prior=measured,
        volume_percent=round(100 * (finding.volume_mm3 / measured.volume_mm3 - 1), 1),
        diameter_mm=round(finding.mean_diameter_mm - measured.mean_diameter_mm, 1),
        doubling_days=doubling_days,
    )
    return replace(finding, change=change, tracking_uid=tracked.tracking_uid if tracked else finding.tracking_uid)


def _unmatched(finding: Finding, place_in_prior: Floats, prior: Scan) -> Finding:
    course = IntervalChange.NEW if _covers(prior.source, place_in_prior) else IntervalChange.NOT_COMPARED
    return replace(finding, change=Change(course, _rounded(place_in_prior[:3])))


def _follow_into_current(
    pipeline: Pipeline, scan: Scan, findings: list[Finding], prior_nodules: list[Nodule], registration: "Registration"
) -> list[UnmatchedPriorNodule]:
    """What became of the prior's nodules that match no finding."""
    middle = scan.source.to_lps(np.array(scan.source.hu.shape) / 2)
    places = _places(
        (registration.to_current(nodule.center_lps_mm, middle), _mean_diameter_mm(nodule)) for nodule in prior_nodules
    )
    faint = _look_below_threshold(pipeline, scan, places, _finding_places(findings))
    seen_faintly = growth.pair(places, _nodule_places(faint))
    absent = []
    for index, (nodule, place) in enumerate(zip(prior_nodules, places, strict=True)):
        if index in seen_faintly:
            course = IntervalChange.FAINT
        elif _covers(scan.source, place):
            course = IntervalChange.GONE
        else:
            course = IntervalChange.NOT_COMPARED
        absent.append(
            UnmatchedPriorNodule(
                course=course,
                side=nodule.side,
                mean_diameter_mm=_mean_diameter_mm(nodule),
                center_lps_mm=_rounded(place[:3]),
                prior_center_lps_mm=_rounded(nodule.center_lps_mm),
            )
        )
    return absent


def _look_below_threshold(pipeline: Pipeline, scan: Scan, places: Floats, taken_places: Floats) -> list[Nodule]:
    searched = [(place[:3], growth.reach_mm(place[3])) for place in places]
    return pipeline.subthreshold_nodules(scan.source, scan.chest, searched, taken_places)


def _covers(volume: Volume, place: Floats) -> bool:
    """Whether a nodule there would lie well inside the scan."""
    index = volume.to_index(place[:3])
    margin = growth.reach_mm(place[3]) / volume.spacing_mm
    last = np.array(volume.hu.shape) - 1
    return bool((index >= margin).all() and (index <= last - margin).all())


def _places(centers_and_diameters: Iterable[tuple[Iterable[float], float]]) -> Floats:
    return np.array([[*center, diameter] for center, diameter in centers_and_diameters], float).reshape(-1, 4)


def _finding_places(findings: Sequence[Finding]) -> Floats:
    return _places((finding.center_lps_mm, finding.mean_diameter_mm) for finding in findings)


def _nodule_places(nodules: Sequence[Nodule]) -> Floats:
    return _places((nodule.center_lps_mm, _mean_diameter_mm(nodule)) for nodule in nodules)


def _tracked_places(tracked: Sequence[TrackedNodule]) -> Floats:
    """Their size is not kept, so the other nodule of a pair sets the reach."""
    return _places((nodule.center_lps_mm, 0) for nodule in tracked)


def _mean_diameter_mm(nodule: Nodule) -> float:
    return mean_diameter_mm(nodule.measures.axes.long_mm, nodule.measures.axes.short_mm)


def _rounded(lps_mm: Floats) -> tuple[float, ...]:
    return tuple(np.round(lps_mm, 2).tolist())
