"""The order of fetching, and what a commitment's answer does, on a database without a service."""

from sqlalchemy import select

from pulmonode.dicom_node.net.commitment import CommitmentResult
from pulmonode.dicom_node.net.qr_scu import FoundStudy
from pulmonode.plugin.db.tables import (
    Delivery,
    JobState,
    ResultObject,
    Retrieval,
    RetrievalOrigin,
    Revision,
    Study,
    now,
)
from pulmonode.plugin.workflow.inbound.intake import Intake
from pulmonode.plugin.workflow.inbound.retrievals import Fetcher, enqueue
from pulmonode.plugin.workflow.outbound.commitments import note_promise
from pulmonode.plugin.workflow.results import jobs
from pulmonode.schema.findings import Findings


def test_a_back_fill_waits_for_live_scans_and_a_request_does_not(database, settings):
    def tried():
        fetcher.fetch_next()
        with database.read() as session:
            return set(session.scalars(select(Retrieval.origin).where(Retrieval.error.is_not(None))))

    fetcher = Fetcher(database, settings, settings.pacs, Intake(database, settings))
    with database.write() as session:
        for number, origin in enumerate([RetrievalOrigin.BACKFILL, RetrievalOrigin.REQUEST]):
            enqueue(session, FoundStudy(f"2.{number}", *[""] * 7), origin, hold=False)
    assert tried() == tried() == {"request"}
    with database.write() as session:
        jobs.finish(session.get(Study, 1).job, JobState.DONE)
    assert tried() == {"request", "backfill"}
    with database.read() as session:  # The PACS was never reached, so no attempt is used up.
        assert {(row.state, row.attempts) for row in session.scalars(select(Retrieval))} == {("waiting", 0)}


def test_what_an_archive_does_not_commit_to_is_sent_again(database):
    texts = dict.fromkeys(["kind", "series_uid", "series_description", "sop_class_uid", "path"], "sr")
    asked = {"destination": "PACS", "ask_at": now(), "delivered_at": now(), "transaction_uid": "9", "attempts": 1}
    objects = [ResultObject(sop_uid=uid, series_number=1, deliveries=[Delivery(**asked)], **texts) for uid in "ab"]
    findings = Findings(model_version="", min_score=0)
    revision = Revision(study_id=1, series_id=1, number=1, created_at=now(), findings=findings, objects=objects)
    revision.status = revision.model_version = revision.fingerprint = ""
    revision.hold, revision.latest = "routed", True
    with database.write() as session:
        session.add(revision)
    note_promise(database, CommitmentResult("another transaction", kept={"a", "b"}, failed=set()))
    note_promise(database, CommitmentResult("9", kept={"a"}, failed={"b"}))
    with database.read() as session:
        rows = session.scalars(select(Delivery).order_by(Delivery.id))
        assert [(bool(row.committed_at), bool(row.due_at)) for row in rows] == [(True, False), (False, True)]
