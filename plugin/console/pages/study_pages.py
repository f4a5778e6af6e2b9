"""The worklist, and the study page."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from pulmonode.plugin.config.choices import Settlement, WorklistFilter, WorklistOrder
from pulmonode.plugin.console import pacs, studies
from pulmonode.plugin.console.access import Administrator, Anyone, Permission, User, page_for
from pulmonode.plugin.console.pages.responses import back_to, page
from pulmonode.plugin.console.parameters import MAX_ID, Blank, Id, Text
from pulmonode.plugin.console.state import AppStateDep
from pulmonode.plugin.export.mpr import LEVEL_AND_WIDTH_HU
from pulmonode.plugin.reports.shapes import Chart
from pulmonode.plugin.workflow.worklist import entry_of, find_study

_PAGE = 50

router = APIRouter()
Viewer = Annotated[User, page_for(Permission.SEE_STUDIES)]


@router.get("/")
def home(user: Anyone) -> Response:
    if user.may(Permission.SEE_STUDIES):
        return RedirectResponse("/worklist", 303)
    return RedirectResponse("/audit" if user.may(Permission.AUDIT) else "/account", 303)


@router.get("/worklist")
def worklist(
    request: Request,
    site: AppStateDep,
    user: Viewer,
    q: Text = "",
    only: Annotated[WorklistFilter | None, Blank] = None,
    order: WorklistOrder = WorklistOrder.NEWEST,
    before: Annotated[int | None, Query(ge=1, le=MAX_ID)] = None,
) -> Response:
    """The page's script asks for the rows alone, to keep them up to date."""
    found = studies.listing(site, user, q, only, before, _PAGE, extra=1, order=order)
    has_fetches = not (q or before) and only in (None, WorklistFilter.PENDING, WorklistFilter.FAILED)
    rows_only = "x-rows-only" in request.headers
    values: dict[str, Any] = {
        "entries": found[:_PAGE],
        "more": len(found) > _PAGE,
        "only": only,
        "order": order,
        "fetches": pacs.fetches(site, user, for_worklist=True) if has_fetches else None,
        "settings": site.settings,
    }
    return page(request, "worklist_rows.html" if rows_only else "worklist.html", fragment=rows_only, **values)


@router.get("/studies/{study_id}")
def study(request: Request, site: AppStateDep, user: Viewer, study_id: Id) -> Response:
    detail = studies.detail(site, user, study_id)
    curves = []
    for nodule in detail.findings.nodules if detail.findings else []:
        volumes_mm3 = detail.volumes_mm3[nodule.tracking_uid]
        if len(volumes_mm3) > 1:
            curves.append(_curve(nodule.number, volumes_mm3))
    comparison = detail.findings.comparison if detail.findings else None
    return page(request, "study.html", detail=detail, windows=LEVEL_AND_WIDTH_HU, comparison=comparison, curves=curves)


def _curve(number: int, volumes_mm3: dict[str, float]) -> Chart:
    days = [date.fromisoformat(day).toordinal() for day in volumes_mm3]
    return Chart(f"Nodule {number}: volume, mm³", list(volumes_mm3), {"volume": list(volumes_mm3.values())}, True, days)


@router.get("/studies/{study_id}/state")
def state(site: AppStateDep, user: Viewer, study_id: Id) -> Response:
    with site.database.read() as session:
        entry = entry_of(find_study(session, study_id))
    return JSONResponse({"state": entry.state, "revision": entry.revision, "delivery": entry.delivery})


@router.post("/studies/{study_id}/retry")
def retry(
    request: Request, site: AppStateDep, user: Administrator, study_id: Id, resend: Annotated[bool, Form()] = False
) -> Response:
    return back_to(request, f"/studies/{study_id}", studies.retry(site, user, study_id, resend))


@router.post("/studies/{study_id}/release")
def release(
    request: Request, site: AppStateDep, user: Viewer, study_id: Id, seen: Annotated[int | None, Form()] = None
) -> Response:
    return back_to(request, f"/studies/{study_id}", studies.release(site, user, study_id, seen))


@router.post("/studies/{study_id}/conflict")
def settle(
    request: Request,
    site: AppStateDep,
    user: Administrator,
    study_id: Id,
    settlement: Annotated[Settlement, Form()],
    seen: Annotated[Text, Form()],
) -> Response:
    studies.settle(site, user, study_id, settlement, seen)
    done = "All are kept." if settlement is Settlement.KEEP else "The images and any result are withdrawn."
    return back_to(request, f"/studies/{study_id}", done)


@router.get("/studies/{study_id}/objects/{sop_uid}")
def result_file(site: AppStateDep, user: Viewer, study_id: Id, sop_uid: Text) -> Response:
    return studies.result_file(site, user, study_id, sop_uid)
