"""Open the database, SQLite or PostgreSQL, and bring its schema up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from threading import Lock
from typing import Any

from sqlalchemy import URL, Connection, Select, create_engine, event, inspect, make_url, select, text
from sqlalchemy.orm import Session

from pulmonode import migrations
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db import waiting
from pulmonode.plugin.db.clock import now

FILE = "pulmonode.db"
MOVED_FILE = "pulmonode.db.moved"
_BUSY_S = 60
_WRITE_LOCK = 0x50554C4D
_POSTGRES = {"connect_timeout": "10", "tcp_user_timeout": "30000", "keepalives_idle": "15"}
# A machine that dies inside a transaction must not keep the write lock.
_POSTGRES_OPTIONS = "-c idle_in_transaction_session_timeout=60s"


class Database:
    def __init__(self, settings: Settings) -> None:
        common: dict[str, Any] = {"hide_parameters": True, "max_overflow": -1}
        if settings.database_url:
            self.engine = create_engine(_postgres_url(settings.database_url), pool_pre_ping=True, **common)
            event.listen(self.engine, "begin", _begin_postgres)
        else:
            url = URL.create("sqlite", database=str(settings.data_dir / FILE))
            self.engine = create_engine(url, connect_args={"timeout": _BUSY_S}, **common)
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        self._data_dir = settings.data_dir
        self._open_day: date | None = None
        self._turn = Lock()  # SQLite's own wait is a sleeping poll, which is slow and unfair between threads.

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction that holds the one write lock from its start, so that what it reads stays true."""
        self.close_past_days()
        with self._locked() as session:
            yield session

    def close_past_days(self) -> None:
        """A day's first write or report sees to it that the days before are on record as they ended."""
        today = now().date()
        if self._open_day != today and self.schema == migrations.SCHEMA:
            with self._locked() as session:
                waiting.close_day(session)
            self._open_day = today

    @contextmanager
    def _locked(self) -> Iterator[Session]:
        engine = self.engine.execution_options(writes=True)
        with self._turn, Session(engine, expire_on_commit=False) as session, session.begin():
            session.connection()  # Or the lock would be waited for only after the caller has read the clock.
            yield session

    def read(self) -> Session:
        return Session(self.engine)

    def has(self, rows: Select[Any]) -> bool:
        """A cheap look for work, before taking the write lock."""
        with self.read() as session:
            return bool(session.scalar(select(rows.order_by(None).exists())))

    @property
    def schema(self) -> str | None:
        if not inspect(self.engine).has_table("alembic_version"):
            return None
        with self.read() as session:
            return str(session.scalar(text("SELECT version_num FROM alembic_version")))

    def migrate(self, to: str = "head") -> None:
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", migrations.__path__[0].replace("%", "%%"))
        settings.attributes["data_dir"] = self._data_dir
        with self._turn, self.engine.execution_options(writes=True, migrates=True).begin() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, to)
            except util.CommandError as error:
                raise UserError(f"the database was written by a newer release of Pulmonode: {error}") from error
        self.engine.dispose()  # The next connection checks foreign keys again.


def open_existing(settings: Settings, *, any_schema: bool = False) -> Database:
    """For commands that work on what a service has stored. They create nothing."""
    if not settings.database_url and not (settings.data_dir / FILE).is_file():
        raise UserError(f"there is no database at {settings.data_dir / FILE}: start `pulmonode serve` first")
    database = Database(settings)
    if not (schema := database.schema):
        raise UserError("the database is empty: start `pulmonode serve` first")
    if schema > migrations.SCHEMA:
        raise UserError("the database was written by a newer release of Pulmonode")
    if schema < migrations.SCHEMA and not any_schema:
        raise UserError("the database is from an earlier release: start `pulmonode serve`, which migrates it")
    return database


def _postgres_url(written: str) -> URL:
    """The URL's own parameters win over ours, and so do its own options, as they come later."""
    url = make_url(written)
    options = " ".join([_POSTGRES_OPTIONS, *url.normalized_query.get("options", ())])
    return url.set(drivername="postgresql+psycopg", query={**_POSTGRES, **url.query, "options": options})


def _configure_sqlite(connection: Any, record: Any) -> None:
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    if connection.get_execution_options().get("migrates"):
        # SQLite alters a table by copying it and dropping the old one, which other tables still refer to.
        connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")


def _begin_postgres(connection: Connection) -> None:
    if connection.get_execution_options().get("writes"):
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
