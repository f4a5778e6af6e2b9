"""The audit log: each event is written in the transaction of its change, and chained to the last by a hash."""

import hashlib
import json
from enum import StrEnum
from typing import Any, NamedTuple, Protocol, cast

from sqlalchemy import inspect, select
from sqlalchemy.orm import Session

from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import AuditEvent, AuditHead

SERVICE = "pulmonode"
HASHED = (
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
    LIST = "list"
    VIEW = "view"
    RETRY = "retry"
    DISMISS = "dismiss"
    PURGE = "purge"
    ERASE = "erase"
    MOVE = "move"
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
    ACKNOWLEDGE = "acknowledge"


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


START = Link(0, "")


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
    head = _head(session)
    last = Link(head.event_id, head.hash)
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
    event.hash = hash_of([getattr(event, name) for name in HASHED], last.hash)
    session.add(event)
    head.event_id = event.id
    head.hash = event.hash


def continue_after(session: Session, link: Link) -> Link:
    """Give the next event a number beyond one that a checkpoint has seen. Returns the link that it will follow."""
    head = _head(session)
    if link.event > head.event_id:
        head.event_id = link.event
        head.hash = link.hash
    return Link(head.event_id, head.hash)


def last_link(session: Session) -> Link:
    """Of the events that are there."""
    row = session.execute(select(AuditEvent.id, AuditEvent.hash).order_by(AuditEvent.id.desc()).limit(1)).first()
    return Link(*row) if row else START


def head_link(session: Session) -> Link:
    """Of the events that were written. A log can be verified before its migration, when that is not on record."""
    if not inspect(session.connection()).has_table(AuditHead.__tablename__):
        return START
    row = session.execute(select(AuditHead.event_id, AuditHead.hash)).first()
    return Link(*row) if row else START


def hash_of(values: list[Any], previous: str) -> str:
    return hashlib.sha256(_encode([previous, *values]).encode()).hexdigest()


def _head(session: Session) -> AuditHead:
    """It is read once in a transaction, which holds the write lock."""
    if "audit_head" not in session.info:
        last = last_link(session)
        head = session.get(AuditHead, 1) or AuditHead(id=1, event_id=last.event, hash=last.hash)
        if last.event > head.event_id:
            head.event_id = last.event
            head.hash = last.hash
        session.add(head)
        session.info["audit_head"] = head
    return cast(AuditHead, session.info["audit_head"])
