"""The pages of the PACS and the destinations."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Request, Response

from pulmonode.dicom_node.net.association import PeerError
from pulmonode.plugin.audit import syslog
from pulmonode.plugin.config.errors import FieldError, UserError
from pulmonode.plugin.console import pacs
from pulmonode.plugin.console.access import Administrator, Permission, User, page_for
from pulmonode.plugin.console.pages.responses import Refusal, back_to, page
from pulmonode.plugin.console.parameters import Text
from pulmonode.plugin.console.state import AppStateDep
from pulmonode.plugin.workflow.inbound.pacs_search import CUT_SHORT
from pulmonode.plugin.workflow.outbound import destinations
from pulmonode.plugin.workflow.worklist import find_known

_SHOWN = 500
_NO_LONGER_FAILED = "Nothing was done: that fetch has been seen to meanwhile."

router = APIRouter()
Fetcher = Annotated[User, page_for(Permission.FETCH)]
Name = Annotated[Text, Form()]
Back = Annotated[Literal["/worklist", "/pacs"], Form()]


@router.get("/pacs")
def search(request: Request, site: AppStateDep, user: Fetcher, asked: Annotated[pacs.Search, Query()]) -> Response:
    found = None
    problem = None
    refusal = Refusal()
    try:
        if request.query_params:
            found, _, complete = pacs.search(site, user, asked)
            problem = None if complete else CUT_SHORT
    except FieldError as error:
        refusal = Refusal("search", error)
    except (UserError, PeerError) as error:
        problem = str(error)
    with site.database.read() as session:
        known = {study: find_known(session, study.uid, study.patient_id) for study in (found or [])[:_SHOWN]}
    return page(
        request,
        "pacs.html",
        pacs=site.settings.pacs,
        found=found,
        shown=_SHOWN,
        problem=problem,
        known=known,
        refusal=refusal,
        fetches=pacs.fetches(site, user),
        holds_for_review=site.settings.hold_for_review,
    )


@router.post("/pacs/retrieve")
def retrieve(
    request: Request, site: AppStateDep, user: Fetcher, study: Name, hold: Annotated[bool, Form()] = False
) -> Response:
    return back_to(request, "/worklist", pacs.retrieve(site, user, study, hold))


@router.post("/pacs/retry")
def retry_fetch(request: Request, site: AppStateDep, user: Fetcher, study: Name, back: Back = "/pacs") -> Response:
    is_retried = pacs.retry(site, user, study)
    return back_to(request, back, "The study is being fetched again." if is_retried else _NO_LONGER_FAILED)


@router.post("/pacs/dismiss")
def dismiss_fetch(request: Request, site: AppStateDep, user: Fetcher, study: Name, back: Back = "/pacs") -> Response:
    is_dismissed = pacs.dismiss(site, user, study)
    return back_to(request, back, "The failed fetch is dismissed." if is_dismissed else _NO_LONGER_FAILED)


@router.get("/destinations")
def standings(request: Request, site: AppStateDep, user: Administrator) -> Response:
    with site.database.read() as session:
        found = destinations.standings(session, site.settings)
        behind = syslog.backlog(session, site.settings)
    if "x-rows-only" in request.headers:
        return page(request, "destination_rows.html", fragment=True, standings=found)
    return page(request, "destinations.html", standings=found, repository=site.settings.audit.repository, behind=behind)


@router.post("/destinations/echo")
def echo(request: Request, site: AppStateDep, user: Administrator, name: Name) -> Response:
    why = destinations.echo(site.database, site.settings, name, user.who)
    return back_to(request, "/destinations", f"{name}: {why}." if why else f"{name} answers.", ok=not why)


@router.post("/destinations/retry")
def retry(request: Request, site: AppStateDep, user: Administrator, name: Name) -> Response:
    count = destinations.retry(site.database, site.settings, name, user.who)
    return back_to(
        request, "/destinations", f"What waits for {name} is tried now." if count else f"Nothing waits for {name}."
    )
