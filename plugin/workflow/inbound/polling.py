"""Ask the PACS for its recent CT studies, and queue those that are new or have grown."""

import logging
import re
import time
from dataclasses import replace
from datetime import date, timedelta

from sqlalchemy import select

from pulmonode.dicom_node.net.archive import FoundStudy, count_ct_instances, find_studies
from pulmonode.dicom_node.net.association import PeerError
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Pacs, Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Retrieval, RetrievalOrigin
from pulmonode.plugin.workflow.inbound.pacs_search import CUT_SHORT, by_day
from pulmonode.plugin.workflow.inbound.retrievals import enqueue
from pulmonode.plugin.workflow.outbound.peers import archive_of

_NO_COUNT = ("", "0")

log = logging.getLogger(__name__)


class Poller:
    def __init__(self, database: Database, settings: Settings, pacs: Pacs) -> None:
        self._database = database
        self._pacs = pacs
        self._archive = archive_of(settings, pacs)
        self._last_problem: str | None = None
        self._due_at = 0.0

    def poll_if_due(self) -> None:
        if self._pacs.poll_s and time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + self._pacs.poll_s
            self.poll()

    def poll(self) -> None:
        """What goes wrong with one day costs only that day."""
        problem = None
        for day in by_day(date.today() - timedelta(self._pacs.poll_days), date.today()):
            try:
                (found,) = find_studies(self._archive, [day])
                self._enqueue_changed(self._counted([study for study in found.studies if self._is_wanted(study)]))
                if not found.complete:
                    problem = CUT_SHORT
            except PeerError as error:
                problem = str(error)
        if problem and problem != self._last_problem:
            log.warning("polling the PACS: %s", problem)
            with self._database.write() as session:
                audit.record(session, Action.QUERY, ok=False, address=str(self._pacs.address), why=problem)
        self._last_problem = problem

    def _is_wanted(self, study: FoundStudy) -> bool:
        return bool(re.search(self._pacs.poll_description, study.description, re.IGNORECASE))

    def _counted(self, studies: list[FoundStudy]) -> list[FoundStudy]:
        """Only a change in its count of instances shows that a study has late slices."""
        uncounted = [study.uid for study in studies if study.instances in _NO_COUNT]
        if not uncounted:
            return studies
        counts = count_ct_instances(self._archive, uncounted)
        return [replace(study, instances=str(counts.get(study.uid, study.instances))) for study in studies]

    def _enqueue_changed(self, studies: list[FoundStudy]) -> None:
        known = select(Retrieval.study_uid, Retrieval.listed).where(
            Retrieval.study_uid.in_({study.uid for study in studies}), Retrieval.origin != RetrievalOrigin.PRIOR
        )
        with self._database.write() as session:
            listed = {row.study_uid: row.listed for row in session.execute(known)}
            for study in studies:
                if listed.get(study.uid) != study.instances:
                    enqueue(session, study, RetrievalOrigin.POLL, hold=False)
