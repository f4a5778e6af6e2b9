"""Volume, turnaround, what went wrong and where, and what has not been delivered."""

import json
from collections import Counter, defaultdict
from datetime import date
from typing import Any

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pulmonode.plugin.audit import Action
from pulmonode.plugin.db.period import Period
from pulmonode.plugin.db.tables import DELIVERY_OPEN, AuditEvent, Delivery, ResultObject, Revision, SeriesRow, Study
from pulmonode.plugin.reports.shapes import Calendar, Chart, Table, TabularReport
from pulmonode.schema.reasons import Status

_PERCENTILES = (50, 90, 95, 99, 100)
_TROUBLES = (Action.REFUSE, Action.FAIL, Action.REJECT, Action.DELIVER, Action.COMMIT, Action.RETRIEVE, Action.WORKER)
_PENDING = "pending"


def operations(session: Session, period: Period) -> TabularReport:
    day = func.date(SeriesRow.received_at)
    status = func.coalesce(SeriesRow.status, _PENDING)
    received = select(day, SeriesRow.scanner, status, func.count()).where(period.holds(SeriesRow.received_at))
    rows = session.execute(received.group_by(day, SeriesRow.scanner, SeriesRow.status)).all()
    states = [*Status, _PENDING]
    volume = Calendar(row[0] for row in rows).counts(
        "Series", ((day, state, count) for day, _, state, count in rows), states
    )
    by_scanner: dict[str, Counter[str]] = defaultdict(Counter)
    for _, scanner, state, count in rows:
        by_scanner[scanner][state] += count
    total = sum(by_scanner.values(), Counter[str]())

    turnaround = _turnaround(session, period)
    troubles = _troubles(session, period)
    undelivered = _undelivered(session, period)
    medians = {row[0]: row[2] for row in turnaround}
    figures = {
        "series_received": total.total(),
        "series_analyzed": total[Status.ANALYZED],
        "series_refused_or_failed": total[Status.REFUSED] + total[Status.FAILED],
        "median_to_delivery_s": medians.get("delivery"),
        "results_undelivered": len(undelivered),
    }
    names = [*(f"p{percent}_s" for percent in _PERCENTILES[:-1]), "longest_s"]
    waits = Chart(
        "Seconds from the last image",
        [f"{percent}%" for percent in _PERCENTILES[:-1]],
        {f"to {row[0]}": list(row[2:-1]) for row in turnaround},
        lines=True,
    )
    tables = [
        Table(
            "scanners",
            "Series by scanner",
            ["scanner", *states],
            [[name, *(counts[state] for state in states)] for name, counts in sorted(by_scanner.items())],
        ),
        Table("turnaround", "Turnaround from the last image", ["until", "studies", *names], turnaround),
        Table("troubles", "Refusals and failures", ["action", "cause", "scanner_or_peer", "times"], troubles),
        Table(
            "undelivered",
            "Undelivered results",
            ["study", "revision", "issued_at", "destination", "attempts", "problem"],
            undelivered,
        ),
        Table(
            "volume",
            "Series received",
            ["period", *states],
            list(zip(volume.labels, *volume.series.values(), strict=True)),
        ),
    ]
    return TabularReport("Operations", str(period), figures, [volume, waits], tables)


def _turnaround(session: Session, period: Period) -> list[list[Any]]:
    issued = select(Revision.result_s, Revision.delivery_s).where(period.holds(Revision.created_at))
    seconds = np.array([tuple(row) for row in session.execute(issued)], dtype=float).reshape(-1, 2)
    rows = []
    for step, column in zip(("result", "delivery"), seconds.T, strict=True):
        known = column[~np.isnan(column)]
        if len(known):
            rows.append([step, len(known), *np.percentile(known, _PERCENTILES).round(1).tolist()])
    return rows


def _troubles(session: Session, period: Period) -> list[list[Any]]:
    """From the log, so that a refusal which a resend has mended still counts."""
    scanner = (
        select(func.max(SeriesRow.scanner))
        .join(Study)
        .where(Study.uid == AuditEvent.study_uid, SeriesRow.uid == AuditEvent.series_uid)
        .scalar_subquery()
    )
    failures = select(AuditEvent.action, AuditEvent.detail, AuditEvent.actor, AuditEvent.address, scanner).where(
        AuditEvent.outcome == "failure", period.holds(AuditEvent.time)
    )
    counts: Counter[tuple[str, str, str]] = Counter()
    for action, detail, actor, address, scanner in session.execute(failures.execution_options(yield_per=1000)):
        if action in _TROUBLES:
            facts = json.loads(detail)
            cause = facts.get("reason") or facts.get("why") or f"exit status {facts.get('exit_status')}"
            counts[action, cause, f"{actor}@{address}" if action == Action.REJECT else scanner or address or ""] += 1
    return [[*key, count] for key, count in counts.most_common()]


def _undelivered(session: Session, period: Period) -> list[list[Any]]:
    key = Revision.study_id, Revision.number, Revision.created_at, Delivery.destination
    waiting = (
        select(*key, func.max(Delivery.attempts), func.max(Delivery.error))
        .select_from(Delivery)
        .join(ResultObject)
        .join(Revision)
        .where(Delivery.id.in_(select(Delivery.id).where(DELIVERY_OPEN)))
    )
    rows = session.execute(waiting.group_by(*key).order_by(Revision.created_at))
    return [
        list(row) for row in rows if (period.first or date.min) <= row.created_at.date() <= (period.last or date.max)
    ]
