"""The rows of a series that is arriving. It is filed under the patient that its images name, and renames nobody."""

import logging
from enum import StrEnum

from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import order_of, scanner_of
from pulmonode.dicom_node.net.peers import Peer
from pulmonode.dicom_node.net.storage_scp import Arrival
from pulmonode.dicom_node.series.files import text
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.dicom_node.web import WADO
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action, tallies
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import later, now
from pulmonode.plugin.db.tables import JobState, RetrievalOrigin, SeriesRow, Study
from pulmonode.plugin.db.tables.identity import identity_columns
from pulmonode.plugin.workflow.inbound.prefetch import may_show_lungs
from pulmonode.plugin.workflow.results import conflicts, holds, jobs
from pulmonode.plugin.workflow.worklist import studies_under, study_for
from pulmonode.schema.reasons import Reason, Status

log = logging.getLogger(__name__)


class Ending(StrEnum):
    """How a transfer ended."""

    RELEASED = "released"
    ABORTED = "aborted"
    PAUSED = "paused"
    INTERRUPTED = "interrupted"


def open_series(session: Session, arrival: Arrival, settings: Settings) -> SeriesRow:
    study = _study_of(session, arrival)
    if arrival.is_ct:
        _adopt_if_unasked(session, arrival, settings)
        conflicts.reopen(study)
        if not study.has_ct:
            for column, value in identity_columns(arrival.header).items():
                setattr(study, column, value)
            _ask_for_prior(session, study, arrival, settings)
    series = next((series for series in study.series if series.uid == arrival.series_uid), None)
    if series is None:
        series = SeriesRow(uid=arrival.series_uid, is_ct=False)
        study.series.append(series)
    series.is_ct |= arrival.is_ct
    series.receiving = True
    series.sender = arrival.caller.ae_title
    series.sender_address = arrival.caller.address
    series.scanner = scanner_of(arrival.header) or arrival.caller.ae_title
    session.flush()
    return series


def close(
    session: Session,
    series: SeriesRow,
    settings: Settings,
    ending: Ending,
    sent: int | None = None,
    idle_s: float = 0,
    via: str | None = None,
) -> None:
    study = series.study
    series.receiving = False
    series.received_at = later(-idle_s)
    study.images_at = now()
    held = len(Spool(settings.spool_dir).files(study.uid, series.uid))
    audit.record(
        session,
        Action.RECEIVE,
        study,
        actor=series.sender,
        address=series.sender_address,
        via=via,
        series_uid=series.uid,
        instances=sent,
        instances_held=held,
        ending=ending,
    )
    tallies.count_arrival(session, series)
    log.info("study %d: series %d holds %d instances (%s)", study.id, series.id, held, ending)
    if series.is_ct:
        jobs.reopen(session, study, later(settings.quiet_s - idle_s))
    elif series.status is None:
        series.status = Status.SKIPPED
        series.reason = Reason.NOT_CT
        tallies.count_status(session, series)
        audit.record(session, Action.SKIP, study, series_uid=series.uid, reason=Reason.NOT_CT)


def _study_of(session: Session, arrival: Arrival) -> Study:
    """Only CT images make a second row: other objects may be our own results, sent back under an old identity."""
    studies = studies_under(session, arrival.study_uid)
    study = study_for(order_of(arrival.header), studies)
    if not study:
        study = next((study for study in studies if not (arrival.is_ct and study.has_ct)), None)
    if not study:
        study = Study(uid=arrival.study_uid, **identity_columns(arrival.header))
        session.add(study)
    return study


def _adopt_if_unasked(session: Session, arrival: Arrival, settings: Settings) -> None:
    """A study that was fetched as a prior, and now comes without our asking, is a live study."""
    retrieval = holds.retrieval_of(session, arrival.study_uid)
    if not retrieval or retrieval.origin != RetrievalOrigin.PRIOR:
        return
    pacs = settings.pacs.address if settings.pacs else None
    is_from_pacs = arrival.caller.via == WADO or (isinstance(pacs, Peer) and pacs.ae_title == arrival.caller.ae_title)
    if retrieval.state == JobState.DONE or not is_from_pacs:
        holds.adopt(session, retrieval, RetrievalOrigin.POLL, hold=False)


def _ask_for_prior(session: Session, study: Study, arrival: Arrival, settings: Settings) -> None:
    """The PACS is asked while the slices still arrive. A back-fill or a prior fetches none."""
    if not (settings.pacs and settings.priors.enabled and settings.priors.fetch and study.patient_id):
        return
    retrieval = holds.retrieval_of(session, study.uid)
    is_live = not retrieval or retrieval.origin in (RetrievalOrigin.POLL, RetrievalOrigin.REQUEST)
    if is_live and may_show_lungs(text(arrival.header, "StudyDescription"), settings):
        study.prior_until = later(settings.priors.wait_s)
        study.prior_note = None
