"""The time that rows are stamped with and fall due by: UTC, without a zone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

Clock = Callable[[], datetime]


def system_clock() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


_clock: Clock = system_clock


def now() -> datetime:
    return _clock()


def later(seconds: float) -> datetime:
    return now() + timedelta(seconds=seconds)


def back_off(attempts: int, most_s: float = 30) -> datetime:
    """When to try again: after 1 s, then 2 s, 4 s and so on."""
    return later(min(2 ** min(attempts - 1, 20), most_s))


@contextmanager
def using(clock: Clock) -> Iterator[None]:
    """Take the time from another clock, in every thread of this process."""
    global _clock
    previous = _clock
    _clock = clock
    try:
        yield
    finally:
        _clock = previous
