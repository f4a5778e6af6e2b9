"""Start the parts of the service, run until told to stop, and stop them in order."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Event, Thread

from filelock import FileLock, Timeout
from sqlalchemy import func, select

from dicom_node.receiver import Receiver
from plugin import __version__, audit
from plugin.audit import Action
from plugin.database import Database
from plugin.errors import UserError
from plugin.logs import describe
from plugin.service.health import serve_health
from plugin.service.intake import Intake
from plugin.service.outbox import deliver_due
from plugin.service.supervisor import Supervisor
from plugin.settings import Settings
from plugin.tables import Delivery

_TICK_S = 0.1
_AFTER_ERROR_S = 5
_STOP_S = 3

log = logging.getLogger(__name__)


def run(settings: Settings, stop: Event) -> None:
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as parts:
        try:
            parts.enter_context(FileLock(settings.data_dir / "lock", timeout=0))
        except Timeout:
            raise UserError(f"another Pulmonode is using {settings.data_dir}") from None
        database = Database(settings.database)
        database.migrate()
        parts.enter_context(_audited(database, settings))
        _warn_of_undeliverable(database, settings)

        supervisor, intake = Supervisor(database, settings), Intake(database, settings)
        parts.callback(supervisor.stop_worker)
        supervisor.start_worker()
        intake.recover()
        parts.callback(intake.recover)
        address = settings.host, settings.port
        with _listening(settings.port):
            limits = settings.max_associations, settings.idle_s
            parts.callback(Receiver(intake, settings.ae_title, address, settings.allowed_callers, *limits).stop)
        if settings.http_port:
            with _listening(settings.http_port):
                parts.callback(serve_health(settings.http_port, lambda: supervisor.worker_alive).shutdown)

        deliveries = [partial(deliver_due, database, settings, name) for name in settings.destinations]
        for step in (intake.close_idle, supervisor.sweep, supervisor.revive_worker, *deliveries):
            thread = Thread(target=_repeat, args=(step, stop), daemon=True)
            thread.start()
            parts.callback(thread.join, _STOP_S)
        log.info("%s is listening on %s:%d. Research software, not a certified device.", settings.ae_title, *address)
        stop.wait()
    log.info("stopped")


def _repeat(step: Callable[[], None], stop: Event) -> None:
    while not stop.wait(_TICK_S):
        try:
            step()
        except Exception as error:
            log.error("%s", error if isinstance(error, UserError) else describe(error))
            stop.wait(_AFTER_ERROR_S)


@contextmanager
def _audited(database: Database, settings: Settings) -> Iterator[None]:
    with database.write() as session:
        audit.record(session, Action.START, version=__version__, settings=settings.model_dump(mode="json"))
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
    if not settings.send_to:
        log.warning("there is no destination (--send-to), so results stay in %s", settings.data_dir / "results")
    pending = select(Delivery.destination, func.count()).where(Delivery.due_at.is_not(None))
    with database.read() as session:
        for name, count in session.execute(pending.group_by(Delivery.destination)):
            if name not in settings.destinations:
                log.warning("%d objects wait for %s, which is no longer a destination", count, name)
