"""The worklist, and the study page with its viewer and review."""

import re
from datetime import date
from io import BytesIO
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, Form, Path, Query, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from pulmonode.dicom_node.objects.seg import color_of
from pulmonode.models.imaging.volume import Floats
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.choices import Settlement, WorklistFilter
from pulmonode.plugin.config.errors import NotFoundError
from pulmonode.plugin.console import studies
from pulmonode.plugin.console.access import Administrator, Anyone, Permission, User, page_for
from pulmonode.plugin.console.pages.responses import back_to, page
from pulmonode.plugin.console.parameters import MAX_ID, Blank, Id, Text
from pulmonode.plugin.console.state import AppStateDep, CachedScan
from pulmonode.plugin.export.mpr import EDGES, Plane, Window
from pulmonode.plugin.reports.shapes import Chart
from pulmonode.plugin.workflow.study_detail import find_revision
from pulmonode.plugin.workflow.worklist import entry_of, find_study

_PAGE = 50

router = APIRouter()
Viewer = Annotated[User, page_for(Permission.SEE_STUDIES)]


@router.get("/")
def home(user: Anyone) -> Response:
    return RedirectResponse("/worklist" if user.may(Permission.SEE_STUDIES) else "/audit", 303)


@router.get("/worklist")
def worklist(
    request: Request,
    site: AppStateDep,
    user: Viewer,
    q: Text = "",
    only: Annotated[WorklistFilter | None, Blank] = None,
    before: Annotated[int | None, Query(ge=1, le=MAX_ID)] = None,
) -> Response:
    """The page's script asks for the rows alone, to keep them up to date."""
    found = studies.listing(site, user, q, only, before, _PAGE + 1)
    rows_only = "x-rows-only" in request.headers
    values: dict[str, Any] = {
        "entries": found[:_PAGE],
        "more": len(found) > _PAGE,
        "only": only,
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
    return page(request, "study.html", detail=detail, edges=EDGES, windows=Window, comparison=comparison, curves=curves)


def _curve(number: int, volumes_mm3: dict[str, float]) -> Chart:
    days = [date.fromisoformat(day).toordinal() for day in volumes_mm3]
    return Chart(f"Nodule {number}: volume, mm³", list(volumes_mm3), {"volume": list(volumes_mm3.values())}, True, days)


@router.get("/studies/{study_id}/state")
def state(site: AppStateDep, user: Viewer, study_id: Id) -> Response:
    with site.database.read() as session:
        entry = entry_of(find_study(session, study_id))
    return JSONResponse({"state": entry.state, "revision": entry.revision, "delivery": entry.delivery})


async def _posted(request: Request) -> dict[str, Any]:
    return dict(await request.form())


@router.post("/studies/{study_id}/review")
def review(
    request: Request,
    site: AppStateDep,
    user: Annotated[User, page_for(Permission.REVIEW)],
    study_id: Id,
    seen: Annotated[int, Form()],
    posted: Annotated[dict[str, Any], Depends(_posted)],
) -> Response:
    accepted, rejected = (
        [int(key[1:]) for key, value in posted.items() if value == verdict and re.fullmatch(r"n[0-9]{1,3}", key)]
        for verdict in ("accept", "reject")
    )
    number = studies.sign(site, user, study_id, seen, accepted, rejected)
    return back_to(request, f"/studies/{study_id}", f"Your review is revision {number}.")


@router.post("/studies/{study_id}/retry")
def retry(
    request: Request, site: AppStateDep, user: Administrator, study_id: Id, resend: Annotated[bool, Form()] = False
) -> Response:
    studies.retry(site, user, study_id, resend)
    return back_to(request, f"/studies/{study_id}", "The study is queued.")


@router.post("/studies/{study_id}/release")
def release(request: Request, site: AppStateDep, user: Viewer, study_id: Id) -> Response:
    studies.release(site, user, study_id)
    return back_to(request, f"/studies/{study_id}", "The result is on its way.")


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


def _scan(site: AppStateDep, user: Viewer, revision_id: Id) -> CachedScan:
    with site.database.read() as session:
        revision = find_revision(session, revision_id)
    site.note_once(Action.VIEW, revision.study_id, **user.who)
    return site.scan(revision_id)


@router.get("/scans/{revision_id}")
def geometry(scan: Annotated[CachedScan, Depends(_scan)]) -> Response:
    """The grid, and each nodule's centre and its outlines as SVG paths, by plane and slice."""
    nodules = [
        {
            "number": shape.finding.number,
            "uid": shape.finding.tracking_uid,
            "color": "#{:02x}{:02x}{:02x}".format(*color_of(shape.finding)),
            "size_mm": shape.finding.long_axis_mm,
            "center": center.tolist(),
            "paths": [
                {index: _path(shape.outline(plane, index)) for index in shape.slice_indices(plane)} for plane in Plane
            ],
        }
        for shape, center in zip(scan.view.shapes, scan.view.centers, strict=True)
    ]
    volume = scan.view.volume
    return JSONResponse(
        {
            "shape": volume.hu.shape,
            "spacing_mm": volume.spacing_mm.tolist(),
            "to_index": np.linalg.inv(volume.affine)[:3].tolist(),
            "nodules": nodules,
        }
    )


@router.get("/scans/{revision_id}/{plane}/{slice_index}")
def picture(
    scan: Annotated[CachedScan, Depends(_scan)],
    plane: Plane,
    slice_index: Annotated[int, Path(ge=0)],
    window: Window = Window.LUNG,
) -> Response:
    if slice_index >= scan.view.volume.hu.shape[plane.axis]:
        raise NotFoundError("the scan has no such slice")
    buffer = BytesIO()
    scan.view.picture(plane, slice_index, window).save(buffer, "PNG", compress_level=1)
    return Response(buffer.getvalue(), media_type="image/png")


def _path(lines: list[Floats]) -> str:
    return "".join("M" + "L".join(f"{x:g} {y:g}" for x, y in line.tolist()) + "Z" for line in lines)
