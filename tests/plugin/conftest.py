import pytest

from plugin.database import Database
from plugin.demo.peers import free_port
from plugin.service import jobs
from plugin.settings import Settings
from plugin.tables import Series, Study, now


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
        series = Series(uid="1.2", is_ct=True, sender="CT", sender_address="127.0.0.1", receiving=False)
        session.add(study := Study(uid="1.1", series=[series], **blanks))
        jobs.reopen(session, study, now())
    return database
