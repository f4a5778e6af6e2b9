"""`pulmonode move-database`, to a real PostgreSQL."""

from sqlalchemy import select, text

from pulmonode.plugin.config.lock import take_lock
from pulmonode.plugin.db.tables import Base
from tests.desk import Desk
from tests.interop.servers import Postgres
from tests.plugin.test_erasure import ANN, BOB, command, is_sound
from tests.site import Client, Site


def content(site):
    with site.database.read() as session:
        return {
            table.name: repr(session.execute(select(table).order_by(table.c.id)).all()).replace(" ", "")
            for table in Base.metadata.sorted_tables
            if table.name not in ("audit_event", "audit_head", "revision")
        }


def test_a_site_moves_whole_and_goes_on(tmp_path, quick_analyzer, new_study, pacs):
    options = {"send_to": pacs.destination, "objects": ["sr", "seg"]}
    (folder := tmp_path / "data").mkdir()
    desk = Desk(old := Site(folder, quick_analyzer, **options))
    study = old.receive(new_study(**ANN))
    desk.reject_all(study)
    erased = old.receive(new_study(**BOB)[:1])
    assert "Erased." in command(old, "erase", "--study", str(erased), "--yes")
    assert "database_url" in command(old, "move-database")
    detail = desk.get(f"studies/{study}")
    hashes, rows = old.query("SELECT id, hash FROM audit_event ORDER BY id"), content(old)
    old.app.state.site.database.engine.dispose()

    with Postgres() as postgres:
        new = Site(folder, quick_analyzer, database_url=postgres.url, **options)
        with take_lock(old.settings.lock_file):
            assert "another Pulmonode" in command(new, "move-database")
        for name, outcome in (("CT\0", "refuses a row of the table series"), ("CT1", "Moved")):
            with old.database.write() as session:
                session.execute(text("UPDATE series SET sender = :name"), {"name": name})
            old.database.engine.dispose()
            assert new.query("SELECT id FROM study") == []
            assert outcome in command(new, "move-database")
        assert "moved already" in command(new, "move-database")
        assert [path.name for path in folder.glob("pulmonode.db*")] == ["pulmonode.db.moved"]

        assert content(new) == rows and new.query("SELECT id, hash FROM audit_event ORDER BY id")[:-1] == hashes
        moved = Client(new.app).get(f"/api/v1/studies/{study}", headers=desk.client.bearer)
        assert moved.json() == detail
        assert new.receive(new_study(**BOB)) > erased and is_sound(new)
        assert "pulmonode.db.moved" in command(new, "erase", "--study", str(study))

        (folder / "pulmonode.db.moved").rename(folder / "pulmonode.db")
        assert "in use already" in command(new, "move-database")
