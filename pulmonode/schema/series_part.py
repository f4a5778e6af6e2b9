"""Which images of a series a result was made from, where that is not all of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SeriesPart:
    """`name` says what tells the stack from the series' others. Its ends are measured along the slices' normal."""

    name: str
    from_mm: float
    to_mm: float
