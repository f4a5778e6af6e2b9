"""Notice that the settings or the model differ from those of the last start."""

from typing import Any

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from pulmonode.plugin.audit.chain import Action, record
from pulmonode.plugin.audit.events import facts_of
from pulmonode.plugin.db.tables import AuditEvent


def note_settings(session: Session, settings: dict[str, Any], **who: Any) -> None:
    """Call before the start is recorded. A setting that the last release did not have is no change."""
    if last := _last(session, AuditEvent.action == Action.START):
        before = facts_of(last.detail).get("settings", {})
        differing = [name for name in before.keys() & settings.keys() if before[name] != settings[name]]
        if differing:
            changed = {name: {"from": before[name], "to": settings[name]} for name in differing}
            record(session, Action.SETTINGS, changed=changed, **who)


def note_model(session: Session, version: str, host: str) -> None:
    """Call before the worker's start is recorded."""
    last = _last(session, (AuditEvent.action == Action.WORKER) & AuditEvent.model_version.is_not(None))
    if last and last.model_version != version:
        record(session, Action.MODEL, address=host, model_version=version, was=last.model_version)


def _last(session: Session, condition: ColumnElement[bool]) -> AuditEvent | None:
    return session.scalar(select(AuditEvent).where(condition).order_by(AuditEvent.time.desc()).limit(1))
