"""A span of whole days in UTC, open at either end."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time

from sqlalchemy import ColumnElement, SQLColumnExpression

from pulmonode.plugin.config.errors import FieldError


@dataclass(frozen=True)
class Period:
    first: date | None = None
    last: date | None = None

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise FieldError("last", f"the period starts on {self.first}, after its end on {self.last}")

    def __str__(self) -> str:
        if self.first and self.last:
            return f"{self.first} to {self.last}"
        return f"from {self.first}" if self.first else f"up to {self.last}" if self.last else "all time"

    @classmethod
    def parse(cls, written: str) -> "Period":
        """What `str` made of one."""
        days = [date.fromisoformat(day) for day in re.findall(r"\d{4}-\d\d-\d\d", written)]
        return cls(None, *days) if written.startswith("up to") else cls(*days)

    def __contains__(self, moment: datetime) -> bool:
        return self.start <= moment <= self.end

    @property
    def start(self) -> datetime:
        return datetime.combine(self.first or date.min, time.min)

    @property
    def end(self) -> datetime:
        return datetime.combine(self.last or date.max, time.max)

    def holds(
        self, moment: SQLColumnExpression[datetime] | SQLColumnExpression[datetime | None]
    ) -> ColumnElement[bool]:
        return moment.between(self.start, self.end)
