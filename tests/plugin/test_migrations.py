"""What the first release stored, here the rows of its demo, opens whole on both databases."""

import json
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path

import pytest
import sqlalchemy as sa

from pulmonode import migrations
from pulmonode.plugin.config.choices import ReportName, Role, WorklistFilter
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database, open_existing
from tests.interop.servers import Postgres
from tests.site import Site

RELEASED = json.loads((Path(__file__).parent / "released/0001.json").read_text())
READERS = {sa.DateTime: datetime.fromisoformat, sa.JSON: json.loads, sa.Boolean: bool}


def restore(database):
    database.migrate("0001")
    with database.write() as session:
        (metadata := sa.MetaData()).reflect(session.connection())
        for table in metadata.sorted_tables:
            readers = {
                one.name: read for one in table.c for kind, read in READERS.items() if isinstance(one.type, kind)
            }
            for row in RELEASED.get(table.name, []):
                typed = {name: read(row[name]) for name, read in readers.items() if row[name] is not None}
                session.execute(table.insert().values(row | typed))


@pytest.mark.parametrize("server", [nullcontext, Postgres], ids=["sqlite", "postgres"])
def test_the_first_releases_database_opens_whole(tmp_path, server):
    with server() as postgres:
        options = {"database_url": postgres and postgres.url}
        restore(Database(settings := Settings(data_dir=tmp_path, **options)))
        with pytest.raises(UserError, match="earlier release"):
            open_existing(settings)
        site = Site(tmp_path, **options)
        assert site.database.schema == migrations.SCHEMA
        client = site.user("ada", *Role)

        def get(path):
            return client.get(path, headers=client.bearer).raise_for_status()

        assert client.post("/api/v1/audit/verify", headers=client.bearer).json()["fault"] is None
        assert [study["largest_mm"] for study in get("/api/v1/studies?q=chest+phantom").json()] == [17.1]
        nodules = get("/api/v1/studies/1").json()["findings"]["nodules"]
        before = json.loads(RELEASED["revision"][0]["summary"])["nodules"]
        assert [{key: nodule[key] for key in before[0]} for nodule in nodules] == before
        assert [nodule["number"] for nodule in nodules] == [1, 2, 3]
        assert get("/api/v1/reports/model").json()["figures"]["mean_diameter_mm"] == 12.1
        operations = get("/api/v1/reports/operations").json()
        assert operations["scanners"][0]["scanner"] == "SCANNER"
        assert 0 < operations["figures"]["median_to_delivery_s"] < 60
        trail = get("/api/v1/reports/trail?patient=PHANTOM").json()["events"]
        assert [event["id"] for event in trail[:6]] == [3, 4, 5, 6, 7, 8]
        assert [event["action"] for event in trail[6:]] == ["list", "list", "view"]  # This test's own.
        pages = ["/studies/1", "/destinations", "/metrics", "/audit?before=5", "/account"]
        for path in [
            *pages,
            *(f"/worklist?only={one}" for one in WorklistFilter),
            *(f"/reports/{one}" for one in ReportName),
        ]:
            get(path)
        site.database.engine.dispose()
