"""What a comparison reads back from stored results."""

from dataclasses import dataclass, field

from pulmonode.schema.change import NoduleHistory
from pulmonode.schema.findings import Finding

NO_PRIOR = "no earlier chest CT of this patient was found"
SWITCHED_OFF = "it is switched off in the settings"


@dataclass(frozen=True)
class TrackedNodule:
    """A nodule that the prior's result lists."""

    center_lps_mm: tuple[float, ...]
    tracking_uid: str
    rejected: bool = False
    history: NoduleHistory = field(default_factory=NoduleHistory)
    as_read: Finding | None = None
    """The nodule itself, if the model's search would not give it: it was missed, or a reader has measured it."""
