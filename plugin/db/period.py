"""A span of whole days in UTC, open at either end."""

from dataclasses import dataclass
from datetime import date, datetime, time

from sqlalchemy import ColumnElement, SQLColumnExpression

from pulmonode.plugin.config.errors import UserError


@dataclass(frozen=True)
class Period:
    first: date | None = None
    last: date | None = None

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise UserError(f"the period starts on {self.first}, after its end on {self.last}")

    def __str__(self) -> str:
        if self.first and self.last:
            return f"{self.first} to {self.last}"
        return f"from {self.first}" if self.first else f"up to {self.last}" if self.last else "all time"

    def holds(
        self, moment: SQLColumnExpression[datetime] | SQLColumnExpression[datetime | None]
    ) -> ColumnElement[bool]:
        start = datetime.combine(self.first or date.min, time.min)
        end = datetime.combine(self.last or date.max, time.max)
        return moment.between(start, end)
