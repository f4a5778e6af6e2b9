"""A scan and the patient's earlier one, aligned. What the networks say of them is worked out once.

Nodules are matched as `places`: arrays with a row of (x, y, z, diameter) in millimetres for each.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pulmonode.dicom_node.identity import conflict
from pulmonode.models.imaging import growth
from pulmonode.models.imaging.volume import Floats
from pulmonode.models.pipeline import Pipeline
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.measured import finding_of
from pulmonode.plugin.analysis.pointing import outline_at
from pulmonode.plugin.analysis.scan import Scan
from pulmonode.schema.edits import Point
from pulmonode.schema.findings import Finding
from pulmonode.schema.tracking import NO_PRIOR

if TYPE_CHECKING:
    from pulmonode.models.imaging.registration import Registration


class ScanPair:
    def __init__(
        self, pipeline: Pipeline, min_score: float, current: Scan, prior: Scan, registration: "Registration"
    ) -> None:
        assert current.scanned_at and prior.scanned_at
        self.current = current
        self.prior = prior
        self.prior_date = prior.scanned_at.date()
        self.days = (current.scanned_at.date() - self.prior_date).days
        self.thickness_mm = max(current.thickness_mm, prior.thickness_mm)
        self._pipeline = pipeline
        self._min_score = min_score
        self._registration = registration
        self._faint: dict[tuple[bool, bytes, bytes], list[Finding]] = {}
        self._pointed_at: dict[Point, Finding] = {}

    @cached_property
    def prior_nodules(self) -> list[Finding]:
        """As today's model finds and measures them."""
        return list(
            map(finding_of, self._pipeline.nodules(self.prior.source, self.prior.chest, self._min_score, Timer()))
        )

    def prior_nodule_at(self, point_lps_mm: Point) -> Finding:
        if point_lps_mm not in self._pointed_at:
            self._pointed_at[point_lps_mm] = finding_of(outline_at(self._pipeline, self.prior, np.array(point_lps_mm)))
        return self._pointed_at[point_lps_mm]

    def to_prior(self, places: Floats) -> Floats:
        return places_of((self._registration.to_prior(place[:3]), place[3]) for place in places)

    def to_current(self, places: Floats) -> Floats:
        middle = self.current.source.to_lps(np.array(self.current.source.hu.shape) / 2)
        return places_of((self._registration.to_current(place[:3], middle), place[3]) for place in places)

    def below_threshold(self, scan: Scan, places: Floats, taken_places: Floats) -> list[Finding]:
        """What the model sees at these places of one of the two scans, away from the nodules that are known there."""
        key = (scan is self.prior, places.tobytes(), taken_places.tobytes())
        if key not in self._faint:
            searched = [(place[:3], growth.reach_mm(place[3])) for place in places]
            nodules = self._pipeline.subthreshold_nodules(scan.source, scan.chest, searched, taken_places)
            self._faint[key] = list(map(finding_of, nodules))
        return self._faint[key]


def align(pipeline: Pipeline, min_score: float, scan: Scan, prior: Scan) -> ScanPair | str:
    """The pair, or why the two cannot be compared."""
    from pulmonode.models.imaging.registration import register  # SimpleITK is slow to import.

    if not (scan.patient and prior.patient):
        return NO_PRIOR
    if why := conflict(scan.patient, prior.patient):
        return f"an earlier CT under this ID {why}"
    if not (prior.scanned_at and scan.scanned_at and prior.scanned_at < scan.scanned_at):
        return NO_PRIOR
    registration = register(scan.chest, prior.chest)
    if not registration.is_acceptable:
        return f"the CT of {prior.scanned_at.date()} could not be aligned with this one"
    return ScanPair(pipeline, min_score, scan, prior, registration)


def places_of(centers_and_diameters: Iterable[tuple[Iterable[float], float]]) -> Floats:
    return np.array([[*center, diameter] for center, diameter in centers_and_diameters], float).reshape(-1, 4)


def finding_places(findings: Sequence[Finding]) -> Floats:
    return places_of((finding.center_lps_mm, finding.mean_diameter_mm) for finding in findings)
