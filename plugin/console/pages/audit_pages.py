"""The audit browser, verification and the reports. A form's buttons all act on, and keep, what is typed in it."""

from datetime import timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response, UploadFile

from pulmonode.plugin import reports
from pulmonode.plugin.audit import Action, alarm, checkpoint_files, checkpoints, search
from pulmonode.plugin.audit.chain import last_link
from pulmonode.plugin.config.choices import ReportName
from pulmonode.plugin.config.errors import FieldError, UserError
from pulmonode.plugin.console import auditing
from pulmonode.plugin.console.access import REPORTS, Anyone, Permission, User, page_for
from pulmonode.plugin.console.auditing import AskedFile, AskedPage, AuditQuery
from pulmonode.plugin.console.pages.addresses import posted_terms, sealed_link
from pulmonode.plugin.console.pages.responses import Refusal, back_to, page
from pulmonode.plugin.console.state import AppState, AppStateDep
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.reports.trail import disclosures

_ROWS_SHOWN = 200
_DEFAULT_DAYS = 30
_TITLES = {ReportName.TRAIL: "Audit trail", ReportName.OPERATIONS: "Operations", ReportName.MODEL: "Model watch"}

router = APIRouter()
Auditor = Annotated[User, page_for(Permission.AUDIT)]
Typed = Annotated[dict[str, str], Depends(posted_terms)]


@router.get("/audit")
def browse(request: Request, site: AppStateDep, user: Auditor, asked: Annotated[AskedPage, Query()]) -> Response:
    values: dict[str, Any] = {"actions": sorted(Action), "events": [], "disclosures": None}
    try:
        wanted = asked.filter
    except FieldError as error:
        return page(request, "audit.html", 400, refusal=Refusal("filter", error), reach=_reach(site), **values)
    with site.database.read() as session:
        conditions = search.conditions_for(session, wanted)
    if wanted.has_subject and not asked.before:
        values["disclosures"] = disclosures(site.database, conditions)
    values["events"], values["more"] = auditing.events(site, user, asked, conditions)
    with site.database.read() as session:
        changed = checkpoints.check_shown(session, site.settings, {event.id for event in values["events"]})
    return page(request, "audit.html", changed=changed, reach=_reach(site), **values)


@router.post("/audit/verify")
def verify(
    request: Request, site: AppStateDep, user: Auditor, typed: Typed, checkpoint: UploadFile | None = None
) -> Response:
    try:
        given = (
            [checkpoint_files.parse(checkpoint.file.read(), "the file")] if checkpoint and checkpoint.filename else []
        )
        verdict = auditing.verified(site, user, given)
    except UserError as error:
        return _back_to_browser(request, typed, f"Not verified: {error}.", ok=False)
    return _back_to_browser(request, typed, checkpoints.describe(verdict), ok=not verdict.fault)


@router.post("/audit/checkpoint")
def checkpoint(request: Request, site: AppStateDep, user: Auditor, typed: Typed) -> Response:
    try:
        signed = auditing.signed(site, user)
    except UserError as error:
        return _back_to_browser(request, typed, f"{str(error).capitalize()}.", ok=False)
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
    terms = asked.model_dump(exclude={"first", "last"}, exclude_defaults=True)
    values: dict[str, Any] = {"name": name, "title": _TITLES[name], "terms": terms}
    try:
        shown = reports.for_screen(site.database, name, asked.filter, _ROWS_SHOWN, user.who)
    except FieldError as error:
        return page(request, "report.html", 400, report=None, refusal=Refusal("filter", error), **values)
    site.note_listed(shown.subjects, f"{name} report", user.who)
    return page(request, "report.html", report=shown, **values)


@router.get("/reports/{name}/export")
def export(site: AppStateDep, user: Anyone, name: ReportName, asked: Annotated[AskedFile, Query()]) -> Response:
    return auditing.exported(site, user, name, asked)


def _back_to_browser(request: Request, typed: dict[str, str], message: str, ok: bool) -> Response:
    terms = {name: typed.get(name) for name in AuditQuery.model_fields}
    return back_to(request, sealed_link(request, "/audit", **terms), message, ok=ok)


def _reach(site: AppState) -> str:
    """How far the newest checkpoint reaches. It takes Verify to show that the chain agrees."""
    if alarm.current(site.settings):
        return ""
    try:
        newest = checkpoint_files.newest(site.settings)
    except UserError as error:
        return f"{error}."
    with site.database.read() as session:
        return checkpoints.describe_reach(newest.event if newest else 0, last_link(session).event)
