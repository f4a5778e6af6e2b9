"""The pages of the PACS and the destinations."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from pulmonode.dicom_node.net.association import PeerError
from pulmonode.plugin.audit import syslog
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.console import pacs
from pulmonode.plugin.console.access import Administrator, Permission, User, page_for
from pulmonode.plugin.console.pages.responses import back_to, page
from pulmonode.plugin.console.parameters import Text
from pulmonode.plugin.console.state import AppStateDep
from pulmonode.plugin.workflow.inbound.pacs_search import CUT_SHORT, unfinished_retrievals
from pulmonode.plugin.workflow.outbound import destinations
from pulmonode.plugin.workflow.worklist import find_known

_SHOWN = 500

router = APIRouter()
Fetcher = Annotated[User, page_for(Permission.FETCH)]
Name = Annotated[Text, Form()]


@router.get("/pacs")
def search(request: Request, site: AppStateDep, user: Fetcher, asked: Annotated[pacs.Search, Query()]) -> Response:
    found = None
    problem = None
    try:
        if request.query_params:
            found, _, complete = pacs.search(site, user, asked)
            problem = None if complete else CUT_SHORT
    except (UserError, PeerError) as error:
        problem = str(error)
    with site.database.read() as session:
        known = {study: find_known(session, study.uid, study.patient_id) for study in (found or [])[:_SHOWN]}
        waiting = unfinished_retrievals(session, 20)
    return page(
        request,
        "pacs.html",
        pacs=site.settings.pacs,
        found=found,
        shown=_SHOWN,
        problem=problem,
        known=known,
        waiting=waiting,
    )


@router.post("/pacs/retrieve")
def retrieve(
    request: Request, site: AppStateDep, user: Fetcher, study: Name, hold: Annotated[bool, Form()] = False
) -> Response:
    pacs.retrieve(site, user, study, hold)
    return back_to(
        request, "/worklist", f"The study is being fetched. Its result will be {'held' if hold else 'sent'}."
    )


@router.get("/destinations")
def standings(request: Request, site: AppStateDep, user: Administrator) -> Response:
    with site.database.read() as session:
        found = destinations.standings(session, site.settings)
        behind = syslog.backlog(session, site.settings)
    return page(request, "destinations.html", standings=found, repository=site.settings.audit.repository, behind=behind)


@router.post("/destinations/echo")
def echo(request: Request, site: AppStateDep, user: Administrator, name: Name) -> Response:
    why = destinations.echo(site.database, site.settings, name, user.who)
    return back_to(request, "/destinations", f"{name}: {why}." if why else f"{name} answers.", ok=not why)


@router.post("/destinations/retry")
def retry(request: Request, site: AppStateDep, user: Administrator, name: Name) -> Response:
    count = destinations.retry(site.database, site.settings, name, user.who)
    return back_to(request, "/destinations", f"{count} objects for {name} are being tried now.")
