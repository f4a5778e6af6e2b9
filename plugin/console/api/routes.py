"""The JSON API. Times are UTC."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response
from fastapi.responses import FileResponse

from pulmonode.dicom_node.net.archive import FoundStudy
from pulmonode.plugin.audit import Verdict
from pulmonode.plugin.audit.checkpoint_files import Checkpoint
from pulmonode.plugin.config.choices import ReportName, Settlement, WorklistFilter, WorklistOrder
from pulmonode.plugin.console import auditing, pacs, studies
from pulmonode.plugin.console.access import AnyToken, Permission, User, api_for
from pulmonode.plugin.console.auditing import AskedFile, AskedPage
from pulmonode.plugin.console.parameters import MAX_ID, Id, Text
from pulmonode.plugin.console.state import AppStateDep
from pulmonode.plugin.workflow.outbound import destinations
from pulmonode.plugin.workflow.study_detail import Detail
from pulmonode.plugin.workflow.worklist import WorklistEntry

router = APIRouter(prefix="/api/v1")
Viewer = Annotated[User, api_for(Permission.SEE_STUDIES)]
Fetcher = Annotated[User, api_for(Permission.FETCH)]
Administrator = Annotated[User, api_for(Permission.ADMINISTER)]
Auditor = Annotated[User, api_for(Permission.AUDIT)]
Name = Annotated[Text, Body(embed=True)]


@router.get("/openapi.json")
def describe_the_api(request: Request, user: AnyToken) -> dict[str, Any]:
    return dict(request.app.openapi())


@router.get("/studies")
def list_studies(
    site: AppStateDep,
    user: Viewer,
    q: Annotated[Text, Query(description="Words of the name, patient ID or accession number; or a study UID.")] = "",
    only: WorklistFilter | None = None,
    order: WorklistOrder = WorklistOrder.NEWEST,
    before: Annotated[int | None, Query(ge=1, le=MAX_ID, description="The last id of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> list[WorklistEntry]:
    return studies.listing(site, user, q, only, before, limit, order=order)


@router.get("/studies/{study_id}")
def get_a_study(site: AppStateDep, user: Viewer, study_id: Id) -> Detail:
    return studies.detail(site, user, study_id)


@router.get("/studies/{study_id}/objects/{sop_uid}", response_class=FileResponse)
def download_a_result(site: AppStateDep, user: Viewer, study_id: Id, sop_uid: Text) -> Response:
    return studies.result_file(site, user, study_id, sop_uid)


@router.post("/studies/{study_id}/retry", status_code=204)
def retry_a_study(site: AppStateDep, user: Administrator, study_id: Id, resend: bool = False) -> None:
    studies.retry(site, user, study_id, resend)


@router.post("/studies/{study_id}/release", status_code=204)
def release_a_held_result(site: AppStateDep, user: Viewer, study_id: Id) -> None:
    studies.release(site, user, study_id)


@router.post("/studies/{study_id}/conflict", status_code=204)
def settle_a_conflict(
    site: AppStateDep,
    user: Administrator,
    study_id: Id,
    settlement: Annotated[Settlement, Body(description="Keep every patient's images, or withdraw this study's.")],
    seen: Annotated[Text, Body(description="The study's `conflict.seen`, as you got it.")],
) -> None:
    """Several patients under one study UID. Asking twice does no more than asking once."""
    studies.settle(site, user, study_id, settlement, seen)


@router.get("/pacs/studies")
def search_the_pacs(site: AppStateDep, user: Fetcher, asked: Annotated[pacs.Search, Query()]) -> list[FoundStudy]:
    return pacs.search(site, user, asked).studies


@router.post("/pacs/retrievals", status_code=202)
def retrieve_and_analyse(
    site: AppStateDep, user: Fetcher, study_uid: Name, hold: Annotated[bool, Body()] = False
) -> None:
    pacs.retrieve(site, user, study_uid, hold)


@router.get("/pacs/retrievals")
def list_unfinished_fetches(
    site: AppStateDep, user: Fetcher, limit: Annotated[int, Query(ge=1, le=1000)] = 50
) -> list[pacs.Fetch]:
    """Those with an error come first."""
    return [pacs.Fetch.model_validate(row) for row in pacs.fetches(site, user, limit=limit).shown]


@router.post("/pacs/retrievals/retry")
def retry_a_fetch(site: AppStateDep, user: Fetcher, study_uid: Name) -> dict[str, bool]:
    return {"retried": pacs.retry(site, user, study_uid)}


@router.post("/pacs/retrievals/dismiss")
def dismiss_a_failed_fetch(site: AppStateDep, user: Fetcher, study_uid: Name) -> dict[str, bool]:
    return {"dismissed": pacs.dismiss(site, user, study_uid)}


@router.get("/destinations")
def list_destinations(site: AppStateDep, user: Administrator) -> list[destinations.DestinationStatus]:
    with site.database.read() as session:
        return destinations.standings(session, site.settings)


@router.post("/destinations/echo")
def echo_a_destination(site: AppStateDep, user: Administrator, name: Name) -> dict[str, str | None]:
    return {"problem": destinations.echo(site.database, site.settings, name, user.who)}


@router.post("/destinations/retry")
def retry_a_destination(site: AppStateDep, user: Administrator, name: Name) -> dict[str, int]:
    return {"objects": destinations.retry(site.database, site.settings, name, user.who)}


@router.get("/audit/events")
def list_audit_events(site: AppStateDep, user: Auditor, asked: Annotated[AskedPage, Query()]) -> list[dict[str, Any]]:
    """Newest first. `detail` is JSON text, exactly as it was hashed."""
    return [event._asdict() for event in auditing.events(site, user, asked)[0]]


@router.post("/audit/verify")
def verify_the_audit_log(
    site: AppStateDep, user: Auditor, given: Annotated[list[Checkpoint], Body(default_factory=list)]
) -> Verdict:
    """The body may list checkpoints that were kept elsewhere."""
    return auditing.verified(site, user, given)


@router.post("/audit/checkpoint")
def sign_a_checkpoint(site: AppStateDep, user: Auditor) -> Checkpoint:
    return auditing.signed(site, user)


@router.get("/reports/{name}")
def export_a_report(
    site: AppStateDep, user: AnyToken, name: ReportName, asked: Annotated[AskedFile, Query()]
) -> Response:
    return auditing.exported(site, user, name, asked)
