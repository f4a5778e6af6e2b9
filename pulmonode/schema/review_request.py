"""What a reader asks for in a review. Points are in DICOM patient coordinates, in millimetres."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from pulmonode.schema.edits import Callipers, Point

_MAX_ADDED = 100


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, use_attribute_docstrings=True)


class Correction(_Strict):
    """What is left out stays as it is."""

    resize_mm: float = Field(0, ge=-50, le=50)
    """Makes the outline larger or smaller by this much in diameter."""
    callipers: Callipers | Literal["none"] | None = None
    """Two lines on one slice of the nodule, which give its axes. With "none", the outline gives them again."""
    solid_callipers: Callipers | Literal["none"] | None = None
    """The same for the solid part of a part-solid nodule."""
    type: Literal["non-solid", "part-solid", "solid"] | None = None
    lobe: Literal["RUL", "RML", "RLL", "LUL", "LLL"] | None = None
    calcification: Literal["none", "benign pattern", "other"] | None = None
    spiculated: bool | None = None
    prior: Point | Literal["new", "auto"] | None = None
    """A point of the same nodule in the prior, "new" if it is not there, or "auto" to leave the pairing to us."""


class Addition(Correction):
    """A nodule that the result lacks. It is accepted."""

    at_lps_mm: Point
    diameter_mm: float | None = Field(None, ge=1, le=200)
    """Roughly, for a nodule that the point alone does not give."""


class Edits(_Strict):
    corrected: dict[int, Correction] = Field(default_factory=dict)
    """By the nodules' numbers."""
    added: list[Addition] = Field(default_factory=list, max_length=_MAX_ADDED)


class ReviewRequest(Edits):
    revision: int
    """The study's latest revision, as you saw it. The numbers are those of its nodules."""
    accepted: list[int] = Field(default_factory=list)
    rejected: list[int] = Field(default_factory=list)
