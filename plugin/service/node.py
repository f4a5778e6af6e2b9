"""Start the parts of the service, run until told to stop, and stop them in order."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from threading import Event, Thread

from pulmonode.dicom_node.net.scp import Receiver
from pulmonode.plugin.audit import runs
from pulmonode.plugin.audit.checkpoints import Notary
from pulmonode.plugin.audit.syslog import Forwarder
from pulmonode.plugin.config.errors import UserError, listening
from pulmonode.plugin.config.lock import take_lock
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.service import malloc_tuning
from pulmonode.plugin.service.console_process import console_process
from pulmonode.plugin.service.supervisor import Supervisor
from pulmonode.plugin.workflow.clock_watch import ClockWatch
from pulmonode.plugin.workflow.inbound.intake import Intake
from pulmonode.plugin.workflow.inbound.polling import Poller
from pulmonode.plugin.workflow.inbound.prefetch import Prefetcher
from pulmonode.plugin.workflow.inbound.retrievals import Fetcher
from pulmonode.plugin.workflow.inbound.stow_relay import StowRelay
from pulmonode.plugin.workflow.outbound.catalogue import Catalogue
from pulmonode.plugin.workflow.outbound.commitments import ask_due, note_commitment
from pulmonode.plugin.workflow.outbound.destinations import warn_of_undeliverable
from pulmonode.plugin.workflow.outbound.outbox import Outbox
from pulmonode.plugin.workflow.outbound.peers import listeners_of, policy_of
from pulmonode.plugin.workflow.results.holds import route_due
from pulmonode.plugin.workflow.results.retention import expire_due, purge_due

_TICK_S = 0.1
_SLOW_TICK_S = 0.3
_REFUSED_S = 1
_PURGE_S = 10
_EXPIRE_S = 10
_AFTER_ERROR_S = 3
_STOP_S = 3

log = logging.getLogger(__name__)


def run(settings: Settings, stop: Event) -> None:
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    settings.spool_dir.mkdir(exist_ok=True)
    with ExitStack() as parts:
        parts.callback(take_lock(settings.lock_file).release)
        database = Database(settings)
        database.migrate()
        parts.enter_context(_audited(database, settings))
        warn_of_undeliverable(database, settings)

        relay = parts.enter_context(closing(StowRelay()))
        revive_console = parts.enter_context(console_process(database, settings, relay.console_end))
        supervisor = Supervisor(database, settings)
        parts.callback(supervisor.worker.stop)
        if settings.local_worker:
            supervisor.start_worker()
        intake = Intake(database, settings)
        intake.recover()
        parts.callback(intake.recover)
        catalogue = Catalogue(database, settings)
        receiver = Receiver(policy_of(settings), intake, catalogue, partial(note_commitment, database))
        parts.callback(receiver.stop)
        ports = _listen(receiver, settings)
        parts.callback(take_lock(settings.listening_lock_file, 30).release)

        take_stow = partial(relay.take_next, intake, policy_of(settings).staging)
        for step, pause_s in [(revive_console, 1), (take_stow, 0), *_steps(database, settings, supervisor, intake)]:
            thread = Thread(target=_repeat, args=(step, pause_s, stop), daemon=True)
            thread.start()
            parts.callback(thread.join, _STOP_S)
        log.info("%s is listening on %s. Research software, not a certified device.", settings.ae_title, ports)
        malloc_tuning.settle()
        # A signal may reach another thread. Its handler then runs only when this one wakes.
        while not stop.is_set():
            time.sleep(_TICK_S)
    log.info("stopped")


def _listen(receiver: Receiver, settings: Settings) -> str:
    ports = listeners_of(settings)
    for port, context in ports.items():
        with listening(port):
            receiver.listen(settings.host, port, context)
    return " and ".join(f"{settings.host}:{port}{' with TLS' if context else ''}" for port, context in ports.items())


def _steps(
    database: Database, settings: Settings, supervisor: Supervisor, intake: Intake
) -> Iterator[tuple[Callable[[], object], float]]:
    """What runs again and again, each in a thread of its own so that a dead peer holds up nothing else."""
    yield intake.close_idle, _TICK_S
    yield supervisor.dispatcher.sweep, _TICK_S
    yield supervisor.revive_worker, _TICK_S
    yield ClockWatch(database, settings).look, _SLOW_TICK_S
    yield partial(route_due, database, settings), _TICK_S
    yield partial(purge_due, database, settings), _PURGE_S
    yield partial(expire_due, database, settings), _EXPIRE_S
    yield Notary(database, settings).step, settings.audit.checkpoint_s
    if settings.audit.repository:
        yield Forwarder(database, settings).forward_due, 1
    for name, destination in settings.destinations_by_name.items():
        outbox = Outbox(database, settings, name)
        yield outbox.deliver_due, _TICK_S
        yield outbox.retry_refused, _REFUSED_S
        if destination.commitment:
            yield partial(ask_due, database, settings, name), _SLOW_TICK_S
    if settings.pacs:
        yield Fetcher(database, settings, settings.pacs, intake).fetch_next, _SLOW_TICK_S
        yield Poller(database, settings, settings.pacs).poll_if_due, _SLOW_TICK_S
        yield Prefetcher(database, settings).step, _SLOW_TICK_S


def _repeat(step: Callable[[], object], pause_s: float, stop: Event) -> None:
    while not stop.wait(pause_s):
        if not _attempt(step):
            stop.wait(_AFTER_ERROR_S)


def _attempt(step: Callable[[], object]) -> bool:
    try:
        step()
    except Exception as error:
        log.error("%s", error if isinstance(error, UserError) else describe(error))
        return False
    return True


@contextmanager
def _audited(database: Database, settings: Settings) -> Iterator[None]:
    runs.note_start(database, settings)
    ok = False
    try:
        yield
        ok = True
    finally:
        runs.note_stop(database, ok)
        _attempt(Notary(database, settings).step)
