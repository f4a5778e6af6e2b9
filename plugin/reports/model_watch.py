"""Drift: how many nodules the model marks, how sure and how large, and how many of them readers reject."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from sqlalchemy import case, func, select
from sqlalchemy.orm import Session

from pulmonode.plugin.db.period import Period
from pulmonode.plugin.db.tables import NoduleRow, Revision, SeriesRow
from pulmonode.plugin.reports.shapes import Calendar, Chart, Table, TabularReport, ratio
from pulmonode.schema.reasons import Status

K = TypeVar("K", bound=Hashable)

_COLUMNS = ("scans", "nodules", "nodules_a_scan", "mean_score", "mean_diameter_mm", "reviewed", "rejected_percent")
_CHARTED = {
    "nodules_a_scan": "Nodules a scan",
    "mean_score": "Mean score",
    "mean_diameter_mm": "Mean diameter, mm",
    "rejected_percent": "Rejected by readers, %",
}
_SCORES = (0.1, 0.2, 0.5, 0.8, 0.9)
_SIZES_MM = (4, 6, 8, 15, 30)
_MAX_LINES = 6


def model_watch(session: Session, period: Period) -> TabularReport:
    """Every analysis counts as a scan, and a review adds none."""
    keys = func.date(Revision.created_at), SeriesRow.scanner, Revision.model_version
    bands = [
        func.count(case((column >= edge, 1)))
        for column, edges in ((NoduleRow.score, _SCORES), (NoduleRow.diameter_mm, _SIZES_MM))
        for edge in edges
    ]
    sums = (
        func.count(case((func.coalesce(NoduleRow.number, 1) == 1, 1))),
        func.count(NoduleRow.id),
        *(func.coalesce(func.sum(column), 0) for column in (NoduleRow.score, NoduleRow.diameter_mm)),
        func.count(NoduleRow.accepted),
        func.count(case((~NoduleRow.accepted, 1))),
    )
    analyses = period.holds(Revision.created_at), Revision.status == Status.ANALYZED, Revision.reviewer.is_(None)
    joined = select(*keys, *sums, *bands).select_from(Revision).join(SeriesRow).outerjoin(NoduleRow)
    rows = session.execute(joined.where(*analyses).group_by(*keys)).all()
    calendar = Calendar(row[0] for row in rows)

    def totals(key: Callable[[Any], K]) -> dict[K, Any]:
        found: dict[K, Any] = defaultdict(float)
        for row in rows:
            found[key(row)] += np.array(row[len(keys) :], dtype=float)
        return found

    whole = totals(lambda row: None).get(None, np.zeros(len(sums) + len(bands)))
    by_source = {key: _figures(own) for key, own in totals(lambda row: (row[1], row[2])).items()}
    by_time = {key: _figures(own) for key, own in totals(lambda row: (calendar.label(row[0]), row[1], row[2])).items()}
    busiest = sorted(by_source, key=lambda key: -by_source[key]["scans"])[:_MAX_LINES]
    charts = [
        Chart(
            title,
            calendar.labels,
            {", ".join(key): [by_time.get((at, *key), {}).get(name) for at in calendar.labels] for key in busiest},
            lines=True,
        )
        for name, title in _CHARTED.items()
    ]
    over_score, over_size = np.split(whole[len(sums) :], 2)
    scores, sizes = _bands(_SCORES, whole[1], over_score), _bands(_SIZES_MM, whole[1], over_size)
    charts += [
        Chart(title, list(own), {"nodules": list(own.values())})
        for title, own in (("Scores", scores), ("Diameters, mm", sizes))
    ]
    tables = [
        Table("scanners", "By scanner and model", ["scanner", "model_version", *_COLUMNS], _rows(by_source)),
        Table("over_time", "Over time", ["period", "scanner", "model_version", *_COLUMNS], _rows(by_time)),
        Table("scores", "Scores", ["score", "nodules"], list(scores.items())),
        Table("sizes", "Sizes", ["diameter_mm", "nodules"], list(sizes.items())),
    ]
    figures = {name: value for name, value in _figures(whole).items() if name == "scans" or name in _CHARTED}
    return TabularReport("Model watch", str(period), figures, charts, tables)


def _figures(sums: Any) -> dict[str, Any]:
    scans, nodules, score, diameter_mm, reviewed, rejected = sums[:6].tolist()
    means = ratio(nodules, scans), ratio(score, nodules), ratio(diameter_mm, nodules, 1)
    return dict(
        zip(
            _COLUMNS, (int(scans), int(nodules), *means, int(reviewed), ratio(100 * rejected, reviewed, 1)), strict=True
        )
    )


def _rows(figures: dict[Any, dict[str, Any]]) -> list[list[Any]]:
    return [[*key, *figures[key].values()] for key in sorted(figures)]


def _bands(edges: tuple[float, ...], total: float, at_least: Any) -> dict[str, float | None]:
    names = [f"under {edges[0]}", *(f"{low} to {high}" for low, high in pairwise(edges)), f"{edges[-1]} and over"]
    return dict(zip(names, (-np.diff([total, *at_least, 0])).astype(int).tolist(), strict=True))
