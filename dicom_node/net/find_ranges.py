"""Split a study query that an archive cut short into two that each match less: by date, and within a day by time."""

import re
from collections.abc import Sequence
from datetime import date

from pydicom import Dataset

from pulmonode.dicom_node.identity import parse_date
from pulmonode.dicom_node.series.files import text

Keys = dict[str, str]

_FIRST_DAY = date(1970, 1, 1)
_LAST_DAY = date(2099, 12, 31)
_DAY_S = 86400


def halves(keys: Keys, matches: Sequence[Dataset]) -> list[Keys]:
    """There are none if the range is down to a second, or if the matches show that the archive ignores it."""
    first_day, last_day = _days(keys.get("StudyDate", ""))
    days = [day for match in matches if (day := parse_date(text(match, "StudyDate")))]
    if (matches and not days) or not all(first_day <= day <= last_day for day in days):
        return []
    if first_day < last_day:
        middle = date.fromordinal((first_day.toordinal() + last_day.toordinal()) // 2)
        after_middle = date.fromordinal(middle.toordinal() + 1)
        spans = (first_day, middle), (after_middle, last_day)
        return [keys | {"StudyDate": f"{first:%Y%m%d}-{last:%Y%m%d}"} for first, last in spans]
    return _halves_of_day(keys, matches)


def _halves_of_day(keys: Keys, matches: Sequence[Dataset]) -> list[Keys]:
    """The halves share their middle second, as a time with a fraction would else fall between them."""
    start, _, end = keys.get("StudyTime", "").partition("-")
    start_s = _seconds(start) or 0
    end_s = _seconds(end) or _DAY_S
    times_s = [seconds for match in matches if (seconds := _seconds(text(match, "StudyTime"))) is not None]
    if (matches and not times_s) or not all(start_s <= seconds <= end_s for seconds in times_s):
        return []
    if end_s - start_s <= 1:
        return []
    middle_s = (start_s + end_s) // 2
    spans = (start_s, middle_s), (middle_s, end_s)
    return [keys | {"StudyTime": f"{_time(first_s)}-{_time(last_s)}"} for first_s, last_s in spans]


def _days(written: str) -> tuple[date, date]:
    first, dash, last = written.partition("-")
    return parse_date(first) or _FIRST_DAY, parse_date(last if dash else first) or _LAST_DAY


def _seconds(written: str) -> int | None:
    digits = re.match(r"(\d\d)(\d\d)?(\d\d)?", written.replace(":", ""))
    if not digits:
        return None
    hours, minutes, seconds = (int(part or 0) for part in digits.groups())
    return 3600 * hours + 60 * minutes + seconds


def _time(seconds: int) -> str:
    """Midnight is an open end."""
    if seconds in (0, _DAY_S):
        return ""
    return f"{seconds // 3600:02}{seconds // 60 % 60:02}{seconds % 60:02}"
