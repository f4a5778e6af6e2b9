"""Ask the PACS for a new study's prior, and have it fetched. The study's job waits for that until `prior_until`."""

import re

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import PatientIdentity, conflict, moment_of
from pulmonode.dicom_node.net.association import PeerError
from pulmonode.dicom_node.net.qr_scu import FoundStudy
from pulmonode.plugin.audit.chain import SERVICE
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import JobState, RetrievalOrigin, Study, now
from pulmonode.plugin.workflow.inbound import pacs_search, retrievals
from pulmonode.plugin.workflow.results import holds, priors

_MAX_FETCHED = 3
_CHEST = re.compile(r"chest|thora|lung|pulmo|\bCAP\b|\bTAP\b|\bLDCT\b|body", re.IGNORECASE)


def may_show_lungs(description: str, settings: Settings) -> bool:
    """Only a description that names another part of the body, and not the chest, rules a study out."""
    pattern = settings.priors.skip_description
    return bool(_CHEST.search(description) or not (pattern and re.search(pattern, description, re.IGNORECASE)))


class Prefetcher:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._found: dict[tuple[int, PatientIdentity], list[FoundStudy]] = {}
        self._asked: set[tuple[int, str]] = set()

    def step(self) -> None:
        with self._database.read() as session:
            waiting = session.scalars(select(Study).where(Study.prior_until > now())).all()
        ids = {study.id for study in waiting}
        self._found = {key: found for key, found in self._found.items() if key[0] in ids}
        self._asked = {key for key in self._asked if key[0] in ids}
        for study in waiting:
            key, note = (study.id, priors.person(study)), None
            try:
                self._found[key] = self._found.get(key) or self._earlier_in_pacs(study)
            except PeerError:
                self._found[key], note = [], "the PACS could not be asked for an earlier CT"
            with self._database.write() as session:
                current = session.get_one(Study, study.id)
                if priors.person(current) == key[1] and not self._must_wait(session, current, self._found[key]):
                    current.prior_until, current.prior_note = None, note

    def _earlier_in_pacs(self, study: Study) -> list[FoundStudy]:
        """Newest first."""
        found, _ = pacs_search.find(
            self._database, self._settings, [{"PatientID": study.patient_id}], {"actor": SERVICE}
        )
        ours, earlier = moment_of(study.study_date, study.study_time), {}
        for one in found:
            # An archive that does not report the issuer leaves it to be checked in the images.
            theirs = PatientIdentity(one.patient_id, one.issuer or None, one.patient_name, one.birth_date)
            moment = moment_of(one.date, one.time)
            if (
                one.uid != study.uid
                and ours
                and moment
                and moment < ours
                and not conflict(priors.person(study), theirs)
                and may_show_lungs(one.description, self._settings)
            ):
                earlier[one] = moment
        return sorted(earlier, key=earlier.__getitem__, reverse=True)

    def _must_wait(self, session: Session, study: Study, found: list[FoundStudy]) -> bool:
        """Whether one of the found studies is worth waiting for. It is queued if it has not been."""
        for one in found[:_MAX_FETCHED]:
            ours = session.scalar(select(Study).where(Study.uid == one.uid))
            retrieval = holds.retrieval_of(session, one.uid)
            fetching = retrieval and retrieval.state not in (JobState.DONE, JobState.FAILED)
            in_work = ours and (any(series.receiving for series in ours.series) or (ours.job and ours.job.due_at))
            if fetching or in_work:
                return True
            usable = ours and ours.images_at and priors.shows_whole_lungs(ours)
            if ours and usable and not conflict(priors.person(study), priors.person(ours)):
                return False
            missing = not ours or (priors.is_analysed(ours) and not ours.images_at)
            if missing and (study.id, one.uid) not in self._asked:
                self._asked.add((study.id, one.uid))
                retrievals.enqueue(session, one, RetrievalOrigin.PRIOR, hold=True)
                return True
        return False
