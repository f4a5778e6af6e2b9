"""Deliver result objects to one destination.

New objects and refused ones go in two lanes, each with a thread and connections of its own, so that nothing that the
destination refuses, however slowly, can delay a report.
"""

import logging
from collections.abc import Sequence
from contextlib import closing

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, contains_eager

from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action, tallies
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import AuditEvent, Delivery, DeliveryState, Milestone, ResultObject, Revision
from pulmonode.plugin.workflow.outbound import deliveries
from pulmonode.plugin.workflow.outbound.deliveries import NOTE, REPORT
from pulmonode.plugin.workflow.outbound.peers import transport_to
from pulmonode.plugin.workflow.outbound.transport import Answer, Outcome, OutgoingObject, Transport

_BATCH = 50
_REFUSED_BATCH = 5

log = logging.getLogger(__name__)


class Outbox:
    def __init__(self, database: Database, settings: Settings, name: str, transport: Transport | None = None) -> None:
        self._database = database
        self._data_dir = settings.data_dir
        self._name = name
        self._destination = settings.destinations_by_name[name]
        self._transport = transport or transport_to(database, settings, self._destination)
        self._refused_kinds: set[str] = set()

    def deliver_due(self) -> None:
        """When one of a study's objects is due, all that it has pending go, so that revisions arrive in order."""
        batch = self._pending_batch()
        while batch:
            batch = self._set_aside_refused_kinds(batch)
            answers = self._send(batch, stop_at_refusal=True)
            batch = batch[len(answers) :]

    def retry_refused(self) -> None:
        """Only a few at each call, unless they are taken: most will be refused again, and that costs both sides."""
        due = self._in_state(DeliveryState.REFUSED).where(Delivery.due_at <= now())
        order = ResultObject.kind.not_in(deliveries.ESSENTIAL_KINDS), Delivery.refusals, Delivery.id
        while self._database.has(due):
            with self._database.write() as session:
                batch = session.scalars(due.order_by(*order).limit(_REFUSED_BATCH)).all()
                for delivery in batch:
                    deliveries.cancel_if_overtaken(delivery)
            answers = self._send([delivery for delivery in batch if delivery.is_open], stop_at_refusal=False)
            if any(answer is not Answer.STORED for answer in answers):
                return

    def _in_state(self, state: DeliveryState) -> Select[Delivery]:
        in_state = select(Delivery).where(Delivery.state == state, Delivery.destination == self._name)
        return in_state.join(Delivery.object).options(contains_eager(Delivery.object))

    def _pending_batch(self) -> list[Delivery]:
        """The newest result goes first, ahead of what an outage or a released back-fill has piled up."""
        pending = self._in_state(DeliveryState.PENDING).join(ResultObject.revision)
        due = pending.where(Delivery.due_at <= now()).order_by(Delivery.attempts > 0, Revision.id.desc()).limit(_BATCH)
        with self._database.read() as session:
            study_ids = session.scalars(due.with_only_columns(Revision.study_id)).all()
            if not study_ids:
                return []
            in_order = pending.where(Revision.study_id.in_(study_ids)).order_by(Revision.id, ResultObject.id)
            rows = session.execute(in_order.add_columns(Revision.study_id)).all()
        return [row.Delivery for row in sorted(rows, key=lambda row: study_ids.index(row.study_id))]

    def _set_aside_refused_kinds(self, batch: list[Delivery]) -> list[Delivery]:
        """Returns the others."""
        aside = [delivery for delivery in batch if delivery.object.kind in self._refused_kinds]
        if aside:
            with self._database.write() as session:
                for sent in aside:
                    delivery = session.get_one(Delivery, sent.id)
                    if delivery.state == DeliveryState.PENDING:
                        deliveries.set_aside(delivery)
        return [delivery for delivery in batch if delivery not in aside]

    def _send(self, batch: Sequence[Delivery], stop_at_refusal: bool) -> list[Answer]:
        """It can stop early, when an optional object is refused."""
        objects = [
            OutgoingObject(self._data_dir / sent.object.path, sent.object.sop_class_uid, sent.id) for sent in batch
        ]
        unrecorded: list[tuple[Delivery, Outcome]] = []
        answers = []
        with closing(self._transport.send(objects)) as outcomes:
            for sent, outcome in zip(batch, outcomes, strict=True):
                answers.append(outcome.answer)
                unrecorded.append((sent, outcome))
                if outcome.answer is Answer.STORED:
                    self._refused_kinds.discard(sent.object.kind)
                    self._record(unrecorded)
                    unrecorded = []
                elif outcome.answer is Answer.REFUSED and deliveries.is_optional(sent):
                    self._refused_kinds.add(sent.object.kind)
                    if stop_at_refusal:
                        break
        if unrecorded:
            self._record(unrecorded)
        return answers

    def _record(self, outcomes: Sequence[tuple[Delivery, Outcome]]) -> None:
        with self._database.write() as session:
            for sent, outcome in outcomes:
                delivery = session.get_one(Delivery, sent.id)
                delivery.attempts += 1
                if outcome.answer is Answer.STORED:
                    deliveries.mark_stored(delivery, self._destination.commitment and delivery.object.kind != NOTE)
                    if delivery.object.kind == REPORT:
                        _note_turnaround(session, delivery.object.revision)
                elif delivery.state != sent.state:  # It was cancelled, or started afresh, on its way.
                    continue
                elif outcome.answer is Answer.REFUSED or _is_only_busy_for(delivery, outcome):
                    deliveries.refuse(delivery)
                else:
                    deliveries.wait_out(delivery)
                note_outcome(session, Action.DELIVER, delivery, outcome.why, self._destination.protocol)


def _is_only_busy_for(delivery: Delivery, outcome: Outcome) -> bool:
    """Some archives say "out of resources" of whatever they do not want. One that took the report is not full."""
    if outcome.answer is not Answer.BUSY or not deliveries.is_optional(delivery):
        return False
    reports = (item for item in delivery.object.revision.objects if item.kind == REPORT)
    return any(
        other.destination == delivery.destination and other.delivered_at
        for report in reports
        for other in report.deliveries
    )


def _note_turnaround(session: Session, revision: Revision) -> None:
    """A result that was held has none: it waited for a person."""
    actions = select(AuditEvent.action).where(AuditEvent.study_uid == revision.study.uid)
    if (
        revision.result_s is not None
        and revision.delivery_s is None
        and Action.HOLD not in session.scalars(actions).all()
    ):
        revision.delivery_s = revision.result_s + max((now() - revision.created_at).total_seconds(), 0)
        tallies.count_turnaround(session, Milestone.DELIVERY, revision.delivery_s)


def note_outcome(
    session: Session, action: Action, delivery: Delivery, error: str | None, protocol: str = "DIMSE"
) -> None:
    """A failure is audited when it first happens and when its cause changes, not at every retry."""
    if error and error == delivery.error:
        return
    delivery.error = error
    item = delivery.object
    revision = item.revision
    audit.record(
        session,
        action,
        revision.study,
        ok=error is None,
        address=delivery.destination,
        series_uid=item.series_uid,
        model_version=revision.model_version,
        protocol=protocol,
        kind=item.kind,
        sop_uid=item.sop_uid,
        revision=revision.number,
        attempt=delivery.attempts,
        why=error,
    )
    what = f"study {revision.study_id}: {action} {item.kind.upper()} to {delivery.destination}"
    if error:
        log.warning("%s: %s; now %s", what, error, delivery.state)
    else:
        log.info("%s: done", what)
