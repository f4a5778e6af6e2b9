"""Apply a correction: the same images have come again under another identity."""

from typing import Any

from pydicom import Dataset
from sqlalchemy.orm import Session

from pulmonode.dicom_node.series.files import text
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.db.tables import SeriesRow, Study
from pulmonode.plugin.db.tables.identity import identity_columns
from pulmonode.plugin.workflow.results import conflicts, holds

_AUDITED = ("patient_id", "patient_name", "issuer", "birth_date", "accession_number")


def correct(session: Session, source: Study, target: Study | None, header: Dataset, keeps_images: bool) -> None:
    """`source` had the images under the old identity, and `target` is the row of the one in `header`.

    The study keeps its number and its revisions, unless the right patient has revisions of their own.
    `keeps_images` says whether other images still bear the old identity.
    """
    holds.disown(source)
    if target and target is not source and target.revisions:
        _audit(session, target, _changes(source, identity_columns(header)), header)
        if not source.revisions:
            _absorb(session, target, source)
        elif not keeps_images:
            conflicts.vacate(source)
        return
    if target and target is not source:
        _absorb(session, source, target)
    rename(session, source, header)


def rename(session: Session, study: Study, header: Dataset) -> None:
    """Give a study the identity that its images bear."""
    columns = identity_columns(header)
    was = _changes(study, columns)
    for column, value in columns.items():
        setattr(study, column, value)
    _audit(session, study, was, header)


def _changes(study: Study, columns: dict[str, str]) -> dict[str, str]:
    """The old values. What was never recorded has not changed."""
    old = {column: getattr(study, column) for column in _AUDITED}
    return {column: value for column, value in old.items() if value not in (None, columns[column])}


def _audit(session: Session, study: Study, was: dict[str, str], header: Dataset) -> None:
    if not was:
        return
    series = next((series for series in study.series if series.uid == text(header, "SeriesInstanceUID")), None)
    sender: dict[str, Any] = {"actor": series.sender, "address": series.sender_address} if series else {}
    now = {column: getattr(study, column) for column in was}
    audit.record(session, Action.CORRECT, study, **sender, was=was, now=now)


def _absorb(session: Session, study: Study, other: Study) -> None:
    """Take over the series of a row that has no revisions, and remove it."""
    by_uid = {series.uid: series for series in study.series}
    for series in list(other.series):
        if series.uid in by_uid:
            _note_arrival(by_uid[series.uid], series)
            session.delete(series)
        else:
            series.study = study
    study.images_at = max(filter(None, [study.images_at, other.images_at]), default=None)
    study.prior_until = other.prior_until
    study.prior_note = other.prior_note
    conflicts.reopen(study)
    if other.job:
        session.delete(other.job)
    session.delete(other)
    session.flush()


def _note_arrival(series: SeriesRow, resent: SeriesRow) -> None:
    series.is_ct |= resent.is_ct
    series.sender = resent.sender
    series.sender_address = resent.sender_address
    series.received_at = resent.received_at
