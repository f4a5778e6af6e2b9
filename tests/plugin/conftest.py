import pytest

from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import SeriesRow, Study
from pulmonode.plugin.demo.peers import free_port
from pulmonode.plugin.workflow.results import jobs


@pytest.fixture
def settings(tmp_path):
    return Settings(data_dir=tmp_path, pacs={"address": f"PACS@127.0.0.1:{free_port()}"})


@pytest.fixture
def database(settings):
    """One study, whose job is due."""
    (database := Database(settings)).migrate()
    with database.write() as session:
        blanks = dict.fromkeys(
            ["patient_id", "patient_name", "accession_number", "study_date", "study_time", "dicom_study_id"], ""
        )
        series = SeriesRow(uid="1.2", is_ct=True, sender="CT", sender_address="127.0.0.1", receiving=False)
        session.add(study := Study(uid="1.1", series=[series], **blanks))
        jobs.reopen(session, study, now())
    return database
