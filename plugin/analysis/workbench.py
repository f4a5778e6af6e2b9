"""A scan that is prepared for a reader's edits. It remembers what the networks have said of it."""

from collections.abc import Callable, Hashable, Sequence
from threading import Lock

import numpy as np

from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis import pointing
from pulmonode.plugin.analysis.analyzer import Analyzer
from pulmonode.plugin.analysis.change import Pairings
from pulmonode.plugin.analysis.comparison import compare
from pulmonode.plugin.analysis.dicom_scan import DicomScan
from pulmonode.plugin.analysis.scan_pair import ScanPair
from pulmonode.schema.change import Comparison
from pulmonode.schema.edits import FaintMark, Point
from pulmonode.schema.findings import Finding
from pulmonode.schema.segment import Segment
from pulmonode.schema.tracking import TrackedNodule


class Workbench:
    def __init__(self, analyzer: Analyzer, scan: DicomScan) -> None:
        self._analyzer = analyzer
        self._scan = scan
        self._outlined: dict[tuple[Point, float | None], tuple[Finding, Segment]] = {}
        self._marks: list[FaintMark] | None = None
        self._pair: tuple[Hashable, ScanPair | str] | None = None
        self._searching = Lock()
        self._comparing = Lock()

    @classmethod
    def of(cls, analyzer: Analyzer, series: Series, stack: Stack, source: Volume) -> "Workbench":
        return cls(analyzer, DicomScan.of(series, stack, source, analyzer.pipeline.prepare(source)))

    def outline_at(self, point_lps_mm: Point, diameter_mm: float | None) -> tuple[Finding, Segment]:
        key = (point_lps_mm, diameter_mm)
        if key not in self._outlined:
            nodule = pointing.outline_at(self._analyzer.pipeline, self._scan, np.array(point_lps_mm), diameter_mm)
            self._outlined[key] = pointing.as_finding(self._scan, nodule)
        return self._outlined[key]

    def marks(self) -> list[FaintMark]:
        """Every mark of the search, best first."""
        with self._searching:
            if self._marks is None:
                self._marks = [
                    FaintMark(
                        center_lps_mm=tuple(candidate.mark.center_lps_mm.round(2).tolist()),
                        diameter_mm=round(candidate.mark.diameter_mm, 1),
                        score=round(candidate.score, 6),
                    )
                    for candidate in self._analyzer.pipeline.finder.candidates(self._scan.chest, Timer())
                ]
            return self._marks

    def compare(
        self,
        findings: list[Finding],
        prior_key: Hashable,
        read_prior: Callable[[], list[Series]],
        known: Sequence[TrackedNodule],
        pairings: Pairings,
    ) -> tuple[list[Finding], Comparison]:
        """The prior is read, aligned and searched once for each `prior_key`."""
        with self._comparing:
            if not self._pair or self._pair[0] != prior_key:
                prior = self._analyzer.open_prior(read_prior(), [])
                self._pair = (prior_key, self._analyzer.pair(self._scan, prior))
            return compare(self._pair[1], findings, known, pairings)
