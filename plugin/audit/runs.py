"""Record that the service or a worker has started, and how it ended."""

import getpass
import socket

from pulmonode import __version__
from pulmonode.plugin.audit.chain import Action, record
from pulmonode.plugin.audit.changes import note_model, note_settings
from pulmonode.plugin.config.settings import SECRETS, Settings
from pulmonode.plugin.db.engine import Database


def note_start(database: Database, settings: Settings) -> None:
    public = settings.model_dump(mode="json", exclude=SECRETS)
    with database.write() as session:
        note_settings(session, public, actor=getpass.getuser(), address=socket.gethostname())
        record(session, Action.START, version=__version__, settings=public)


def note_stop(database: Database, ok: bool) -> None:
    with database.write() as session:
        record(session, Action.STOP, ok=ok)


def note_worker_start(database: Database, model_version: str, device: str) -> None:
    with database.write() as session:
        note_model(session, model_version, socket.gethostname())
        record(session, Action.WORKER, address=socket.gethostname(), model_version=model_version, device=device)


def note_worker_end(database: Database, exit_status: int) -> None:
    with database.write() as session:
        record(session, Action.WORKER, ok=False, exit_status=exit_status)
