"""Carry on the nodules that readers have added to the prior. The search may well miss them again."""

from collections.abc import Sequence
from dataclasses import replace

from pulmonode.models.imaging import growth
from pulmonode.models.pipeline import Pipeline
from pulmonode.plugin.analysis import pointing
from pulmonode.plugin.analysis.outlines import voxels_in
from pulmonode.plugin.analysis.scan_pair import ScanPair, finding_places
from pulmonode.schema.findings import Finding
from pulmonode.schema.segment import Segment
from pulmonode.schema.tracking import TrackedNodule


def follow(
    pipeline: Pipeline,
    pair: ScanPair,
    findings: list[Finding],
    segments: dict[int, Segment],
    known: Sequence[TrackedNodule],
) -> list[tuple[Finding, Segment]]:
    """Those that are in the current scan and not among its findings, under the next numbers."""
    missed = [nodule.as_read for nodule in known if nodule.as_read and nodule.as_read.was_missed]
    places = pair.to_current(finding_places(missed))
    listed = growth.pair(places, finding_places(findings))
    taken = list(segments.values())
    followed = []
    for index, (earlier, place) in enumerate(zip(missed, places, strict=True)):
        if index in listed or not pointing.is_in_scan(pair.current, place[:3]):
            continue
        nodule = pointing.find_again(pipeline, pair.current, place[:3], earlier)
        if not nodule:
            continue
        finding, segment = pointing.as_finding(pair.current, nodule)
        if not (voxels_in(segment.box, taken) & segment.mask).any():
            taken.append(segment)
            followed.append((replace(finding, number=len(taken), followed=True), segment))
    return followed
