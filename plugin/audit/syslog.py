"""Forward the audit log to a repository, in order, by syslog over TLS (RFC 5424 and 5425)."""

import codecs
import logging
import socket
import ssl
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.net.association import CONNECT_S
from pulmonode.dicom_node.net.peers import parse_endpoint
from pulmonode.plugin.audit import search
from pulmonode.plugin.audit.chain import last_link
from pulmonode.plugin.audit.message import as_xml, time_of
from pulmonode.plugin.audit.search import Event
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import AuditEvent, Forwarded

_BATCH = 2000
_LINGER_S = 1
_NOTICE = 85  # Of facility 10.
_WARNING = 84

log = logging.getLogger(__name__)


def backlog(session: Session, settings: Settings) -> int:
    name = settings.audit.repository
    return last_link(session).event - _forwarded(session, name) if name else 0


def _forwarded(session: Session, repository: str) -> int:
    return session.scalar(select(Forwarded.event_id).where(Forwarded.repository == repository)) or 0


class Forwarder:
    """The log itself is the queue. A repository that is new gets it from the first event."""

    def __init__(self, database: Database, settings: Settings) -> None:
        assert settings.audit.repository
        self._database = database
        self._settings = settings
        self._name = settings.audit.repository
        self._trouble = ""

    def forward_due(self) -> None:
        while events := self._next_batch():
            try:
                send(self._settings, b"".join(map(self._frame, events)))
            except UserError as error:
                if str(error) != self._trouble:
                    log.warning("%s; events are kept until it answers", error)
                self._trouble = str(error)
                return
            self._trouble = ""
            with self._database.write() as session:
                row = session.scalar(select(Forwarded).where(Forwarded.repository == self._name))
                row = row or Forwarded(repository=self._name)
                row.event_id = events[-1].id
                session.add(row)

    def _next_batch(self) -> list[Event]:
        with self._database.read() as session:
            due = search.events().where(AuditEvent.id > _forwarded(session, self._name)).order_by(AuditEvent.id)
            return list(map(Event._make, session.execute(due.limit(_BATCH))))

    def _frame(self, event: Event) -> bytes:
        priority = _NOTICE if event.outcome == "success" else _WARNING
        head = f"<{priority}>1 {time_of(event)} {socket.gethostname()} pulmonode - IHE+RFC-3881 - "
        message = head.encode() + codecs.BOM_UTF8 + as_xml(event, self._settings.ae_title)
        return b"%d %s" % (len(message), message)


def send(settings: Settings, frames: bytes) -> None:
    """Syslog has no acknowledgement. The nearest is a repository that stays on the line, and hangs up after us."""
    address = parse_endpoint(settings.audit.repository or "")
    assert address and settings.tls
    try:
        with (
            socket.create_connection(address, CONNECT_S) as plain,
            settings.tls.context(server=False).wrap_socket(plain, server_hostname=address[0]) as connection,
        ):
            connection.sendall(frames)
            connection.settimeout(_LINGER_S)
            with suppress(TimeoutError):  # Under TLS 1.3, a refused certificate shows only now.
                connection.recv(1)
                raise ConnectionError(0, "it hung up; does it trust our certificate?")
            connection.settimeout(CONNECT_S)
            with suppress(ssl.SSLEOFError, ssl.SSLZeroReturnError):
                connection.unwrap()
    except OSError as error:
        cause = getattr(error, "reason", None) or error.strerror or "no answer"
        raise UserError(f"the audit repository {settings.audit.repository} cannot be reached ({cause})") from error
