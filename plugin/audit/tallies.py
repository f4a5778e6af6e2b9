"""Keep the tallies that the reports count from. Each call belongs in the transaction of the change itself."""

import hashlib
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import (
    Milestone,
    NoduleTally,
    ReviewTally,
    Revision,
    ScanTally,
    SeriesRow,
    SeriesTally,
    TurnaroundTally,
)


def key_of(*parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:24]


def count_arrival(session: Session, series: SeriesRow) -> None:
    """However often a series is sent, it counts once."""
    if not session.scalar(
        select(SeriesTally.id).where(SeriesTally.key == key_of(series.study.uid, series.uid)).limit(1)
    ):
        count_status(session, series)


def count_status(session: Session, series: SeriesRow) -> None:
    _put(session, SeriesTally, key_of(series.study.uid, series.uid), scanner=series.scanner, status=series.status)


def count_revision(session: Session, revision: Revision) -> None:
    """A study counts as one scan for each version of the model, and as one review, with what is newest of each."""
    if revision.result_s is not None:
        count_turnaround(session, Milestone.RESULT, revision.result_s)
    findings = revision.findings
    if findings.refusal:
        return
    key = key_of(revision.study.uid, revision.study.id, revision.model_version)
    source = {"scanner": revision.series.scanner, "model_version": revision.model_version}
    if revision.analysis_id is None:
        marks = [nodule for nodule in findings.nodules if not nodule.was_missed]
        nodules = [NoduleTally(score=nodule.score, diameter_mm=nodule.mean_diameter_mm) for nodule in marks]
        _put(session, ScanTally, key, **source, nodules=nodules)
    if findings.review:
        verdicts = [nodule.accepted for nodule in findings.all_nodules if not nodule.was_missed]
        missed = sum(1 for nodule in findings.all_nodules if nodule.was_missed and nodule.accepted)
        counts = {"accepted": verdicts.count(True), "rejected": verdicts.count(False), "missed": missed}
        _put(session, ReviewTally, key, **source, **counts)


def count_turnaround(session: Session, milestone: Milestone, seconds: float) -> None:
    session.add(TurnaroundTally(counted_at=now(), milestone=milestone, seconds=seconds))


def _put(session: Session, table: type[SeriesTally | ScanTally | ReviewTally], key: str, **values: Any) -> None:
    current: Any = session.scalar(select(table).where(table.key == key, table.valid_until.is_(None)))
    if current and all(getattr(current, name) == value for name, value in values.items()):
        return
    moment = now()
    if current:
        moment = max(moment, current.valid_from)  # The clock may have stepped back.
        current.valid_until = moment
    session.add(table(key=key, counted_at=current.counted_at if current else moment, valid_from=moment, **values))
