"""What a comparison reads back from stored results."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from pulmonode.schema.change import Change, Comparison, IntervalChange

NO_PRIOR = "no earlier chest CT of this patient was found"
SWITCHED_OFF = "it is switched off in the settings"


@dataclass(frozen=True)
class TrackedNodule:
    """A nodule that the prior's result lists. `stable_days` is how long it had been stable by then."""

    center_lps_mm: tuple[float, ...]
    tracking_uid: str
    rejected: bool = False
    stable_days: int = 0


def known_from(summary: dict[str, Any], rejected: Collection[int] = ()) -> list[TrackedNodule]:
    known = []
    for nodule in summary["nodules"]:
        change = nodule.get("change")
        stable = change and change["course"] in (IntervalChange.STABLE, IntervalChange.SHRUNK)
        days = summary["comparison"]["days"] + change["prior"]["stable_days"] if stable else 0
        known.append(TrackedNodule(nodule["center_lps_mm"], nodule["tracking_uid"], nodule["number"] in rejected, days))
    return known


change_from = TypeAdapter(Change).validate_python
comparison_from = TypeAdapter(Comparison).validate_python
