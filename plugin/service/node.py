"""Start the parts of the service, run until told to stop, and stop them in order."""

import getpass
import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Event, Thread

from sqlalchemy import func, select

from pulmonode import __version__
from pulmonode.dicom_node.net.scp import Receiver
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action, checkpoints
from pulmonode.plugin.audit.changes import note_settings
from pulmonode.plugin.audit.syslog import Forwarder
from pulmonode.plugin.config.errors import UserError, listening
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import SECRETS, Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Delivery
from pulmonode.plugin.service import malloc_tuning
from pulmonode.plugin.service.console_process import console_process
from pulmonode.plugin.service.lock import take_lock
from pulmonode.plugin.service.supervisor import Supervisor
from pulmonode.plugin.workflow.inbound.intake import Intake
from pulmonode.plugin.workflow.inbound.polling import Poller
from pulmonode.plugin.workflow.inbound.prefetch import Prefetcher
from pulmonode.plugin.workflow.inbound.retrievals import Fetcher
from pulmonode.plugin.workflow.outbound.catalogue import Catalogue
from pulmonode.plugin.workflow.outbound.commitments import ask_due, note_promise
from pulmonode.plugin.workflow.outbound.outbox import deliver_due
from pulmonode.plugin.workflow.results.holds import route_due
from pulmonode.plugin.workflow.results.retention import purge_due

_TICK_S = 0.1
_SLOW_TICK_S = 0.3
_PURGE_S = 10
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
        _warn_of_undeliverable(database, settings)

        revive_console = parts.enter_context(console_process(database, settings))
        supervisor, intake = Supervisor(database, settings), Intake(database, settings)
        parts.callback(supervisor.worker.stop)
        if settings.local_worker:
            supervisor.start_worker()
        intake.recover()
        parts.callback(intake.recover)
        receiver = Receiver(settings.policy, intake, Catalogue(database, settings), partial(note_promise, database))
        parts.callback(receiver.stop)
        ports = _listen(receiver, settings)

        for step, pause_s in [(revive_console, 1), *_steps(database, settings, supervisor, intake)]:
            thread = Thread(target=_repeat, args=(step, pause_s, stop), daemon=True)
            thread.start()
            parts.callback(thread.join, _STOP_S)
        log.info("%s is listening on %s. Research software, not a certified device.", settings.ae_title, ports)
        malloc_tuning.settle()
        stop.wait()
    log.info("stopped")


def _listen(receiver: Receiver, settings: Settings) -> str:
    ports = settings.listeners()
    for port, context in ports.items():
        with listening(port):
            receiver.listen(settings.host, port, context)
    return " and ".join(f"{settings.host}:{port}{' with TLS' if context else ''}" for port, context in ports.items())


def _steps(
    database: Database, settings: Settings, supervisor: Supervisor, intake: Intake
) -> Iterator[tuple[Callable[[], object], float]]:
    """What runs again and again, each in a thread of its own so that a dead peer holds up nothing else."""
    yield from ((step, _TICK_S) for step in (intake.close_idle, supervisor.sweep, supervisor.revive_worker))
    yield partial(route_due, database, settings), _TICK_S
    yield partial(purge_due, database, settings), _PURGE_S
    yield partial(checkpoints.make, database, settings), settings.audit.checkpoint_s
    if settings.audit.repository:
        yield Forwarder(database, settings).forward_due, 1
    for name, destination in settings.destinations_by_name.items():
        yield partial(deliver_due, database, settings, name), _TICK_S
        if destination.commitment:
            yield partial(ask_due, database, settings, name), _SLOW_TICK_S
    if settings.pacs:
        fetcher = Fetcher(database, settings, settings.pacs, intake)
        yield fetcher.fetch_next, _SLOW_TICK_S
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
    public = settings.model_dump(mode="json", exclude=SECRETS)
    with database.write() as session:
        note_settings(session, public, actor=getpass.getuser(), address=socket.gethostname())
        audit.record(session, Action.START, version=__version__, settings=public)
    ok = False
    try:
        yield
        ok = True
    finally:
        with database.write() as session:
            audit.record(session, Action.STOP, ok=ok)
        _attempt(partial(checkpoints.make, database, settings))


def _warn_of_undeliverable(database: Database, settings: Settings) -> None:
    if not settings.destinations_by_name:
        log.warning("there is no destination (--send-to), so results stay in %s", settings.data_dir / "results")
    pending = select(Delivery.destination, func.count()).where(Delivery.due_at.is_not(None))
    with database.read() as session:
        for name, count in session.execute(pending.group_by(Delivery.destination)):
            if name not in settings.destinations_by_name:
                log.warning("%d objects wait for %s, which is no longer a destination", count, name)
