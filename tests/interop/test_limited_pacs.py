"""Archives that cut their answers short, answer in Latin-1, or give no count of instances."""

from contextlib import closing
from datetime import date
from io import BytesIO

import pytest
from pydicom import Dataset, uid
from pynetdicom import AE, evt
from sqlalchemy import select

from pulmonode.dicom_node.net import qr_scu
from pulmonode.dicom_node.net.pynetdicom_patches import tune_socket
from pulmonode.dicom_node.net.scp import Receiver
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import JobState, Retrieval, RetrievalOrigin, Study
from pulmonode.plugin.demo.peers import free_port, push
from pulmonode.plugin.workflow.inbound import pacs_search, retrievals
from pulmonode.plugin.workflow.inbound.intake import Intake
from pulmonode.plugin.workflow.inbound.polling import Poller
from pulmonode.plugin.workflow.inbound.prefetch import Prefetcher
from pulmonode.plugin.workflow.outbound.peers import policy_of
from tests.interop.orthanc import Orthanc

TODAY = f"{date.today():%Y%m%d}"


class Node:
    """The receiving half of the service, in this process."""

    def __init__(self, folder, port, **pacs):
        self.settings = Settings(data_dir=folder, pacs={"poll_days": 0} | pacs)
        self.database = Database(self.settings)
        self.database.migrate()
        intake = Intake(self.database, self.settings)
        self.fetcher = retrievals.Fetcher(self.database, self.settings, self.settings.pacs, intake)
        self.poller = Poller(self.database, self.settings, self.settings.pacs)
        self.receiver = Receiver(policy_of(self.settings), intake, None, None)
        self.receiver.listen("127.0.0.1", port)

    def close(self):
        self.receiver.stop()

    def rows(self, table):
        with self.database.read() as session:
            return session.scalars(select(table)).all()

    def find(self, **keys):
        return pacs_search.find(self.database, self.settings, [keys], {"actor": "test"})


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    port = free_port()
    settings = {"DicomModalities": {"us": ["PULMONODE", "127.0.0.1", port]}, "LimitFindResults": 3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TCP_NODELAY", "1")
        with Orthanc(tmp_path_factory.mktemp("pacs") / "orthanc", LimitFindInstances=5, **settings) as orthanc:
            orthanc.our_port = port
            yield orthanc


@pytest.fixture(params=["move"])
def node(request, orthanc, tmp_path):
    with closing(Node(tmp_path, orthanc.our_port, address=orthanc.destination, method=request.param)) as node:
        yield node


@pytest.fixture
def archive(orthanc, new_study):
    image = new_study()[0]

    def archive(images=1, series=1, **fields):
        image.update({"StudyInstanceUID": uid.generate_uid(), "StudyDate": "20200101", "StudyTime": "120000"} | fields)
        for _ in range(series):
            image.SeriesInstanceUID = uid.generate_uid()
            for _ in range(images):
                image.SOPInstanceUID = uid.generate_uid()
                image.save_as(buffer := BytesIO(), enforce_file_format=True)
                orthanc.request("instances", buffer.getvalue())
        return image.StudyInstanceUID

    return archive


@pytest.mark.parametrize("node", ["move", "get"], indirect=True)
@pytest.mark.parametrize(("series", "images"), [(1, 12), (5, 2)])
def test_a_study_is_fetched_whole_past_the_cap(node, archive, series, images):
    (found,) = node.find(StudyInstanceUID=archive(images, series)).studies
    with node.database.write() as session:
        retrievals.request(session, found, RetrievalOrigin.REQUEST, hold=False)
    node.fetcher.fetch_next()
    assert [(row.state, row.error) for row in node.rows(Retrieval)] == [(JobState.DONE, None)]
    assert len(list(node.settings.spool_dir.rglob("*.dcm"))) == series * images


def test_a_busy_day_is_polled_whole(node, archive):
    times = ["000000", "0805", "080500.5", "080600", "115959.9", "120000", "120000.1", "235959.5"]
    studies = {archive(StudyDate=TODAY, StudyTime=time) for time in times}
    node.poller.poll()
    assert {row.study_uid for row in node.rows(Retrieval)} == studies


def test_a_patients_many_studies_are_all_found(node, archive):
    studies = {archive(PatientID="OFTEN", StudyDate=f"201{year}0101") for year in range(8)}
    search = node.find(PatientID="OFTEN")
    assert ({study.uid for study in search.studies}, search.complete) == (studies, True)


def test_studies_that_no_range_can_part_are_kept_and_said_to_be_incomplete(node, archive):
    for _ in range(4):
        archive(StudyDate="20150505")
    search = node.find(StudyDate="20150505")
    assert (len(search.studies), search.complete) == (3, False)


@pytest.mark.parametrize(
    ("patient_id", "archived", "scanned", "note"),
    [
        ("CZ1", "Dvořák^Jiří", "Dvořák^Jiří", None),
        ("CZ2", "Dvořák^Jiří", "DVORAK^JIRI", None),
        ("Ž3", "Иванов^Пётр", "Иванов^Пётр", None),
        ("CZ4", "Novák^Jan", "Dvořák^Jiří", "an earlier CT in the PACS has another name"),
    ],
)
def test_a_prior_is_found_though_the_archive_answers_in_latin_1(
    node, orthanc, archive, new_study, patient_id, archived, scanned, note
):
    patient = {"SpecificCharacterSet": "ISO_IR 192", "PatientID": patient_id}
    prior = archive(**patient, PatientName=archived)
    image = new_study(**patient, PatientName=scanned, StudyDate="20220101")[0]
    push([image], [(image.SOPClassUID, image.file_meta.TransferSyntaxUID)], orthanc.our_port)
    Prefetcher(node.database, node.settings).step()
    assert [row.study_uid for row in node.rows(Retrieval)] == ([] if note else [prior])
    assert node.rows(Study)[0].prior_note == note


@pytest.mark.parametrize("counts_series", [True, False])
def test_polling_sees_late_slices_on_an_archive_that_gives_no_count(tmp_path, counts_series):
    images = ["1.1.1", "1.1.2"]

    def answer(event):
        level = event.identifier.QueryRetrieveLevel
        for sop_uid in images if level == "IMAGE" else images[:1]:
            match = Dataset()
            match.StudyInstanceUID, match.SeriesInstanceUID, match.SOPInstanceUID = "1", "1.1", sop_uid
            if level == "SERIES" and counts_series:
                match.NumberOfSeriesRelatedInstances = len(images)
            yield 0xFF00, match

    def poll():
        node.poller.poll()
        with node.database.write() as session:
            retrieval = session.scalars(select(Retrieval)).one()
            state, retrieval.state = retrieval.state, JobState.DONE
            return state

    ae = AE("PACS")
    ae.add_supported_context(qr_scu.FIND)
    handlers = [(evt.EVT_C_FIND, answer), (evt.EVT_CONN_OPEN, tune_socket)]
    port = ae.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers).server_address[1]
    with closing(Node(tmp_path, free_port(), address=f"PACS@127.0.0.1:{port}")) as node:
        assert [poll(), poll()] == [JobState.WAITING, JobState.DONE]
        images.append("1.1.3")
        assert [poll(), poll()] == [JobState.WAITING, JobState.DONE]
    ae.shutdown()
