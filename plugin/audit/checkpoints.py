"""Vouch for the chain with checkpoints, and verify it against them. No checkpoint is signed over a known break."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.series.spool import write_durably
from pulmonode.plugin.audit import alarm, checkpoint_files
from pulmonode.plugin.audit.chain import START, Action, Link, continue_after, last_link, record
from pulmonode.plugin.audit.checkpoint_files import Checkpoint
from pulmonode.plugin.audit.events import facts_of
from pulmonode.plugin.audit.verification import Verdict, changed_among, verify
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import AuditEvent

_RECHECKED_AT_ONCE = 5000


def check(
    database: Database, settings: Settings, given: Iterable[Checkpoint] = (), public_key: str | None = None
) -> Verdict:
    """Verify the chain against the given checkpoints and the filed ones. A checkpoint's own key proves nothing."""
    keys = [key for key in (public_key, checkpoint_files.own_public_key(settings)) if key]
    given = list(given)
    paths = [*checkpoint_files.filed(settings), *filter(Path.exists, [_acknowledgement(settings)])]
    checkpoints = [*given, *map(checkpoint_files.read, paths)]
    forged = [checkpoint for checkpoint in checkpoints if not any(map(checkpoint.is_signed_by, keys))]
    links = [checkpoint.link for checkpoint in checkpoints if checkpoint not in forged]
    earlier = alarm.current(settings)
    with database.read() as session:
        start = _start(session, settings)
        verdict = verify(session, [*links, *(earlier.links if earlier else [])], after=start)
    verdict = replace(verdict, acknowledged=start.event or None)
    if verdict.fault:
        alarm.sound(settings, verdict.fault, [checkpoint.link for checkpoint in given if checkpoint not in forged])
        return verdict
    if forged:
        fault = f"the checkpoint of event {forged[0].event} was altered, or signed with another key than this site's"
        return replace(verdict, fault=fault)
    if earlier:
        alarm.clear(settings)
    return verdict


def check_shown(session: Session, settings: Settings, numbers: set[int]) -> list[int]:
    """Those that were changed, of the events that someone is looking at."""
    changed = changed_among(session, numbers)
    if changed and changed[-1] > _start(session, settings).event and not alarm.current(settings):
        alarm.sound(settings, f"event {changed[-1]} was changed or inserted")
    return changed


def describe(verdict: Verdict) -> str:
    if verdict.fault:
        return f"Broken: {verdict.fault}."
    if verdict.acknowledged:
        chain = f"The chain is unbroken since event {verdict.acknowledged}, which acknowledges a break before it."
    else:
        chain = f"The chain of {verdict.sound} events is unbroken."
    return f"{chain} {describe_reach(verdict.vouched, verdict.sound)}"


def describe_reach(vouched: int, last: int) -> str:
    if not vouched:
        return "No checkpoint vouches for it yet."
    reach = f"Checkpoints vouch for it up to event {vouched}."
    if last <= vouched:
        return reach
    rest = f"Event {last} is" if last == vouched + 1 else f"Events {vouched + 1} to {last} are"
    return f"{reach} {rest} not yet vouched for."


def make(database: Database, settings: Settings) -> Checkpoint:
    """Sign the end of the chain for a person, once all of it has been verified."""
    verdict = check(database, settings)
    if verdict.fault or not verdict.sound:
        raise UserError(f"no checkpoint was signed: {verdict.fault or 'the log is empty'}")
    with database.read() as session:
        return checkpoint_files.sign(settings, _link_at(session, verdict.sound))


def acknowledge(database: Database, settings: Settings, why: str, **who: Any) -> Verdict:
    """Put a break that cannot be mended on record, so that the events after it can be vouched for again."""
    fault = check(database, settings).fault
    raised = alarm.current(settings)
    if not fault or not raised:
        raise UserError(f"there is no break in the chain to acknowledge{f', but {fault}' if fault else ''}")
    links = [*raised.links, *(checkpoint_files.read(path).link for path in checkpoint_files.filed(settings))]
    with database.write() as session:
        previous = continue_after(session, max(links, default=START))
        record(session, Action.ACKNOWLEDGE, fault=fault, why=why, previous=previous.hash, **who)
        link = last_link(session)
    write_durably(_acknowledgement(settings), checkpoint_files.sign(settings, link).text.encode())
    alarm.clear(settings)
    return check(database, settings)


class Notary:
    """The service's part. At each step it signs the new events, and checks some of the old ones again."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._rechecked = START

    def step(self) -> None:
        if alarm.current(self._settings):
            return
        # Before the log is read, or a checkpoint that someone has just signed would seem to reach beyond its end.
        newest = checkpoint_files.newest(self._settings)
        with self._database.read() as session:
            fault = self._recheck(session) or self._sign_new(session, newest.link if newest else START)
        if fault:
            alarm.sound(self._settings, fault)
            with self._database.write() as session:
                record(session, Action.REPORT, ok=False, report="verification", why=fault)
            raise UserError(f"the audit log is broken: {fault}. No checkpoint is signed; run `pulmonode audit verify`")

    def _recheck(self, session: Session) -> str | None:
        after = max(self._rechecked, _start(session, self._settings))
        verdict = verify(session, after=after, limit=_RECHECKED_AT_ONCE)
        has_more = not verdict.fault and verdict.sound == after.event + _RECHECKED_AT_ONCE
        self._rechecked = _link_at(session, verdict.sound) if has_more else START
        return verdict.fault

    def _sign_new(self, session: Session, newest: Link) -> str | None:
        signed = max(newest, _start(session, self._settings))
        if _link_at(session, signed.event) != signed:
            return f"event {signed.event} was removed or rewritten after its checkpoint"
        verdict = verify(session, after=signed)
        if not verdict.fault and verdict.sound > signed.event:
            checkpoint_files.sign(self._settings, _link_at(session, verdict.sound))
        return verdict.fault


def _start(session: Session, settings: Settings) -> Link:
    """Where verifying begins: at the last acknowledgement, if the log and its signed file agree on that."""
    if not _acknowledgement(settings).exists():
        return START
    link = checkpoint_files.read(_acknowledgement(settings)).link
    event = session.get(AuditEvent, link.event)
    if not event or event.action != Action.ACKNOWLEDGE:
        return START
    previous = Link(link.event - 1, facts_of(event.detail).get("previous", ""))  # That event may be gone.
    return START if verify(session, [link], after=previous, limit=1).fault else link


def _acknowledgement(settings: Settings) -> Path:
    return settings.checkpoint_dir / "acknowledged.json"


def _link_at(session: Session, number: int) -> Link:
    return Link(number, session.scalar(select(AuditEvent.hash).where(AuditEvent.id == number)) or "")
