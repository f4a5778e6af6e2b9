"""The order of fetching, on a database without a service."""

from sqlalchemy import select

from pulmonode.dicom_node.net.archive import FoundStudy
from pulmonode.plugin.db.tables import (
    JobState,
    Retrieval,
    RetrievalOrigin,
    Study,
)
from pulmonode.plugin.workflow.inbound.intake import Intake
from pulmonode.plugin.workflow.inbound.retrievals import Fetcher, enqueue
from pulmonode.plugin.workflow.results import jobs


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
