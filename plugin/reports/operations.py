"""Volume, turnaround, what went wrong and where, and what waits. A past period is shown as it was when it ended."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pulmonode.plugin.audit import Action
from pulmonode.plugin.audit.events import facts_of
from pulmonode.plugin.audit.tallies import key_of
from pulmonode.plugin.db import waiting
from pulmonode.plugin.db.period import Period
from pulmonode.plugin.db.tables import AuditEvent, Hold, Milestone, Revision, SeriesTally, Study, TurnaroundTally
from pulmonode.plugin.db.waiting import Waiting
from pulmonode.plugin.reports.shapes import Calendar, Chart, Named, Table, TabularReport
from pulmonode.schema.reasons import Status

_PERCENTILES = (50, 90, 95, 99, 100)
_OF_RESULTS = (Action.DELIVER, Action.COMMIT)
_TROUBLES = (Action.REFUSE, Action.FAIL, Action.REJECT, Action.RETRIEVE, Action.WORKER, *_OF_RESULTS)
_PENDING = "pending"
_STATES = (*Status, _PENDING)
_RESULT_COLUMNS = ("study", "patient_id", "accession_number", "revision", "issued_at")
_KEYS_AT_ONCE = 5000


def operations(session: Session, period: Period) -> TabularReport:
    day = func.date(SeriesTally.counted_at)
    received = select(day, SeriesTally.scanner, SeriesTally.status, func.count()).where(
        period.holds(SeriesTally.counted_at), SeriesTally.as_of(period.end)
    )
    rows = session.execute(received.group_by(day, SeriesTally.scanner, SeriesTally.status)).all()
    daily = [(day, status or _PENDING, series) for day, _, status, series in rows]
    volume = Calendar(row[0] for row in rows).counts("Series", daily, _STATES)
    by_scanner: dict[str, Counter[str]] = defaultdict(Counter)
    for _, scanner, status, series in rows:
        by_scanner[scanner][status or _PENDING] += series
    total = sum(by_scanner.values(), Counter[str]())

    turnaround = _turnaround(session, period)
    results = waiting.at(session, period.end)
    holds = Counter(result.hold for result in results)
    figures = {
        "series_received": total.total(),
        "series_analyzed": total[Status.ANALYZED],
        "series_refused_or_failed": total[Status.REFUSED] + total[Status.FAILED],
        "median_to_delivery_s": next((row[2] for row in turnaround if row[0] == Milestone.DELIVERY), None),
        "results_undelivered": holds[None],
        "results_held_for_review": holds[Hold.FOR_REVIEW],
        "results_held_for_release": holds[Hold.HELD],
    }
    waits = Chart(
        "Seconds from the last image",
        [f"{percent}%" for percent in _PERCENTILES[:-1]],
        {f"to {row[0]}": list(row[2:-1]) for row in turnaround},
        lines=True,
    )
    percentiles = [*(f"p{percent}_s" for percent in _PERCENTILES[:-1]), "longest_s"]
    scanners = [[name, *(counts[state] for state in _STATES)] for name, counts in sorted(by_scanner.items())]
    days = list(zip(volume.labels, *volume.series.values(), strict=True))
    tables = [
        Table("scanners", "Series by scanner", ["scanner", *_STATES], scanners),
        Table("turnaround", "Turnaround from the last image", ["until", "studies", *percentiles], turnaround),
        _troubles(session, period),
        _undelivered(session, [result for result in results if not result.hold]),
        _held(session, [result for result in results if result.hold]),
        Table("volume", "Series received", ["period", *_STATES], days, ends_with_newest=True),
    ]
    return TabularReport("Operations", str(period), figures, [volume, waits], tables)


def _turnaround(session: Session, period: Period) -> list[list[Any]]:
    rows = []
    for milestone in Milestone:
        reached = select(TurnaroundTally.seconds).where(
            period.holds(TurnaroundTally.counted_at), TurnaroundTally.milestone == milestone
        )
        seconds = session.connection().scalars(reached).all()
        if seconds:
            rows.append([milestone, len(seconds), *np.percentile(seconds, _PERCENTILES).round(1).tolist()])
    return rows


def _troubles(session: Session, period: Period) -> Table:
    """From the log, so that a refusal which a resend has mended still counts. A result counts once for each cause."""
    columns = (AuditEvent.action, AuditEvent.detail, AuditEvent.actor, AuditEvent.address)
    failures = select(*columns, AuditEvent.study_uid, AuditEvent.series_uid).where(
        AuditEvent.outcome == "failure", period.holds(AuditEvent.time)
    )
    events = [event for event in session.execute(failures) if event.action in _TROUBLES]
    scanners = _scanners(session, period, {key_of(event.study_uid, event.series_uid) for event in events})
    occasions: dict[tuple[str, str, str], set[object]] = defaultdict(set)
    for number, event in enumerate(events):
        facts = facts_of(event.detail)
        cause = facts.get("reason") or facts.get("why") or f"exit status {facts.get('exit_status')}"
        if event.action == Action.REJECT:
            source = f"{event.actor}@{event.address}"
        else:
            source = scanners.get(key_of(event.study_uid, event.series_uid)) or event.address or ""
        occasions[event.action, cause, source].add(event.study_uid if event.action in _OF_RESULTS else number)
    commonest = sorted(occasions, key=lambda key: (-len(occasions[key]), key))
    rows = [[*key, len(occasions[key])] for key in commonest]
    return Table("troubles", "Refusals and failures", ["action", "cause", "scanner_or_peer", "times"], rows)


def _scanners(session: Session, period: Period, keys: set[str]) -> dict[str, str]:
    scanners: dict[str, str] = {}
    unasked = iter(keys)
    while batch := list(islice(unasked, _KEYS_AT_ONCE)):
        known = select(SeriesTally.key, SeriesTally.scanner).where(
            SeriesTally.key.in_(batch), SeriesTally.as_of(period.end)
        )
        scanners |= {row.key: row.scanner for row in session.execute(known)}
    return scanners


def _undelivered(session: Session, results: Sequence[Waiting]) -> Table:
    names = _names(session, results)
    rows = [
        [*_result_cells(result, name), result.destination, result.attempts, result.problem]
        for result, name in zip(results, names, strict=True)
    ]
    columns = [*_RESULT_COLUMNS, "destination", "attempts", "problem"]
    return Table("undelivered", "Undelivered at the period's end", columns, rows, names)


def _held(session: Session, results: Sequence[Waiting]) -> Table:
    names = _names(session, results)
    rows = [
        [*_result_cells(result, name), "review" if result.hold == Hold.FOR_REVIEW else "release"]
        for result, name in zip(results, names, strict=True)
    ]
    return Table("held", "Held at the period's end", [*_RESULT_COLUMNS, "waits_for"], rows, names)


def _result_cells(result: Waiting, name: Named) -> list[Any]:
    return [result.study_id, name.patient_id, name.accession_number, result.revision, result.issued_at]


def _names(session: Session, results: Sequence[Waiting]) -> list[Named]:
    """What each was issued under. An erased one has no name, though its study's number may be in use again."""
    names = {}
    for start in range(0, len(results), _KEYS_AT_ONCE):
        study_ids = [result.study_id for result in results[start : start + _KEYS_AT_ONCE]]
        issued = select(Revision.study_id, Revision.number, Revision.created_at)
        issued_as = issued.add_columns(Study.uid, Revision.patient_id, Revision.accession_number).join(Revision.study)
        for row in session.execute(issued_as.where(Revision.study_id.in_(study_ids))):
            names[tuple(row[:3])] = Named(*row[3:])
    return [names.get((result.study_id, result.revision, result.issued_at), Named()) for result in results]
