"""Search the PACS and have studies fetched, for the pages and the API."""

from datetime import date
from typing import Annotated

from pydantic import BaseModel

from pulmonode.plugin.config.errors import FieldError, NotFoundError
from pulmonode.plugin.console.access import User
from pulmonode.plugin.console.parameters import Blank, Text
from pulmonode.plugin.console.state import AppState
from pulmonode.plugin.db.tables import RetrievalOrigin
from pulmonode.plugin.workflow.inbound import outlook, pacs_search, retrievals
from pulmonode.plugin.workflow.inbound.pacs_search import Fetches, SearchResult, criteria_for, find
from pulmonode.plugin.workflow.worklist import find_known

_MAX_DAYS = 31
_FETCHES_SHOWN = 20
_FETCHES_IN_WORKLIST = 5


class Search(BaseModel):
    """Identifiers match exactly. A period without a last day runs to today."""

    patient: Text = ""
    accession: Text = ""
    study: Text = ""
    first: Annotated[date | None, Blank] = None
    last: Annotated[date | None, Blank] = None


class Fetch(BaseModel, from_attributes=True):
    """A study that is on its way from the PACS, or has failed to come."""

    study_uid: str
    patient_id: str
    patient_name: str
    accession_number: str
    study_date: str
    origin: RetrievalOrigin
    state: str
    error: str | None


def search(site: AppState, user: User, asked: Search) -> SearchResult:
    criteria = criteria_for(asked.patient, asked.accession, asked.study, asked.first, asked.last)
    if len(criteria) > _MAX_DAYS:
        raise FieldError(
            "first", f"a search by date alone covers at most {_MAX_DAYS} days; `pulmonode pacs` takes any period"
        )
    result = find(site.database, site.settings, criteria, user.who)
    result.studies.sort(key=lambda study: study.date, reverse=True)
    return result


def retrieve(site: AppState, user: User, study_uid: str, hold: bool) -> str:
    """Says what will happen. The PACS is asked for the patient, so that the audit log does not rest on a form."""
    if not (found := search(site, user, Search(study=study_uid)).studies):
        raise NotFoundError("the PACS has no CT study with that UID")
    with site.database.write() as session:
        retrievals.request(session, found[0], RetrievalOrigin.REQUEST, hold, **user.who)
        return outlook.of_request(find_known(session, study_uid, found[0].patient_id), hold, site.settings)


def fetches(site: AppState, user: User, *, for_worklist: bool = False, limit: int = _FETCHES_SHOWN) -> Fetches:
    with site.database.read() as session:
        found = pacs_search.fetches(session, _FETCHES_IN_WORKLIST if for_worklist else limit, for_worklist=for_worklist)
    site.note_listed(found.shown, "list of fetches", user.who)
    return found


def retry(site: AppState, user: User, study_uid: str) -> bool:
    with site.database.write() as session:
        return retrievals.retry(session, study_uid, **user.who)


def dismiss(site: AppState, user: User, study_uid: str) -> bool:
    with site.database.write() as session:
        return retrievals.dismiss(session, study_uid, **user.who)
