"""The audit log: each event is written in the transaction of its change, and chained to the last by a hash."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from sqlalchemy import select, true
from sqlalchemy.orm import Session

from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import AuditEvent

SERVICE = "pulmonode"
_HASHED = (
    *("id", "time", "action", "outcome", "actor", "address"),
    *("patient_id", "accession_number", "study_uid", "series_uid", "model_version", "detail"),
)
_encode = json.JSONEncoder(default=str).encode


class Action(StrEnum):
    START = "start"
    STOP = "stop"
    WORKER = "worker"
    REJECT = "reject"
    RECEIVE = "receive"
    CORRECT = "correct"
    CONFLICT = "conflict"
    SETTLE = "settle"
    CLAIM = "claim"
    WAIT = "wait"
    ANALYZE = "analyze"
    SKIP = "skip"
    REFUSE = "refuse"
    FAIL = "fail"
    UNCHANGED = "unchanged"
    ISSUE = "issue"
    DRAW = "draw"
    HOLD = "hold"
    RELEASE = "release"
    DELIVER = "deliver"
    COMMIT = "commit"
    QUERY = "query"
    REQUEST = "request"
    RETRIEVE = "retrieve"
    QUERIED = "queried"
    RETRIEVED = "retrieved"
    VIEW = "view"
    RETRY = "retry"
    PURGE = "purge"
    SETTINGS = "settings"
    MODEL = "model"
    SIGN_IN = "sign_in"
    SIGN_OUT = "sign_out"
    DENY = "deny"
    ACCOUNT = "account"
    SEARCH = "search"
    REVIEW = "review"
    COMPARE = "compare"
    UNLINK = "unlink"
    ECHO = "echo"
    REPORT = "report"
    EXPORT = "export"


class Subject(Protocol):
    """A study of ours, one that was found in the PACS, or what a report was asked for."""

    @property
    def uid(self) -> str | None: ...
    @property
    def patient_id(self) -> str | None: ...
    @property
    def accession_number(self) -> str | None: ...


class Link(NamedTuple):
    event: int
    hash: str


_START = Link(0, "")


@dataclass(frozen=True)
class Verdict:
    """How many events are sound, and what is wrong with the first that is not."""

    sound: int
    fault: str | None = None


def record(
    session: Session,
    action: Action,
    study: Subject | None = None,
    *,
    ok: bool = True,
    actor: str = SERVICE,
    address: str | None = None,
    series_uid: str | None = None,
    model_version: str | None = None,
    **detail: Any,
) -> None:
    """Append an event. The session must come from `Database.write`."""
    last = last_link(session)
    event = AuditEvent(
        id=last.event + 1,
        time=now(),
        action=action,
        outcome="success" if ok else "failure",
        actor=actor,
        address=address,
        patient_id=study.patient_id if study else None,
        accession_number=study.accession_number if study else None,
        study_uid=study.uid if study else None,
        series_uid=series_uid,
        model_version=model_version,
        detail=json.dumps(detail, sort_keys=True),
    )
    event.hash = _hash([getattr(event, name) for name in _HASHED], last.hash)
    session.add(event)


def verify(session: Session, vouched: Iterable[Link] = (), after: Link = _START) -> Verdict:
    """Check the chain from a link that is trusted, and that it passes through the links that checkpoints vouch for."""
    last = after
    agreed = after.event
    waiting = sorted(vouched, reverse=True)
    columns = (getattr(AuditEvent, name) for name in (*_HASHED, "hash"))
    rows = select(*columns).where(AuditEvent.id > after.event if after.event else true()).order_by(AuditEvent.id)
    try:
        for *values, given in session.execute(rows.execution_options(yield_per=1000)):
            if values[0] > last.event + 1:
                return Verdict(last.event, f"event {last.event + 1} was removed")
            if given != _hash(values, last.hash):
                return Verdict(last.event, f"event {values[0]} was changed or inserted")
            last = Link(values[0], given)
            while waiting and waiting[-1].event == last.event:
                if waiting.pop() != last:
                    return Verdict(agreed, f"the chain was rewritten between events {agreed + 1} and {last.event}")
                agreed = last.event
    except (ValueError, TypeError):
        return Verdict(last.event, f"an event after {last.event} was changed, and cannot be read")
    if waiting:
        return Verdict(last.event, f"events {last.event + 1} to {waiting[0].event} were removed from the end")
    return Verdict(last.event)


def last_link(session: Session) -> Link:
    row = session.execute(select(AuditEvent.id, AuditEvent.hash).order_by(AuditEvent.id.desc()).limit(1)).first()
    return Link(*row) if row else _START


def _hash(values: list[Any], previous: str) -> str:
    return hashlib.sha256(_encode([previous, *values]).encode()).hexdigest()
