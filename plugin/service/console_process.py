"""Run the console in a process of its own, where a long report cannot slow the receiver."""

import errno
import logging
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pulmonode.plugin.auth import accounts
from pulmonode.plugin.config.errors import UserError, listening
from pulmonode.plugin.config.settings import HTTP_PORT, Console, Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.service.child_process import Child

log = logging.getLogger(__name__)


@contextmanager
def console_process(database: Database, settings: Settings, relay: socket.socket) -> Iterator[Callable[[], None]]:
    """Yields the step that starts it again if it has ended. The port stays open meanwhile, so requests only wait."""
    if not settings.console.enabled:
        yield lambda: None
        return
    check_certificate(settings.console)
    with _listen(settings) as listener:
        url = settings.console.url_for(listener.getsockname()[1])
        settings.url_file.write_text(url)
        child = Child("console", "pulmonode.plugin.console", settings, listener.fileno(), relay.fileno())

        def revive() -> None:
            if child.reap() is not None:
                child.start()

        child.start()
        log.info("the console is at %s", url)
        with database.write() as session:
            if settings.takes_passwords and (secret := accounts.offer_set_up(session)):
                log.info("create its first account at %s (the link works once)", accounts.link(url, secret))
        try:
            yield revive
        finally:
            child.stop()


def check_certificate(console: Console) -> None:
    if console.certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(console.certificate, console.key, password="")
        except OSError as error:
            raise UserError(
                f"console: certificate and key must be PEM files, and the key unencrypted and its own ({error})"
            ) from error


def open_port(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def _listen(settings: Settings) -> socket.socket:
    host = settings.console.host
    port = settings.http_port or HTTP_PORT
    with listening(port):
        try:
            return open_port(host, port)
        except OSError as error:
            # Several services may share a machine without anyone having chosen ports for their consoles.
            if settings.http_port or error.errno != errno.EADDRINUSE:
                raise
            return open_port(host, 0)
