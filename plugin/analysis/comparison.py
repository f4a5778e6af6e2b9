"""Compare a scan's findings with the patient's earlier scan. Both are measured now, by the same model."""

from dataclasses import dataclass, field, replace

import numpy as np

from pulmonode.dicom_node.identity import conflict, person_of, scanned_at
from pulmonode.dicom_node.series.files import text
from pulmonode.models.imaging import growth
from pulmonode.models.imaging.volume import Floats, Volume
from pulmonode.models.pipeline import Nodule, Pipeline
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.series_selection import Scan
from pulmonode.schema.change import Change, Comparison, IntervalChange, PriorMeasurement, UnmatchedPriorNodule
from pulmonode.schema.findings import Finding
from pulmonode.schema.segment import mean_diameter_mm
from pulmonode.schema.tracking import NO_PRIOR, TrackedNodule


@dataclass(frozen=True)
class Prior:
    scan: Scan
    known: list[TrackedNodule] = field(default_factory=list)


def compare(
    pipeline: Pipeline, min_score: float, scan: Scan, findings: list[Finding], prior: Prior
) -> tuple[list[Finding], Comparison]:
    """The findings with their changes, under the prior's tracking UIDs where they have one there."""
    from pulmonode.models.imaging.registration import register

    before, after = scanned_at(prior.scan.header), scanned_at(scan.header)
    if why := conflict(person_of(scan.header), person_of(prior.scan.header)):
        return findings, Comparison(f"an earlier CT under this ID {why}")
    if not (before and after and before < after):
        return findings, Comparison(NO_PRIOR)
    if not (registration := register(scan.chest, prior.scan.chest)).holds:
        return findings, Comparison(f"the CT of {before.date()} could not be aligned with this one")

    days, thickness_mm = (
        (after.date() - before.date()).days,
        max(scan.stack.thickness_mm, prior.scan.stack.thickness_mm),
    )
    earlier = pipeline.nodules(prior.scan.source, prior.scan.chest, min_score, Timer())
    places = np.reshape(
        [[*registration.to_prior(np.array(one.center_lps_mm)), one.mean_diameter_mm] for one in findings], (-1, 4)
    )
    pairs = growth.pair(places, _rows(earlier))
    listed = len(earlier)
    # Before a nodule is called new, its place in the prior is looked at below the threshold.
    unpaired = [at for at in range(len(findings)) if at not in pairs]
    faint = pipeline.subthreshold_nodules(
        prior.scan.source, prior.scan.chest, _searched(places[unpaired]), _rows(earlier)
    )
    pairs |= {unpaired[ours]: listed + theirs for ours, theirs in growth.pair(places[unpaired], _rows(faint)).items()}
    earlier += faint
    known = {
        at: prior.known[other]
        for at, other in growth.pair(
            _rows(earlier), np.reshape([[*one.center_lps_mm, 0] for one in prior.known], (-1, 4))
        ).items()
    }

    changed = []
    for at, (finding, place) in enumerate(zip(findings, places, strict=True)):
        if at in pairs:
            record = known.get(pairs[at])
            change = _change(finding, earlier[pairs[at]], record.stable_days if record else 0, days, thickness_mm)
            changed.append(
                replace(finding, change=change, tracking_uid=record.tracking_uid if record else finding.tracking_uid)
            )
        else:
            course = IntervalChange.NEW if _covers(prior.scan.source, place) else IntervalChange.NOT_COMPARED
            changed.append(replace(finding, change=Change(course, _rounded(place[:3]))))

    left = [
        one
        for at, one in enumerate(earlier[:listed])
        if at not in pairs.values() and not (at in known and known[at].rejected)
    ]
    middle = scan.source.to_lps(np.array(scan.source.hu.shape) / 2)
    now = np.reshape([[*registration.to_current(row[:3], middle), row[3]] for row in _rows(left)], (-1, 4))
    ours = np.reshape([[*one.center_lps_mm, one.mean_diameter_mm] for one in findings], (-1, 4))
    traces = growth.pair(now, _rows(pipeline.subthreshold_nodules(scan.source, scan.chest, _searched(now), ours)))
    absent = []
    for at, (nodule, place) in enumerate(zip(left, now, strict=True)):
        course = (
            IntervalChange.FAINT
            if at in traces
            else IntervalChange.GONE
            if _covers(scan.source, place)
            else IntervalChange.NOT_COMPARED
        )
        absent.append(
            UnmatchedPriorNodule(
                course, nodule.side, _mean_mm(nodule), _rounded(place[:3]), _rounded(nodule.center_lps_mm)
            )
        )
    return changed, Comparison(None, text(prior.scan.header, "StudyInstanceUID"), str(before.date()), days, absent)


def _change(finding: Finding, nodule: Nodule, stable_days: int, days: int, thickness_mm: float) -> Change:
    measures, core = nodule.measures, nodule.measures.solid_core
    volumes = round(measures.volume_mm3, 1), finding.volume_mm3
    solid_mm = round(core.long_axis_mm, 1) if core else None
    course = (IntervalChange.STABLE, IntervalChange.GROWN, IntervalChange.SHRUNK)[
        growth.direction(*volumes, thickness_mm)
    ]
    return Change(
        course,
        _rounded(nodule.center_lps_mm),
        PriorMeasurement(round(nodule.score, 6), volumes[0], _mean_mm(nodule), measures.type, solid_mm, stable_days),
        round(100 * (volumes[1] / volumes[0] - 1), 1),
        round(finding.mean_diameter_mm - _mean_mm(nodule), 1),
        round(growth.doubling_days(*volumes, days)) if course == IntervalChange.GROWN and days else None,
    )


def _rows(nodules: list[Nodule]) -> Floats:
    return np.reshape([[*one.center_lps_mm, _mean_mm(one)] for one in nodules], (-1, 4))


def _searched(places: Floats) -> list[tuple[Floats, float]]:
    return [(row[:3], growth.reach_mm(row[3])) for row in places]


def _mean_mm(nodule: Nodule) -> float:
    axes = nodule.measures.axes
    return mean_diameter_mm(axes.long_mm, axes.short_mm)


def _covers(volume: Volume, place: Floats) -> bool:
    """Whether a nodule there would lie well inside the scan."""
    index, margin = volume.to_index(place[:3]), growth.reach_mm(place[3]) / volume.spacing_mm
    return bool(((index >= margin) & (index <= np.array(volume.hu.shape) - 1 - margin)).all())


def _rounded(lps_mm: Floats) -> tuple[float, ...]:
    return tuple(np.round(lps_mm, 2).tolist())
