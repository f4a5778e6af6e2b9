"""What a comparison reads back from stored results."""

from dataclasses import dataclass

NO_PRIOR = "no earlier chest CT of this patient was found"
SWITCHED_OFF = "it is switched off in the settings"


@dataclass(frozen=True)
class TrackedNodule:
    """A nodule that the prior's result lists."""

    center_lps_mm: tuple[float, ...]
    tracking_uid: str
    rejected: bool = False
    stable_days: int = 0
    """How long it had been stable by then."""
    stable_gain_mm: float = 0
    """What its mean diameter gained in that time. Changes that are each too small to count may add up."""
    stable_volume_ratio: float = 1
    category: str | None = None
    """By Lung-RADS."""
    category_days: int = 0
    """How long it had been stable in that category."""
