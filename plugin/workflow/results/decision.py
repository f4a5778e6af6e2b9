"""Whether a job makes a new revision, and of what kind."""

from dataclasses import dataclass
from enum import Enum, auto

from pulmonode.schema.reasons import Status


class Decision(Enum):
    KEEP = auto()
    """Nothing new is issued."""
    ANALYZE = auto()
    """Issue what the model finds in the images, or why it cannot look."""
    REISSUE = auto()
    """Issue the reviewed nodules of these same pixels again, under today's identity and with today's prior."""
    DROP_COMPARISON = auto()
    """Issue the last result again without its comparison. This needs no images."""
    WITHDRAW = auto()
    """Issue a notice that the last result does not hold."""


@dataclass(frozen=True)
class Coverage:
    series_uid: str
    lungs_whole: bool
    slices: int
    thickness_mm: float


@dataclass(frozen=True)
class Issued:
    """The study's latest revision. Only an analysis has a `coverage`."""

    status: Status
    coverage: Coverage | None = None
    is_withdrawal: bool = False
    is_disowned: bool = False
    """Its images have turned out to be another patient's or order's."""
    is_unlinked: bool = False
    """It was compared with a study that has turned out not to be this patient's prior."""
    has_prior_changed: bool = False
    """A reader has since rejected, added or measured nodules of the study that it was compared with."""
    has_images: bool = True
    has_outlines: bool = True
    """False if it had to be issued without the images, and so without a segmentation."""
    prior_id: int | None = None


@dataclass(frozen=True)
class Offered:
    """What the images would give now: an analysis if there is a `coverage`, and else a refusal."""

    coverage: Coverage | None = None
    same_content: bool = False
    """The latest revision is of the same pixels, or is the same refusal."""
    same_identity: bool = True
    was_reviewed: bool = False
    """A reader has reviewed these very pixels."""
    prior_id: int | None = None
    only_as_prior: bool = False
    """The images were fetched again only to be compared with, for a study that has its own result already."""


def decide(issued: Issued | None, offered: Offered | None) -> Decision:
    """`offered` is None where the study has no images, or only ones that are not ours to analyse."""
    if offered and (not issued or _is_due(issued, offered)):
        return Decision.REISSUE if offered.was_reviewed else Decision.ANALYZE
    if not issued or issued.is_withdrawal:
        return Decision.KEEP
    if issued.is_disowned:
        return Decision.WITHDRAW
    return Decision.DROP_COMPARISON if issued.is_unlinked else Decision.KEEP


def _is_due(issued: Issued, offered: Offered) -> bool:
    if issued.is_disowned or issued.is_withdrawal:
        return True
    if offered.same_content and (issued.is_unlinked or not offered.same_identity):
        return True
    if offered.only_as_prior:
        return False
    if not issued.coverage:
        return not offered.same_content or (issued.status is Status.FAILED and offered.coverage is not None)
    if not offered.coverage:  # A refusal never replaces an analysis.
        return False
    if not offered.same_content:
        return _shows_as_much(offered.coverage, issued.coverage, issued.has_images)
    has_other_prior = offered.prior_id != issued.prior_id or issued.has_prior_changed
    return not issued.has_outlines or (offered.prior_id is not None and has_other_prior)


def _shows_as_much(new: Coverage, old: Coverage, could_compare: bool) -> bool:
    """A series that was chosen over the old one is better. With the old one purged, only the figures can tell."""
    if old.lungs_whole and not new.lungs_whole:
        return False
    if could_compare:
        return True
    is_as_long = new.lungs_whole or (new.series_uid == old.series_uid and new.slices >= old.slices)
    return is_as_long and new.thickness_mm <= old.thickness_mm
