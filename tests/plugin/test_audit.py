import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from plugin import audit
from plugin.database import Database
from plugin.errors import UserError
from plugin.settings import Settings
from plugin.tables import Base
from tests.support import PULMONODE, run


def opened(path):
    return Database(Settings(data_dir=path.parent))


@pytest.fixture
def path(tmp_path):
    opened(tmp_path / "pulmonode.db").migrate()

    def write(actor):
        database = opened(tmp_path / "pulmonode.db")
        for number in range(5):
            with database.write() as session:
                audit.record(session, audit.Action.START, actor=actor, number=number)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, "ABCD"))
    return tmp_path / "pulmonode.db"


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_many_writers_make_one_chain(path):
    assert audit.verify(opened(path).read()) == audit.Verdict(20)


def test_an_event_goes_with_its_transaction(path):
    with pytest.raises(KeyError), opened(path).write() as session:
        audit.record(session, audit.Action.STOP)
        session.flush()
        raise KeyError
    assert audit.verify(opened(path).read()) == audit.Verdict(20)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE audit_event SET actor = 'X'",
        "DELETE FROM audit_event",
        "REPLACE INTO audit_event SELECT * FROM audit_event",
    ],
)
def test_the_database_refuses_changes(path, change):
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        execute(path, change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE audit_event SET actor = 'X' WHERE id = 7", "event 7 was changed"),
        ("DELETE FROM audit_event WHERE id = 7", "event 7 was removed"),
        (
            "CREATE TABLE t AS SELECT * FROM audit_event WHERE id = 3; UPDATE t SET id = 21;"
            "INSERT INTO audit_event SELECT * FROM t",
            "event 21 was",
        ),
    ],
)
def test_verify_names_the_first_event_that_was_tampered_with(path, change, message):
    execute(path, f"DROP TRIGGER audit_event_no_update; DROP TRIGGER audit_event_no_delete; {change}")
    assert message in run(*PULMONODE, "audit", "verify", "--data-dir", path.parent, ok=(1,)).stdout


def test_the_migrations_build_the_tables_that_the_code_expects(path):
    opened(path).migrate()
    with opened(path).engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_from_a_newer_release_is_left_alone(path):
    execute(path, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="newer release"):
        opened(path).migrate()
