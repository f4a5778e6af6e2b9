"""Move a site's SQLite database to PostgreSQL, row for row."""

from contextlib import ExitStack
from typing import Any

from sqlalchemy import Table, delete, func, select, text
from sqlalchemy.exc import DataError
from sqlalchemy.orm import Session

from pulmonode.plugin import audit
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.lock import take_lock
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import FILE, MOVED_FILE, Database, open_existing
from pulmonode.plugin.db.tables import Account, AuditEvent, Base, Study

_BATCH = 1000


def move_to_postgres(settings: Settings, **who: Any) -> dict[str, int]:
    """Returns the number of rows in each table. The copy is one transaction, so a failure leaves the site as it was."""
    if not settings.database_url:
        raise UserError("put the new database into the settings as database_url, and name them with --config")
    if not (settings.data_dir / FILE).is_file():
        raise UserError(f"there is no SQLite database at {settings.data_dir / FILE}: it may have been moved already")
    with ExitStack() as held:
        held.callback(take_lock(settings.lock_file).release)
        source = open_existing(settings.model_copy(update={"database_url": None}), any_schema=True)
        target = Database(settings)
        held.callback(source.engine.dispose)
        held.callback(target.engine.dispose)
        target.migrate()
        source.migrate()
        with source.write() as old, target.write() as new:
            _clear(new)
            counts = {table.name: _copy(table, old, new) for table in Base.metadata.sorted_tables}
            _continue_numbers(old, new)
            if audit.verify(new) != audit.verify(old):
                raise UserError(
                    "the audit log does not verify in PostgreSQL as it does in SQLite, so nothing was moved"
                )
            audit.record(new, audit.Action.MOVE, rows=counts, **who)
        source.engine.dispose()
        for suffix in ("", "-wal", "-shm"):  # The last two are left only if another program has the database open.
            if (path := settings.data_dir / f"{FILE}{suffix}").exists():
                path.rename(settings.data_dir / f"{MOVED_FILE}{suffix}")
    return counts


def _clear(new: Session) -> None:
    """Of what a migration or a day's first write has put there."""
    if any(new.scalar(select(table.id).limit(1)) for table in (AuditEvent, Study, Account)):
        raise UserError(
            "the PostgreSQL database is in use already, and two audit logs cannot be joined: give an empty one"
        )
    for table in reversed(Base.metadata.sorted_tables):
        if table.name != AuditEvent.__tablename__:  # It is empty, and refuses the statement.
            new.execute(delete(table))


def _copy(table: Table, old: Session, new: Session) -> int:
    """In the order of their numbers, as a revision refers to an earlier one."""
    rows = old.execute(select(table).order_by(table.c.id).execution_options(yield_per=_BATCH))
    try:
        for batch in rows.mappings().partitions():
            new.execute(table.insert(), [dict(row) for row in batch])
    except DataError as error:
        cause = str(error.orig).splitlines()[0]
        raise UserError(f"PostgreSQL refuses a row of the table {table.name}, so nothing was moved: {cause}") from None
    return new.scalar(select(func.count()).select_from(table)) or 0


def _continue_numbers(old: Session, new: Session) -> None:
    """A number that an erased row had is not given again."""
    given = {row.name: row.seq for row in old.execute(text("SELECT name, seq FROM sqlite_sequence"))}
    for table in Base.metadata.sorted_tables:
        last = max(given.get(table.name, 0), new.scalar(select(func.max(table.c.id))) or 0)
        new.execute(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), last + 1, False)))
