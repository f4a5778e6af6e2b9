"""Compare a scan's findings with the patient's earlier scan. Both are measured now, by the same model.

What a reader has added or corrected in the prior counts as the reader left it.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from pulmonode.models.imaging import growth
from pulmonode.models.imaging.volume import Floats, Volume
from pulmonode.plugin.analysis.change import Pairings, as_prior, change_since
from pulmonode.plugin.analysis.corrections import EditError
from pulmonode.plugin.analysis.measured import new_tracking_uid
from pulmonode.plugin.analysis.scan import Scan
from pulmonode.plugin.analysis.scan_pair import ScanPair, finding_places, places_of
from pulmonode.schema.change import Change, Comparison, IntervalChange, UnmatchedPriorNodule
from pulmonode.schema.edits import Point
from pulmonode.schema.findings import Finding
from pulmonode.schema.tracking import TrackedNodule


@dataclass(frozen=True)
class Prior:
    """The earlier scan, and the nodules that its result lists."""

    scan: Scan
    known: list[TrackedNodule] = field(default_factory=list)


def keep_tracking_uids(findings: list[Finding], tracked: Sequence[TrackedNodule]) -> list[Finding]:
    """Each finding takes the UID of the nodule at its place in an earlier revision of the same study."""
    pairs = growth.pair(finding_places(findings), _tracked_places(tracked))
    return [
        replace(finding, tracking_uid=tracked[pairs[index]].tracking_uid) if index in pairs else finding
        for index, finding in enumerate(findings)
    ]


def compare(
    pair: ScanPair | str, findings: list[Finding], known: Sequence[TrackedNodule], pairings: Pairings
) -> tuple[list[Finding], Comparison]:
    """The findings with their changes, under the prior's tracking UIDs where they have one there."""
    if isinstance(pair, str):
        return [replace(finding, change=None) for finding in findings], Comparison(pair)
    places = pair.to_prior(finding_places(findings))
    earlier = _with_readers_nodules(pair.prior_nodules, known)
    listed_count = len(earlier)

    partners: dict[int, int] = {}
    for index, finding in enumerate(findings):
        point = pairings.get(finding.number, "new")
        if point != "new":
            partners[index] = _pointed_at(pair, point, earlier)
    if len(set(partners.values())) < len(partners):
        raise EditError("two nodules cannot be paired with the same one of the prior")

    # A rejected mark takes no partner from a nodule. Before one is called new, the faint marks are tried.
    free = [index for index, finding in enumerate(findings) if finding.number not in pairings]
    _match([index for index in free if findings[index].accepted is not False], places, earlier, partners)
    _match(free, places, earlier, partners)
    unpaired = [index for index in free if index not in partners]
    earlier += pair.below_threshold(pair.prior, places[unpaired], finding_places(earlier))
    _match(free, places, earlier, partners)

    tracked = _tracked_by_index(earlier, known)
    prior_uids = {nodule.tracking_uid for nodule in known}
    changed = []
    for index, finding in enumerate(findings):
        if finding.tracking_uid in prior_uids:  # From an earlier pairing, which may no longer hold.
            finding = replace(finding, tracking_uid=new_tracking_uid())
        if index in partners:
            changed.append(_matched(finding, earlier[partners[index]], tracked.get(partners[index]), pair))
        else:
            is_new = finding.number in pairings or _covers(pair.prior.source, places[index])
            course = IntervalChange.NEW if is_new else IntervalChange.NOT_COMPARED
            changed.append(replace(finding, change=Change(course, _rounded(places[index, :3]))))

    rejected = {index for index, nodule in tracked.items() if nodule.rejected}
    accounted_for = rejected | set(partners.values())
    left_over = [nodule for index, nodule in enumerate(earlier[:listed_count]) if index not in accounted_for]
    absent = _follow_into_current(pair, findings, left_over)
    return changed, Comparison(None, pair.prior.provenance.study_uid, str(pair.prior_date), pair.days, absent)


def _with_readers_nodules(found: list[Finding], known: Sequence[TrackedNodule]) -> list[Finding]:
    """The model's nodules of the prior, and then the readers' that it does not find."""
    tracked = _tracked_by_index(found, known).values()
    return [*found, *(nodule.as_read for nodule in known if nodule.as_read and nodule not in tracked)]


def _tracked_by_index(earlier: list[Finding], known: Sequence[TrackedNodule]) -> dict[int, TrackedNodule]:
    """Where a reader has rejected a mark and added a nodule in its place, that nodule is the one."""
    tracked: dict[int, TrackedNodule] = {}
    for rejected in (False, True):
        group = [nodule for nodule in known if nodule.rejected == rejected]
        pairs = growth.pair(finding_places(earlier), _tracked_places(group))
        tracked = {index: group[known_index] for index, known_index in pairs.items()} | tracked
    return tracked


def _pointed_at(pair: ScanPair, point_lps_mm: Point, earlier: list[Finding]) -> int:
    """The index in `earlier` of the nodule at a reader's point. One that is not there yet is outlined and appended."""
    pairs = growth.pair(places_of([(point_lps_mm, 0)]), finding_places(earlier))
    if pairs:
        return pairs[0]
    earlier.append(pair.prior_nodule_at(point_lps_mm))
    return len(earlier) - 1


def _match(indices: list[int], places: Floats, earlier: list[Finding], partners: dict[int, int]) -> None:
    """Give those of these findings that have no partner the nearest of the prior's nodules that have none."""
    single = [index for index in indices if index not in partners]
    offered = [index for index in range(len(earlier)) if index not in partners.values()]
    for row, column in growth.pair(places[single], finding_places(earlier)[offered]).items():
        partners[single[row]] = offered[column]


def _matched(finding: Finding, earlier: Finding, tracked: TrackedNodule | None, pair: ScanPair) -> Finding:
    measured = as_prior(_to_measure_against(finding, earlier, tracked.as_read if tracked else None))
    if tracked:
        measured = replace(measured, **asdict(tracked.history))
    change = change_since(measured, earlier.center_lps_mm, finding, pair.days, pair.thickness_mm)
    return replace(finding, change=change, tracking_uid=tracked.tracking_uid if tracked else finding.tracking_uid)


def _to_measure_against(finding: Finding, by_model: Finding, as_read: Finding | None) -> Finding:
    """The reader's measurement, unless it is the larger and today's is still the model's: it could hide growth."""
    if not as_read:
        return by_model
    is_larger = as_read.volume_mm3 > by_model.volume_mm3 or as_read.mean_diameter_mm > by_model.mean_diameter_mm
    return by_model if is_larger and not finding.is_remeasured else as_read


def _follow_into_current(pair: ScanPair, findings: list[Finding], earlier: list[Finding]) -> list[UnmatchedPriorNodule]:
    """What became of the prior's nodules that match no finding."""
    places = pair.to_current(finding_places(earlier))
    faint = pair.below_threshold(pair.current, places, finding_places(findings))
    seen_faintly = growth.pair(places, finding_places(faint))
    absent = []
    for index, (nodule, place) in enumerate(zip(earlier, places, strict=True)):
        if index in seen_faintly:
            course = IntervalChange.FAINT
        elif not _covers(pair.current.source, place):
            course = IntervalChange.NOT_COMPARED
        elif nodule.was_missed:
            course = IntervalChange.NOT_FOUND
        else:
            course = IntervalChange.GONE
        absent.append(
            UnmatchedPriorNodule(
                course=course,
                side=nodule.side,
                mean_diameter_mm=nodule.mean_diameter_mm,
                center_lps_mm=_rounded(place[:3]),
                prior_center_lps_mm=nodule.center_lps_mm,
            )
        )
    return absent


def _covers(volume: Volume, place: Floats) -> bool:
    """Whether a nodule there would lie well inside the scan."""
    index = volume.to_index(place[:3])
    margin = growth.reach_mm(place[3]) / volume.spacing_mm
    last = np.array(volume.hu.shape) - 1
    return bool((index >= margin).all() and (index <= last - margin).all())


def _tracked_places(tracked: Sequence[TrackedNodule]) -> Floats:
    """Their size is not kept, so the other nodule of a pair sets the reach."""
    return places_of((nodule.center_lps_mm, 0) for nodule in tracked)


def _rounded(lps_mm: Floats) -> tuple[float, ...]:
    return tuple(np.round(lps_mm, 2).tolist())
