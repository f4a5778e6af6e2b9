"""A reader's part of the JSON API."""

from typing import Annotated

from fastapi import APIRouter

from pulmonode.plugin.console import studies
from pulmonode.plugin.console.access import Permission, User, api_for
from pulmonode.plugin.console.parameters import Id
from pulmonode.plugin.console.state import AppStateDep
from pulmonode.schema.edits import FaintMark
from pulmonode.schema.review_request import ReviewRequest

router = APIRouter(prefix="/api/v1")
Reader = Annotated[User, api_for(Permission.REVIEW)]


@router.post("/studies/{study_id}/review")
def review_a_study(site: AppStateDep, user: Reader, study_id: Id, request: ReviewRequest) -> dict[str, int]:
    """Accept or reject each nodule's number once. The answer has the number of the review's revision."""
    return {"revision": site.reviews.send(study_id, request, user.who)}


@router.post("/studies/{study_id}/preview")
def preview_a_review(site: AppStateDep, user: Reader, study_id: Id, request: ReviewRequest) -> studies.Preview:
    """What the review would give. Nothing is stored, and verdicts may be missing."""
    reading = studies.begin_review(site, user, study_id, request.revision)
    return studies.preview_of(reading.work_out(request, user.name))


@router.get("/studies/{study_id}/marks")
def list_marks_below_the_threshold(site: AppStateDep, user: Reader, study_id: Id) -> list[FaintMark]:
    """The 20 best that the result does not list. This searches the scan again."""
    return studies.begin_review(site, user, study_id).marks()
