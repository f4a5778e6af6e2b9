"""Choose among one patient's images, when other patients' may lie under the same UIDs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from pulmonode.dicom_node.identity import OrderIdentity
from pulmonode.dicom_node.series.files import Series
from pulmonode.plugin.analysis.series_selection import Selection
from pulmonode.plugin.workflow.results.attribution import Attribution
from pulmonode.plugin.workflow.results.received import as_series, is_volume
from pulmonode.schema.reasons import NotAnalyzed, Reason, Status

_MIXED = NotAnalyzed(Reason.MIXED_PATIENTS, "other slices of the series name another patient")
_DISPUTED = NotAnalyzed(Reason.MIXED_PATIENTS, "these images are some of those that came under another identity")


@dataclass(frozen=True)
class OwnImages:
    """`verdicts` are on series that get no report, as too little in them is surely this patient's.

    `unused` counts by series the images that came under known UIDs with other pixels, and were not taken.
    """

    series: list[Series]
    shared_uids: set[str]
    verdicts: dict[str, NotAnalyzed]
    unused: Counter[str]

    @classmethod
    def of(cls, study_uid: str, attribution: Attribution, own_orders: set[OrderIdentity]) -> "OwnImages":
        own = [file for file in attribution.current if file.order in own_orders]
        shared_uids = {file.series_uid for file in attribution.current if file.order not in own_orders}
        verdicts = {file.series_uid: _DISPUTED for file in attribution.disputed if file.order in own_orders}
        series = []
        for found in as_series(study_uid, own):
            verdicts.pop(found.uid, None)
            if found.uid in shared_uids and not is_volume(file for file in own if file.series_uid == found.uid):
                verdicts[found.uid] = _MIXED
            else:
                series.append(found)
        unused = Counter(file.series_uid for file in attribution.unused if file.order in own_orders)
        return cls(series, shared_uids, verdicts, unused)

    def select(self, choose: Callable[[list[Series]], Selection]) -> Selection:
        """A series that two patients share counts only where this patient's slices show the lungs whole."""
        mixed: dict[str, NotAnalyzed] = {}
        selection = choose(self.series)
        while selection.scan and selection.scan.series.uid in self.shared_uids and not selection.scan.lungs_whole:
            mixed[selection.scan.series.uid] = _MIXED
            selection = choose([series for series in self.series if series.uid not in mixed])
        for series_uid, verdict in selection.excluded_series.items():
            if series_uid in self.shared_uids and verdict.status is Status.REFUSED:
                mixed[series_uid] = _MIXED
        return replace(selection, series=self.series, excluded_series=selection.excluded_series | mixed)
