"""Open the database, and bring its schema up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.orm import Session

import migrations
from plugin.errors import UserError

_BUSY_S = 60


class Database:
    def __init__(self, path: Path) -> None:
        url = URL.create("sqlite", database=str(path))
        self.engine = create_engine(url, hide_parameters=True, max_overflow=-1, connect_args={"timeout": _BUSY_S})
        self._turn = Lock()  # SQLite's own wait is a sleeping poll, which is slow and unfair between threads.
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", _begin)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction that holds the write lock from its start, so that what it reads stays true."""
        engine = self.engine.execution_options(writes=True)
        with self._turn, Session(engine, expire_on_commit=False) as session, session.begin():
            yield session

    def read(self) -> Session:
        return Session(self.engine)

    def migrate(self) -> None:
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", migrations.__path__[0].replace("%", "%%"))
        with self.write() as session:
            settings.attributes["connection"] = session.connection()
            try:
                command.upgrade(settings, "head")
            except util.CommandError as error:
                raise UserError(f"the database was written by a newer release of Pulmonode: {error}") from error


def _configure(connection: Any, record: Any) -> None:
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
