"""Check the chain's hashes. Whatever has been done to a row, the answer is a verdict and not an error."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sqlalchemy import select, true
from sqlalchemy.orm import Session

from pulmonode.plugin.audit.chain import HASHED, START, Link, hash_of, head_link
from pulmonode.plugin.db.tables import AuditEvent

_ROWS = select(*(getattr(AuditEvent, name) for name in HASHED), AuditEvent.hash).order_by(AuditEvent.id)


@dataclass(frozen=True)
class Verdict:
    """The last event that is sound, and what is wrong with the next. Checkpoints cover those up to `vouched`.

    `acknowledged` is the event that acknowledged an earlier break. Nothing is said of the events before it.
    """

    sound: int
    fault: str | None = None
    vouched: int = 0
    acknowledged: int | None = None


def verify(session: Session, vouched: Iterable[Link] = (), after: Link = START, limit: int | None = None) -> Verdict:
    """Check the chain from a link that is trusted, and that it passes through the links that checkpoints vouch for.

    With a `limit`, only so many events are checked, and not the chain's end.
    """
    last = after
    agreed = after.event
    waiting = sorted((link for link in vouched if link.event > after.event), reverse=True)
    end = max(link.event for link in [head_link(session), *waiting])
    rows = _ROWS.where(AuditEvent.id > after.event if after.event else true()).limit(limit)
    for *values, given in session.execute(rows.execution_options(yield_per=1000)):
        number = values[0]
        if number > last.event + 1:
            return Verdict(last.event, _removed(last.event + 1, number - 1), agreed)
        if given != hash_of(values, last.hash):
            return Verdict(last.event, f"event {number} was changed or inserted", agreed)
        last = Link(number, given)
        while waiting and waiting[-1].event == number:
            if waiting.pop() != last:
                return Verdict(agreed, f"the chain was rewritten between events {agreed + 1} and {number}", agreed)
            agreed = number
    if limit is None and last.event < end:
        return Verdict(last.event, f"{_removed(last.event + 1, end)} from the end", agreed)
    return Verdict(last.event, None, agreed)


def changed_among(session: Session, numbers: Collection[int]) -> list[int]:
    """Those of some events that do not fit their own hash."""
    rows = session.execute(_ROWS.where(AuditEvent.id.in_({*numbers, *(number - 1 for number in numbers)}))).all()
    hashes = {START.event: START.hash} | {row.id: row.hash for row in rows}
    return [
        row.id
        for row in rows
        if row.id in numbers and row.id - 1 in hashes and row.hash != hash_of(list(row[:-1]), hashes[row.id - 1])
    ]


def _removed(first: int, last: int) -> str:
    return f"event {first} was removed" if first == last else f"events {first} to {last} were removed"
