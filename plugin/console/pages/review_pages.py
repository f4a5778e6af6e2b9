"""What the study page asks for while a reader works, and the sending of the review."""

import re
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Json

from pulmonode.plugin.console import studies
from pulmonode.plugin.console.access import Permission, User, page_for
from pulmonode.plugin.console.pages.responses import back_to
from pulmonode.plugin.console.pages.scan_pages import drawings
from pulmonode.plugin.console.pages.templating import templates
from pulmonode.plugin.console.parameters import Id
from pulmonode.plugin.console.state import AppStateDep
from pulmonode.schema.edits import FaintMark
from pulmonode.schema.review_request import Edits, ReviewRequest

router = APIRouter()
Reader = Annotated[User, page_for(Permission.REVIEW)]


async def _asked(
    request: Request, seen: Annotated[int, Form()], edits: Annotated[Json[Edits] | None, Form()] = None
) -> ReviewRequest:
    """A verdict is a field such as n3=accept."""
    fields = await request.form()
    verdicts = {int(name[1:]): verdict for name, verdict in fields.items() if re.fullmatch(r"n[0-9]{1,3}", name)}
    return ReviewRequest(
        revision=seen,
        accepted=sorted(number for number, verdict in verdicts.items() if verdict == "accept"),
        rejected=sorted(number for number, verdict in verdicts.items() if verdict == "reject"),
        **dict(edits or Edits()),
    )


Asked = Annotated[ReviewRequest, Depends(_asked)]


@router.get("/studies/{study_id}/ready", status_code=204)
def warm_up(site: AppStateDep, user: Reader, study_id: Id) -> None:
    site.reviews.begin(study_id).warm_up()


@router.get("/studies/{study_id}/marks")
def marks(site: AppStateDep, user: Reader, study_id: Id) -> list[FaintMark]:
    return studies.begin_review(site, user, study_id).marks()


@router.post("/studies/{study_id}/preview")
def preview(site: AppStateDep, user: Reader, study_id: Id, asked: Asked) -> Response:
    """The parts of the page that would change, and the outlines."""
    reading = studies.begin_review(site, user, study_id, asked.revision)
    read = reading.work_out(asked, user.name)
    shown = studies.preview_of(read)
    first_added = max(read.keys.values(), default=0) - len(asked.added) + 1
    html = templates.get_template("preview.html").render(
        findings=replace(shown.findings, review=None),
        report=shown.report,
        keys=read.keys,
        added={first_added + index: index for index in range(len(asked.added))},
        corrected=asked.corrected,
        prior_id=reading.prior_id,
    )
    return JSONResponse(
        {"html": html, "nodules": drawings(reading.scan, shown.findings.nodules, read.segments, read.keys)}
    )


@router.post("/studies/{study_id}/review")
def review(request: Request, site: AppStateDep, user: Reader, study_id: Id, asked: Asked) -> Response:
    number = site.reviews.send(study_id, asked, user.who)
    return back_to(request, f"/studies/{study_id}", f"Your review is revision {number}.")
