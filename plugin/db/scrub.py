"""Rid the database's files of rows that were deleted."""

from contextlib import closing

from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Retrieval, Revision, Study


def scrub(database: Database) -> None:
    """Others wait meanwhile. These statements cannot run inside a transaction."""
    if database.engine.name == "sqlite":
        _scrub_sqlite(database)
    else:
        _scrub_postgres(database)


def _scrub_sqlite(database: Database) -> None:
    """Old rows stay in free pages until the file is rebuilt, and in the write-ahead log until that is emptied."""
    with database.engine.connect() as connection, closing(connection.connection.cursor()) as cursor:
        cursor.execute("VACUUM")
        cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        is_busy, *_ = cursor.fetchall()[0]
    if is_busy:
        raise UserError("the rows are erased, but a long read keeps their old pages in use: run the command again")


def _scrub_postgres(database: Database) -> None:
    """The planner's statistics hold common values, so they are taken anew."""
    with database.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        for table in (Study, Revision, Retrieval):
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {table.__tablename__}")
