import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from pulmonode.plugin import audit
from pulmonode.plugin.audit import alarm, checkpoint_files, checkpoints
from pulmonode.plugin.audit.changes import note_model, note_settings
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import AuditEvent, Base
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
    execute(path, f"{UNLOCK} {change}")
    assert message in run(*PULMONODE, "audit", "verify", "--data-dir", path.parent, ok=(1,)).stdout


UNLOCK = "DROP TRIGGER audit_event_no_update; DROP TRIGGER audit_event_no_delete;"
HIDE = "DELETE FROM audit_head;"


def settings_of(path):
    return Settings(data_dir=path.parent)


def check(path):
    return checkpoints.describe(checkpoints.check(opened(path), settings_of(path)))


def add_event(path):
    with opened(path).write() as session:
        audit.record(session, audit.Action.STOP)


def verify(path, *options, ok=(1,)):
    done = run(*PULMONODE, "audit", "verify", "--data-dir", path.parent, *options, ok=ok)
    return done.stdout + done.stderr


@pytest.fixture
def kept(path):
    """A checkpoint that was taken away. The filed ones are gone, as an intruder would see to."""
    signed = checkpoints.make(opened(path), Settings(data_dir=path.parent))
    (kept := path.with_name("kept.json")).write_text("\ufeff" + signed.text, newline="\r\n")
    shutil.rmtree(path.with_name("checkpoints"))
    return kept


def test_a_checkpoint_exposes_a_cut_tail(path, kept):
    execute(path, f"{UNLOCK} {HIDE} DELETE FROM audit_event WHERE id > 17")
    assert "No checkpoint vouches" in check(path)
    assert "events 18 to 20 were removed from the end" in verify(path, "--checkpoint", kept)
    assert "events 18 to 20 were removed from the end" in check(path)  # It is not forgotten without the file.


def test_a_checkpoint_exposes_a_rewritten_chain(path, kept):
    execute(path, f"{UNLOCK} {HIDE} DELETE FROM audit_event WHERE id > 6")
    with opened(path).write() as session:
        for _ in range(20):
            audit.record(session, audit.Action.START, actor="X")
    assert audit.verify(opened(path).read()) == audit.Verdict(26)
    assert "rewritten between events 1 and 20" in verify(path, "--checkpoint", kept)


def test_a_checkpoint_counts_only_under_a_trusted_key(path, kept):
    signed = checkpoint_files.read(kept)
    shutil.rmtree(path.with_name("keys"))
    assert "signed with another key" in verify(path, "--checkpoint", kept)
    assert "up to event 20" in verify(path, "--checkpoint", kept, "--public-key", signed.public_key, ok=(0,))
    kept.write_text(signed.model_copy(update={"event": 17}).text)
    assert "was altered" in verify(path, "--checkpoint", kept, "--public-key", signed.public_key)
    assert "is not a checkpoint" in verify(path, "--checkpoint", path, ok=(2,))


def test_filed_checkpoints_are_checked_and_a_cut_chain_is_not_signed(path):
    assert '"event": 20' in run(*PULMONODE, "audit", "checkpoint", "--data-dir", path.parent).stdout
    execute(path, f"{UNLOCK} {HIDE} DELETE FROM audit_event WHERE id = 20")
    assert "event 20 was removed" in check(path)
    with pytest.raises(UserError, match="no checkpoint was signed"):
        checkpoints.make(opened(path), Settings(data_dir=path.parent))


def test_a_cut_shows_without_a_checkpoint_and_its_numbers_are_not_used_again(path):
    execute(
        path,
        f"{UNLOCK} CREATE TABLE cut AS SELECT * FROM audit_event WHERE id > 17; DELETE FROM audit_event WHERE id > 17",
    )
    assert check(path) == "Broken: events 18 to 20 were removed from the end."
    add_event(path)
    assert check(path) == "Broken: events 18 to 20 were removed."
    execute(path, "DROP TRIGGER audit_event_no_replace; INSERT INTO audit_event SELECT * FROM cut")
    assert check(path).startswith("The chain of 21 events is unbroken.")
    assert not alarm.current(settings_of(path))


def test_the_service_vouches_within_a_minute_and_finds_a_change_behind_its_checkpoints(path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_RECHECKED_AT_ONCE", 4)
    notary = checkpoints.Notary(opened(path), settings_of(path))
    assert settings_of(path).audit.checkpoint_s < 60
    notary.step()
    add_event(path)
    add_event(path)
    assert check(path).endswith("up to event 20. Events 21 to 22 are not yet vouched for.")
    notary.step()
    assert check(path).endswith("up to event 22.")

    execute(path, f"{UNLOCK} UPDATE audit_event SET actor = 'X' WHERE id = 14")
    notary.step()
    with pytest.raises(UserError, match="event 14 was changed"):
        notary.step()
    notary.step()
    assert checkpoint_files.newest(settings_of(path)).event == 22


def test_an_acknowledged_break_stays_on_record_and_vouching_goes_on(path):
    with pytest.raises(UserError, match="no break"):
        checkpoints.acknowledge(opened(path), settings_of(path), "nothing")
    checkpoints.make(opened(path), settings_of(path))
    execute(path, f"{UNLOCK} {HIDE} DELETE FROM audit_event WHERE id > 10")  # As a restored backup looks.
    said = run(*PULMONODE, "audit", "acknowledge", "--why", "restored", "--data-dir", path.parent).stdout
    assert "unbroken since event 21, which acknowledges a break before it" in said
    add_event(path)
    checkpoints.Notary(opened(path), settings_of(path)).step()
    assert check(path).endswith("a break before it. Checkpoints vouch for it up to event 22.")
    execute(path, "UPDATE audit_event SET detail = '{}' WHERE id = 21")
    assert check(path).startswith("Broken")


def test_a_change_of_settings_or_model_is_an_event(path):
    with opened(path).write() as session:
        for port, model in ((104, "a"), (104, "a"), (105, "b")):
            note_settings(session, {"port": port})
            audit.record(session, audit.Action.START, settings={"port": port})
            note_model(session, model, "host")
            audit.record(session, audit.Action.WORKER, model_version=model)
        changes = session.scalars(select(AuditEvent).where(AuditEvent.action.in_(["settings", "model"]))).all()
    assert sorted(event.detail for event in changes) == [
        '{"changed": {"port": {"from": 104, "to": 105}}}',
        '{"was": "a"}',
    ]


def test_the_migrations_build_the_tables_that_the_code_expects(path):
    opened(path).migrate()
    with opened(path).engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_from_a_newer_release_is_left_alone(path):
    execute(path, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="newer release"):
        opened(path).migrate()
