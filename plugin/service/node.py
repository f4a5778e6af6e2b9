"""Start the parts of the service, run until told to stop, and stop them in order."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Event, Thread

from sqlalchemy import func, select

from dicom_node.receiver import Receiver
from plugin import __version__, audit
from plugin.audit import Action
from plugin.database import Database
from plugin.errors import UserError
from plugin.logs import describe
from plugin.service.catalogue import Catalogue
from plugin.service.commitments import ask_due, note_promise
from plugin.service.health import serve_health
from plugin.service.intake import Intake
from plugin.service.lock import take_lock
from plugin.service.outbox import deliver_due
from plugin.service.retention import purge_due
from plugin.service.retrievals import Fetcher
from plugin.service.routing import route_due
from plugin.service.supervisor import Supervisor
from plugin.settings import SECRETS, Settings
from plugin.tables import Delivery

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
        parts.callback(take_lock(settings).release)
        database = Database(settings)
        database.migrate()
        parts.enter_context(_audited(database, settings))
        _warn_of_undeliverable(database, settings)

        supervisor, intake = Supervisor(database, settings), Intake(database, settings)
        parts.callback(supervisor.stop_worker)
        if settings.local_worker:
            supervisor.start_worker()
        intake.recover()
        parts.callback(intake.recover)
        receiver = Receiver(settings.policy, intake, Catalogue(database, settings), partial(note_promise, database))
        parts.callback(receiver.stop)
        ports = _listen(receiver, settings)
        if settings.http_port:
            with _listening(settings.http_port):
                parts.callback(serve_health(settings.http_port, lambda: supervisor.healthy).shutdown)

        for step, pause_s in _steps(database, settings, supervisor, intake):
            thread = Thread(target=_repeat, args=(step, pause_s, stop), daemon=True)
            thread.start()
            parts.callback(thread.join, _STOP_S)
        log.info("%s is listening on %s. Research software, not a certified device.", settings.ae_title, ports)
        stop.wait()
    log.info("stopped")


def _listen(receiver: Receiver, settings: Settings) -> str:
    ports = settings.listeners()
    for port, context in ports.items():
        with _listening(port):
            receiver.listen(settings.host, port, context)
    return " and ".join(f"{settings.host}:{port}{' with TLS' if context else ''}" for port, context in ports.items())


def _steps(
    database: Database, settings: Settings, supervisor: Supervisor, intake: Intake
) -> Iterator[tuple[Callable[[], None], float]]:
    """What runs again and again, each in a thread of its own so that a dead peer holds up nothing else."""
    yield from ((step, _TICK_S) for step in (intake.close_idle, supervisor.sweep, supervisor.revive_worker))
    yield partial(route_due, database, settings), _TICK_S
    yield partial(purge_due, database, settings), _PURGE_S
    for name, destination in settings.outlets.items():
        yield partial(deliver_due, database, settings, name), _TICK_S
        if destination.commitment:
            yield partial(ask_due, database, settings, name), _SLOW_TICK_S
    if settings.pacs:
        fetcher = Fetcher(database, settings, settings.pacs, intake)
        yield from ((step, _SLOW_TICK_S) for step in (fetcher.poll, fetcher.fetch_next))


def _repeat(step: Callable[[], None], pause_s: float, stop: Event) -> None:
    while not stop.wait(pause_s):
        try:
            step()
        except Exception as error:
            log.error("%s", error if isinstance(error, UserError) else describe(error))
            stop.wait(_AFTER_ERROR_S)


@contextmanager
def _audited(database: Database, settings: Settings) -> Iterator[None]:
    with database.write() as session:
        audit.record(
            session, Action.START, version=__version__, settings=settings.model_dump(mode="json", exclude=SECRETS)
        )
    ok = False
    try:
        yield
        ok = True
    finally:
        with database.write() as session:
            audit.record(session, Action.STOP, ok=ok)


@contextmanager
def _listening(port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot listen on port {port}: {error.strerror}") from error


def _warn_of_undeliverable(database: Database, settings: Settings) -> None:
    if not settings.outlets:
        log.warning("there is no destination (--send-to), so results stay in %s", settings.data_dir / "results")
    pending = select(Delivery.destination, func.count()).where(Delivery.due_at.is_not(None))
    with database.read() as session:
        for name, count in session.execute(pending.group_by(Delivery.destination)):
            if name not in settings.outlets:
                log.warning("%d objects wait for %s, which is no longer a destination", count, name)
