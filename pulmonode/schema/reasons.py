"""Why a series was not analysed. The codes are stable: programs and reports rely on them."""

from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    NOT_CT = "not_ct"
    NOT_A_VOLUME = "not_a_volume"
    NOT_AXIAL = "not_axial"
    NO_LUNGS = "no_lungs"
    CHILD = "child"
    BETTER_SERIES = "better_series"
    SUPERSEDED = "superseded"

    MISSING_SLICES = "missing_slices"
    IRREGULAR_GEOMETRY = "irregular_geometry"
    CORRUPT_HEADERS = "corrupt_headers"
    CORRUPT_PIXELS = "corrupt_pixels"
    NOT_HOUNSFIELD = "not_hounsfield"
    THICK_SLICES = "thick_slices"
    MIXED_PATIENTS = "mixed_patients"
    TOO_LARGE = "too_large"
    WITHDRAWN = "withdrawn"

    INTERNAL_ERROR = "internal_error"


_NOT_OUR_JOB = {
    Reason.NOT_CT,
    Reason.NOT_A_VOLUME,
    Reason.NOT_AXIAL,
    Reason.NO_LUNGS,
    Reason.CHILD,
    Reason.BETTER_SERIES,
    Reason.SUPERSEDED,
}


class Status(StrEnum):
    ANALYZED = "analyzed"
    SKIPPED = "skipped"
    REFUSED = "refused"
    FAILED = "failed"


@dataclass(frozen=True)
class NotAnalyzed:
    """A reason, and a sentence about it that holds no patient data."""

    reason: Reason
    detail: str

    @property
    def status(self) -> Status:
        if self.reason is Reason.INTERNAL_ERROR:
            return Status.FAILED
        return Status.SKIPPED if self.reason in _NOT_OUR_JOB else Status.REFUSED
