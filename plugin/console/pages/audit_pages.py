"""The audit browser, verification and the reports."""

from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response, UploadFile

from pulmonode.plugin import reports
from pulmonode.plugin.audit import Action, checkpoints
from pulmonode.plugin.config.choices import ReportName
from pulmonode.plugin.console import auditing
from pulmonode.plugin.console.access import REPORTS, Anyone, Permission, User, page_for
from pulmonode.plugin.console.auditing import AskedFile, AskedPage, AuditQuery
from pulmonode.plugin.console.pages.responses import back_to, page
from pulmonode.plugin.console.state import AppStateDep
from pulmonode.plugin.db.clock import now

_ROWS_SHOWN = 200
_DEFAULT_DAYS = 30

router = APIRouter()
Auditor = Annotated[User, page_for(Permission.AUDIT)]


@router.get("/audit")
def browse(request: Request, site: AppStateDep, user: Auditor, asked: Annotated[AskedPage, Query()]) -> Response:
    found = auditing.events(site, user, asked, extra=1)
    return page(
        request, "audit.html", events=found[: asked.limit], more=len(found) > asked.limit, actions=sorted(Action)
    )


@router.post("/audit/verify")
def verify(request: Request, site: AppStateDep, user: Auditor, checkpoint: UploadFile | None = None) -> Response:
    given = [checkpoints.parse(checkpoint.file.read(), "the file")] if checkpoint and checkpoint.filename else []
    verdict, used = auditing.verified(site, user, given)
    return back_to(request, "/audit", checkpoints.describe(verdict, used), ok=not verdict.fault)


@router.post("/audit/checkpoint")
def checkpoint(site: AppStateDep, user: Auditor) -> Response:
    signed = auditing.signed(site, user)
    headers = {"Content-Disposition": f'attachment; filename="pulmonode-checkpoint-{signed.event}.json"'}
    return Response(signed.text, media_type="application/json", headers=headers)


@router.get("/reports/{name}")
def report(
    request: Request, site: AppStateDep, user: Anyone, name: ReportName, asked: Annotated[AuditQuery, Query()]
) -> Response:
    user.check(site, REPORTS[name])
    if not request.query_params:
        today = now().date()
        return back_to(request, f"?first={today - timedelta(_DEFAULT_DAYS - 1)}&last={today}")
    whole = reports.build(site.database, name, asked.filter)
    reports.note(site.database, Action.REPORT, name, asked.filter, user.who)
    tables = [replace(table, rows=list(islice(table.rows, _ROWS_SHOWN + 1))) for table in whole.tables]
    return page(request, "report.html", name=name, report=replace(whole, tables=tables), most=_ROWS_SHOWN)


@router.get("/reports/{name}/export")
def export(site: AppStateDep, user: Anyone, name: ReportName, asked: Annotated[AskedFile, Query()]) -> Response:
    return auditing.exported(site, user, name, asked)
