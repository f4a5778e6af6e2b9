"""What a report is made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

from pulmonode.plugin.db.clock import now
from pulmonode.schema import DISCLAIMER

_DAILY_UP_TO = 92


class Named(NamedTuple):
    """The study that a row discloses."""

    uid: str | None = None
    patient_id: str | None = None
    accession_number: str | None = None


@dataclass(frozen=True)
class Table:
    """Columns are named as programs read them. The rows may be a stream, which can be read once.

    A table that names patients has `subjects`, one for each row. A screen turns one round that `ends_with_newest`.
    """

    name: str
    title: str
    columns: Sequence[str]
    rows: Iterable[Sequence[Any]]
    subjects: Sequence[Named] = ()
    ends_with_newest: bool = False
    note: str = ""


@dataclass(frozen=True)
class Chart:
    """Stacked bars, or lines. A series has a value, or None, for each label. `places` spaces labels unevenly."""

    title: str
    labels: Sequence[str]
    series: dict[str, list[float | None]]
    lines: bool = False
    places: Sequence[float] | None = None


@dataclass(frozen=True)
class TabularReport:
    title: str
    scope: str
    figures: dict[str, float | None]
    charts: list[Chart]
    tables: list[Table]
    made_at: datetime = field(default_factory=now)

    @property
    def summary(self) -> list[tuple[str, Any]]:
        """What a spreadsheet has in place of the page's heading."""
        about = {"title": self.title, "scope": self.scope, "made_at": self.made_at, "notice": DISCLAIMER}
        return [*about.items(), *self.figures.items()]

    @property
    def subjects(self) -> list[Named]:
        return [subject for table in self.tables for subject in table.subjects if subject.uid]


class Calendar:
    """The days from the first to the last that has data, or the months if there are many."""

    def __init__(self, days: Iterable[object]) -> None:
        known = sorted({date.fromisoformat(str(day)) for day in days})
        span = (known[-1] - known[0]).days + 1 if known else 0
        self.unit = "day" if span <= _DAILY_UP_TO else "month"
        self.labels = list(dict.fromkeys(self.label(known[0] + timedelta(step)) for step in range(span)))

    def label(self, day: object) -> str:
        return str(day)[: len("YYYY-MM-DD" if self.unit == "day" else "YYYY-MM")]

    def counts(self, title: str, rows: Iterable[Sequence[Any]], names: Iterable[str]) -> Chart:
        """Bars from rows of a day, a series' name and a count."""
        sums = {name: dict.fromkeys(self.labels, 0) for name in names}
        for day, name, count in rows:
            sums[name][self.label(day)] += count
        return Chart(f"{title} a {self.unit}", self.labels, {name: list(sums[name].values()) for name in sums})


def ratio(part: float, whole: float, digits: int = 2) -> float | None:
    return round(part / whole, digits) if whole else None
