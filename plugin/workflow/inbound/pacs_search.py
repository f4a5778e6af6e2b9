"""A person's search of the PACS, which is audited whatever it finds."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.net.archive import FoundStudy, find_studies
from pulmonode.dicom_node.net.find_ranges import Keys
from pulmonode.plugin import audit
from pulmonode.plugin.config.errors import FieldError, UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import JobState, Retrieval, RetrievalOrigin
from pulmonode.plugin.workflow.outbound.peers import archive_of

CUT_SHORT = "the PACS cut its answer short even for narrower queries, so studies may be missing"
_MAX_DAYS = 40 * 366


class SearchResult(NamedTuple):
    """The studies, each once, and the identifiers that matched none."""

    studies: list[FoundStudy]
    unmatched: list[Keys]
    complete: bool


def by_day(first: date, last: date) -> list[Keys]:
    """One query a day, as archives cut long answers short without saying so."""
    return [{"StudyDate": f"{first + timedelta(days):%Y%m%d}"} for days in range((last - first).days + 1)]


def criteria_for(
    patient: str | None,
    accession: str | None,
    study: str | None,
    first: date | None = None,
    last: date | None = None,
    listed: list[Keys] | None = None,
) -> list[Keys]:
    """The C-FIND queries to make. A period without an end runs to today."""
    given = {"PatientID": patient, "AccessionNumber": accession, "StudyInstanceUID": study}
    keys = {keyword: value.strip() for keyword, value in given.items() if value and value.strip()}
    if last and not first:
        raise FieldError("first", "a last date (--to) needs a first (--from)")
    if first:
        last = last or date.today()
        if not 0 <= (last - first).days <= _MAX_DAYS:
            raise FieldError("first", "the first date must not be after the last, nor more than 40 years before it")
        if not keys and not listed:
            return by_day(first, last)
        keys["StudyDate"] = f"{first:%Y%m%d}-{last:%Y%m%d}"
    if not keys and not listed:
        raise UserError("say which studies: a patient ID, an accession number, a study UID or a first date")
    return [keys | entry for entry in listed] if listed else [keys]


def find(
    database: Database,
    settings: Settings,
    criteria: list[Keys],
    who: dict[str, Any],
    progress: Callable[[str, int, int], None] = lambda what, done, total: None,
) -> SearchResult:
    if not settings.pacs:
        raise UserError("there is no PACS: add a [pacs] section to the settings")
    found: dict[str, FoundStudy] = {}
    unmatched = []
    complete = True
    done = 0
    try:
        for keys, answer in zip(criteria, find_studies(archive_of(settings, settings.pacs), criteria), strict=True):
            found |= {study.uid: study for study in answer.studies}
            complete = complete and answer.complete
            if not answer.studies and set(keys) != {"StudyDate"}:
                unmatched.append(keys)
            done += 1
            progress("querying", done, len(criteria))
    finally:
        asked: dict[str, Any] = {
            "pacs": str(settings.pacs.address),
            "queries": len(criteria),
            "first": criteria[0],
            "last": criteria[-1],
        }
        if not complete:
            asked["why"] = CUT_SHORT
        with database.write() as session:
            for study in [*found.values()] if found else [None]:
                audit.record(session, audit.Action.QUERY, study, ok=complete and done == len(criteria), **who | asked)
    return SearchResult(list(found.values()), unmatched, complete)


class Fetches(NamedTuple):
    shown: Sequence[Retrieval]
    more: int


def unfinished_retrievals(session: Session, limit: int | None = None) -> Sequence[Retrieval]:
    return session.scalars(_unfinished().limit(limit)).all()


def fetches(session: Session, limit: int, *, for_worklist: bool) -> Fetches:
    """The worklist has those that a person waits for, and those that failed. A prior's failure is in its result."""
    wanted = _unfinished()
    if for_worklist:
        is_live = Retrieval.origin.in_([RetrievalOrigin.REQUEST, RetrievalOrigin.POLL])
        has_failed = (Retrieval.state == JobState.FAILED) & (Retrieval.origin != RetrievalOrigin.PRIOR)
        wanted = wanted.where(is_live | has_failed)
    shown = session.scalars(wanted.limit(limit)).all()
    total = session.scalar(wanted.order_by(None).with_only_columns(func.count(Retrieval.id))) or 0
    return Fetches(shown, total - len(shown))


def _unfinished() -> Select[Retrieval]:
    """What went wrong comes first, newest first."""
    is_unfinished = Retrieval.state.in_([JobState.WAITING, JobState.RUNNING, JobState.FAILED])
    return select(Retrieval).where(is_unfinished).order_by(Retrieval.error.is_(None), Retrieval.id.desc())
