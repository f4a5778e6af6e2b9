"""The result for one series. The database, findings.json, the API and every output come from it.

A new field needs a default, which is what results stored before it then read as. A field that changes its name or its
meaning needs the next `schema_version`, and a migration of the stored results.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter, with_config

from pulmonode.schema import DISCLAIMER
from pulmonode.schema.arithmetic import Arithmetic
from pulmonode.schema.change import Change, Comparison
from pulmonode.schema.edits import Aspect, Callipers, Edit
from pulmonode.schema.reasons import NotAnalyzed, Reason, Status
from pulmonode.schema.series_part import SeriesPart

MASS_MM = 30
_SURE_SCORE = 0.5
_LOBES = {
    "RUL": "right upper lobe",
    "RML": "right middle lobe",
    "RLL": "right lower lobe",
    "LUL": "left upper lobe",
    "LLL": "left lower lobe",
}
_DOCUMENTED = ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)


class Origin(StrEnum):
    """Who marked a nodule."""

    MODEL = "model"
    READER = "reader"


@dataclass(frozen=True)
class BrockRisk:
    """The chance that a nodule is cancer, from the least to the most that the `unknown` predictors allow."""

    low_percent: float
    high_percent: float
    unknown: list[str]

    def __str__(self) -> str:
        return f"{self.low_percent} to {self.high_percent}% (not known: {', '.join(self.unknown)})"


@with_config(_DOCUMENTED)
@dataclass(frozen=True, kw_only=True)
class Finding:
    """A nodule, as it is reported."""

    number: int
    """By importance, as in the SR, SEG and pictures. A verdict never changes it; a reader's edit may."""
    tracking_uid: str
    """The same in the SR and SEG, and kept by a later revision or scan."""
    origin: Origin = Origin.MODEL
    accepted: bool | None = None
    """A reader's verdict, or null before a review."""
    followed: bool = False
    """Whether it is listed only because a reader marked it in an earlier scan. The model's search did not find it."""
    edits: list[Edit] = field(default_factory=list)
    """What readers have made or changed."""
    score: float
    """The estimated probability that the mark is a nodule. It says nothing about malignancy."""
    center_lps_mm: tuple[float, ...]
    """The centre in DICOM patient coordinates."""
    image_number: int | None = None
    """The InstanceNumber of the slice that holds the long axis."""
    frame_number: int | None = None
    """That slice's frame, where the image has many."""
    volume_mm3: float
    long_axis_mm: float
    """The longest line in any source slice."""
    short_axis_mm: float
    """The width at right angles to the long axis, in its slice."""
    mean_diameter_mm: float
    """The mean of the two axes."""
    callipers: Callipers | None = None
    """The lines that give the axes, where a reader drew them."""
    solid_callipers: Callipers | None = None
    """The same for the solid part."""
    mean_hu: float
    """The density of the core, away from the edge that partial volume thins."""
    side: Literal["left", "right"] | None
    lobe: Literal["RUL", "RML", "RLL", "LUL", "LLL"] | None = None
    """Of the centre. Null unless the lungs are shown whole."""
    near_fissure: bool | None = None
    """Whether the centre is too near a fissure to be sure of the lobe."""
    type: Literal["non-solid", "part-solid", "solid"]
    solid_volume_mm3: float | None
    """Of a part-solid nodule's largest solid piece."""
    solid_long_axis_mm: float | None
    solid_short_axis_mm: float | None = None
    calcified: bool
    calcification: Literal["benign pattern", "other"] | None = None
    """Complete, central, laminated and popcorn calcification are the benign patterns."""
    spiculated: bool | None = None
    """Null where it was not judged, as in a large mass."""
    change: Change | None = None
    """Since the prior, if there was a comparison."""
    category: str | None = None
    """Its own Lung-RADS category, where that rule is set: 1, 2, 3, 4A or 4B."""
    brock: BrockRisk | None = None
    """Where Lung-RADS or BTS is set. Null for a mass, a granuloma, and a nodule that has grown or is more solid."""

    @property
    def label(self) -> str:
        return f"{'Mass' if self.is_mass else 'Nodule'} {self.number}"

    @property
    def is_doubtful(self) -> bool:
        """More likely not a nodule than one, and no reader has accepted it."""
        return self.score < _SURE_SCORE and not self.accepted

    @property
    def kind(self) -> str:
        """Such as "solid, spiculated, left upper lobe"."""
        return ", ".join(filter(None, [self.appearance, self.location]))

    @property
    def was_missed(self) -> bool:
        """Whether it is here through a reader, and not through the model's search."""
        return self.origin is Origin.READER or self.followed

    @property
    def is_remeasured(self) -> bool:
        """Whether a reader has had a hand in its size or type."""
        return any(map(self.is_edited, (Aspect.ADDED, Aspect.OUTLINE, Aspect.AXES, Aspect.SOLID_AXES, Aspect.TYPE)))

    def is_edited(self, aspect: Aspect) -> bool:
        return any(edit.aspect is aspect for edit in self.edits)

    @property
    def is_mass(self) -> bool:
        return self.mean_diameter_mm > MASS_MM

    @property
    def appearance(self) -> str:
        words = [f"{self.type} mass" if self.is_mass else self.type]
        if self.spiculated:
            words.append("spiculated")
        if self.calcified:
            words.append("benign calcification" if self.calcification == "benign pattern" else "calcified")
        return ", ".join(words)

    @property
    def location(self) -> str | None:
        if not self.lobe:
            return f"{self.side} lung" if self.side else None
        return f"{_LOBES[self.lobe]} (near a fissure)" if self.near_fissure else _LOBES[self.lobe]


@dataclass(frozen=True)
class UnassessedLung:
    """Consolidation, collapse, fluid or widespread ground glass, in which nodules cannot be found."""

    side: Literal["left", "right"]
    volume_ml: int

    def __str__(self) -> str:
        return (
            f"about {self.volume_ml} ml of the {self.side} lung could not be assessed, as it looks like consolidation, "
            "collapse, fluid or widespread ground glass; a nodule or tumour in it is not excluded"
        )


@dataclass(frozen=True)
class Guidance:
    """What a published rule suggests for the exam. `nodule` is the number of the one that sets it."""

    system: str
    category: str | None
    advice: str
    nodule: int | None = None

    def __str__(self) -> str:
        category = f" category {self.category}" if self.category else ""
        return f"Suggestion for a reader to judge. {self.system}{category}: {self.advice}."


@dataclass(frozen=True)
class Review:
    """A reader's decision. The nodules that were rejected are kept here, and in no output."""

    reviewer: str
    time_utc: datetime
    rejected: list[Finding]
    digest: str | None = None
    """Of the request, so that a review which is sent twice makes one revision."""

    def __str__(self) -> str:
        signed = f"Reviewed by {self.reviewer} on {self.time_utc:%Y-%m-%d at %H:%M} UTC."
        if not self.rejected:
            return signed
        numbers = ", ".join(str(finding.number) for finding in self.rejected)
        return f"{signed} Rejected and left out: {numbers}."


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Whose scan it is and where it came from. What the source does not say is None."""

    study_uid: str | None = None
    series_uid: str | None = None
    series_number: int | None = None
    patient_id: str | None = None
    accession_number: str | None = None
    study_date: str | None = None
    """YYYYMMDD."""
    source: str | None = None
    """The folder or file that was read. Null for images that were received, or given in memory."""


@with_config(_DOCUMENTED)
@dataclass(frozen=True, kw_only=True)
class Findings(Provenance):
    """The result for one series. Unless `status` is "analyzed", an empty `nodules` says nothing about the lungs."""

    schema_version: Literal[1] = 1
    status: Status = Status.ANALYZED
    reason: Reason | None = None
    """Why the series was not analysed. The codes are stable."""
    detail: str | None = None
    warnings: list[str] = field(default_factory=list)
    slice_thickness_mm: float | None = None
    slices: int | None = None
    part: SeriesPart | None = None
    """Which of the series' images were analysed, if it holds several stacks or was cut at a gap."""
    model_version: str
    """A digest of the model's files."""
    arithmetic: Arithmetic | None = None
    """The numbers in which the marks were scored."""
    min_score: float
    """The score from which marks are listed."""
    min_diameter_mm: float = 0
    """The site's least size."""
    unlisted: int = 0
    """How many marks were left out for being under it."""
    lungs_whole: bool = False
    unassessed: list[UnassessedLung] = field(default_factory=list)
    """Each is also among the warnings."""
    nodules: list[Finding] = field(default_factory=list)
    """Nodules and masses, best score first."""
    comparison: Comparison | None = None
    guidance: Guidance | None = None
    review: Review | None = None
    timings_s: dict[str, float] = field(default_factory=dict)
    notice: str = DISCLAIMER

    @property
    def refusal(self) -> NotAnalyzed | None:
        return NotAnalyzed(self.reason, self.detail or "") if self.reason else None

    @property
    def all_nodules(self) -> list[Finding]:
        """With those that a reader has rejected, by number."""
        rejected = self.review.rejected if self.review else []
        return sorted([*self.nodules, *rejected], key=lambda finding: finding.number)

    @property
    def reported(self) -> list[Finding]:
        """What every output lists, by number."""
        listed = [finding for finding in self.nodules if finding.accepted is not False]
        return sorted(listed, key=lambda finding: finding.number)

    @property
    def days_since_prior(self) -> int:
        return self.comparison.days if self.comparison else 0

    def without_guidance(self) -> "Findings":
        nodules = [replace(finding, category=None, brock=None) for finding in self.all_nodules]
        return replace(self.with_nodules(nodules), guidance=None)

    def with_timings(self, seconds: Mapping[str, float]) -> "Findings":
        return replace(self, timings_s={step: round(spent, 3) for step, spent in seconds.items()})

    def reviewed(self, reviewer: str, time_utc: datetime, accepted_numbers: set[int]) -> "Findings":
        """The accepted nodules alone, under their old numbers, with the others in `review`."""
        judged = [replace(finding, accepted=finding.number in accepted_numbers) for finding in self.all_nodules]
        return replace(self, review=Review(reviewer, time_utc, [])).with_nodules(judged)

    def with_nodules(self, all_nodules: list[Finding]) -> "Findings":
        """Put each nodule where its verdict says."""
        rejected = [finding for finding in all_nodules if finding.accepted is False]
        listed = [finding for finding in all_nodules if finding.accepted is not False]
        listed.sort(key=lambda finding: -finding.score)
        return replace(self, nodules=listed, review=replace(self.review, rejected=rejected) if self.review else None)

    def without_comparison(self, why_not: str) -> "Findings":
        """With nothing that may rest on the prior. The guidance and the categories may, through growth."""
        unpaired = []
        for finding in self.all_nodules:
            edits = [edit for edit in finding.edits if edit.aspect is not Aspect.PAIRING]
            unpaired.append(replace(finding, change=None, edits=edits))
        return replace(self.with_nodules(unpaired).without_guidance(), comparison=Comparison(why_not))

    def to_dict(self) -> dict[str, Any]:
        """The content of findings.json, as plain dicts, lists, strings and numbers."""
        values: dict[str, Any] = _ADAPTER.dump_python(self, mode="json")
        return values

    def to_json(self) -> str:
        """The text of findings.json. It is ASCII, so it reads the same in any locale."""
        return json.dumps(self.to_dict(), indent=2) + "\n"

    @staticmethod
    def from_dict(values: Mapping[str, Any]) -> "Findings":
        return _ADAPTER.validate_python(values)

    @staticmethod
    def from_json(text: str | bytes) -> "Findings":
        return Findings.from_dict(json.loads(text))


_ADAPTER = TypeAdapter(Findings)
