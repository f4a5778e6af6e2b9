import os
import subprocess

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from pulmonode.plugin.db.tables import Base
from tests.interop.faults import fault_run
from tests.interop.servers import Postgres, RabbitMq
from tests.service import Service
from tests.support import PULMONODE, next_result, program, run

IDLE_LIMIT = "idle_in_transaction_session_timeout"


@pytest.mark.parametrize(
    "shared", [False, pytest.param(True, marks=pytest.mark.long)], ids=["one_machine", "postgres_and_redis"]
)
def test_faults_lose_nothing(shared, new_study, tmp_path):
    """FAULT_SERIES=100 gives the long run."""
    series = int(os.environ.get("FAULT_SERIES", 10))
    counts = fault_run(tmp_path, new_study, shared, series, rounds=1 + series // 25)
    print("fault run:", counts)
    assert counts["studies"] == series


def test_a_separate_worker_on_postgres_and_rabbitmq_restarts_itself_when_its_gpu_fails(new_study, pacs, tmp_path):
    with Postgres() as postgres, RabbitMq() as rabbit:
        settings = {
            "database_url": postgres.url + "?options=-c%20work_mem%3D7MB",
            "broker_url": rabbit.url,
            "local_worker": False,
        }
        with Service(tmp_path, "--send-to", pacs.destination, faulty=True, **settings) as service:
            service.worker_fault.write_text("gpu")
            with subprocess.Popen([*PULMONODE, "worker", *map(str, service.options)], env=service.env) as worker:
                try:
                    service.push(new_study())
                    assert set(next_result(pacs, "OT")) == {"SR", "SEG", "OT"}
                finally:
                    worker.terminate()
            assert worker.returncode == 0
            assert [event["why"] for event in service.events("wait")] == ["GPU failing"]
            assert "r1 analyzed" in service.cli("jobs", "list").stdout
            asked = ["-S", "-k", "QueryRetrieveLevel=STUDY", "-k", "ModalitiesInStudy", "-k", "StudyDate=19990101-"]
            assert (
                "OT\\SEG\\SR"
                in run(program("findscu", "dcmtk"), *asked, "-aec", "PULMONODE", "127.0.0.1", service.port).stderr
            )
            report = service.cli("doctor").stdout
            assert "postgresql" in report and "guest:guest" not in report
            with service.database.engine.connect() as connection:
                assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
                shown = [connection.exec_driver_sql(f"SHOW {name}").scalar() for name in ("work_mem", IDLE_LIMIT)]
                assert shown == ["7MB", "1min"]
        for change in ("UPDATE audit_event SET actor = 'X'", "DELETE FROM audit_event", "TRUNCATE audit_event"):
            with pytest.raises(psycopg.Error, match="append-only"), psycopg.connect(postgres.url) as connection:
                connection.execute(change)
    report = service.cli("doctor", ok=(1,)).stdout
    assert "FIX  database" in report and "FIX  broker" in report
