"""Drift: how many nodules the model marks, how sure and how large, and how many readers reject or have to add."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from sqlalchemy import Label, Select, SQLColumnExpression, case, func, select
from sqlalchemy.orm import Session

from pulmonode.plugin.db.period import Period
from pulmonode.plugin.db.tables import NoduleTally, ReviewTally, ScanTally
from pulmonode.plugin.reports.shapes import Calendar, Chart, Table, TabularReport, ratio

_COLUMNS = (
    *("scans", "nodules", "nodules_a_scan", "mean_score", "mean_diameter_mm"),
    *("reviewed", "rejected_percent", "missed", "missed_percent"),
)
_CHARTED = {
    "nodules_a_scan": "Nodules a scan",
    "mean_score": "Mean score",
    "mean_diameter_mm": "Mean diameter, mm",
    "rejected_percent": "Rejected by readers, %",
    "missed_percent": "Missed, of the nodules that readers report, %",
}

Figures = dict[str, float | None]
Key = tuple[str, ...]


@dataclass(frozen=True)
class _Histogram:
    """The database counts the nodules at or above each edge, and the bins are the differences."""

    name: str
    column: SQLColumnExpression[float]
    edges: tuple[float, ...]

    def counts(self) -> list[Label[int]]:
        return [_count_where(self.column >= edge).label(self._label(edge)) for edge in self.edges]

    def bins(self, sums: Counter[str]) -> dict[str, int]:
        between = [f"{low} to {high}" for low, high in pairwise(self.edges)]
        names = [f"under {self.edges[0]}", *between, f"{self.edges[-1]} and over"]
        at_least = [sums["nodules"], *(sums[self._label(edge)] for edge in self.edges), 0]
        return {name: lower - upper for name, (lower, upper) in zip(names, pairwise(at_least), strict=True)}

    def _label(self, edge: float) -> str:
        return f"{self.name}_{self.edges.index(edge)}"


_SCORES = _Histogram("score", NoduleTally.score, (0.1, 0.2, 0.5, 0.8, 0.9))
_SIZES = _Histogram("size", NoduleTally.diameter_mm, (4, 6, 8, 15, 30))


def model_watch(session: Session, period: Period) -> TabularReport:
    """A scan counts for the day of its first analysis, and verdicts for the day of its first review."""
    rows = [row for sums in (_scans, _nodules, _reviews) for row in session.execute(sums(period))]
    calendar = Calendar(row.day for row in rows)
    overall: Counter[str] = Counter()
    sums_by_source: dict[Key, Counter[str]] = defaultdict(Counter)
    sums_by_time: dict[Key, Counter[str]] = defaultdict(Counter)
    for row in rows:
        sums = row._asdict()
        label = calendar.label(sums.pop("day"))
        source = (sums.pop("scanner"), sums.pop("model_version"))
        overall.update(sums)
        sums_by_source[source].update(sums)
        sums_by_time[label, *source].update(sums)
    by_source = {key: _figures(sums) for key, sums in sums_by_source.items()}
    by_time = {key: _figures(sums) for key, sums in sums_by_time.items()}
    sources = sorted(sums_by_source, key=lambda source: (-sums_by_source[source]["scans"], source))
    scores = _SCORES.bins(overall)
    sizes = _SIZES.bins(overall)

    charts = [_trend(name, calendar, sources, by_time) for name in _CHARTED]
    charts.append(Chart("Scores", list(scores), {"nodules": list(scores.values())}))
    charts.append(Chart("Diameters, mm", list(sizes), {"nodules": list(sizes.values())}))
    tables = [
        Table("scanners", "By scanner and model", ["scanner", "model_version", *_COLUMNS], _rows(by_source)),
        Table(
            "over_time",
            "Over time",
            ["period", "scanner", "model_version", *_COLUMNS],
            _rows(by_time),
            ends_with_newest=True,
        ),
        Table("scores", "Scores", ["score", "nodules"], list(scores.items())),
        Table("sizes", "Sizes", ["diameter_mm", "nodules"], list(sizes.items())),
    ]
    headline = {name: value for name, value in _figures(overall).items() if name == "scans" or name in _CHARTED}
    return TabularReport("Model watch", str(period), headline, charts, tables)


def _daily(tally: type[ScanTally | ReviewTally], period: Period, *sums: Label[Any]) -> Select[*tuple[Any, ...]]:
    """A row for each day, scanner and model."""
    day = func.date(tally.counted_at)
    return (
        select(day.label("day"), tally.scanner, tally.model_version, *sums)
        .where(period.holds(tally.counted_at), tally.as_of(period.end))
        .group_by(day, tally.scanner, tally.model_version)
    )


def _scans(period: Period) -> Select[*tuple[Any, ...]]:
    return _daily(ScanTally, period, func.count().label("scans"))


def _nodules(period: Period) -> Select[*tuple[Any, ...]]:
    sums: list[Label[Any]] = [
        func.count().label("nodules"),
        func.sum(NoduleTally.score).label("score"),
        func.sum(NoduleTally.diameter_mm).label("diameter_mm"),
    ]
    return _daily(ScanTally, period, *sums, *_SCORES.counts(), *_SIZES.counts()).join(ScanTally.nodules)


def _reviews(period: Period) -> Select[*tuple[Any, ...]]:
    sums = (func.sum(getattr(ReviewTally, name)).label(name) for name in ("accepted", "rejected", "missed"))
    return _daily(ReviewTally, period, *sums)


def _count_where(condition: SQLColumnExpression[bool]) -> SQLColumnExpression[int]:
    return func.count(case((condition, 1)))


def _figures(sums: Counter[str]) -> Figures:
    return {
        "scans": sums["scans"],
        "nodules": sums["nodules"],
        "nodules_a_scan": ratio(sums["nodules"], sums["scans"]),
        "mean_score": ratio(sums["score"], sums["nodules"]),
        "mean_diameter_mm": ratio(sums["diameter_mm"], sums["nodules"], 1),
        "reviewed": sums["accepted"] + sums["rejected"],
        "rejected_percent": ratio(100 * sums["rejected"], sums["accepted"] + sums["rejected"], 1),
        "missed": sums["missed"],
        "missed_percent": ratio(100 * sums["missed"], sums["accepted"] + sums["missed"], 1),
    }


def _trend(name: str, calendar: Calendar, sources: list[Key], by_time: dict[Key, Figures]) -> Chart:
    """One figure over time, with a line for each scanner and model."""
    lines = {}
    for source in sources:
        lines[", ".join(source)] = [by_time.get((label, *source), {}).get(name) for label in calendar.labels]
    return Chart(_CHARTED[name], calendar.labels, lines, lines=True)


def _rows(figures: dict[Key, Figures]) -> list[list[object]]:
    return [[*key, *(figures[key][column] for column in _COLUMNS)] for key in sorted(figures)]
