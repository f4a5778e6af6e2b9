"""Ask the PACS for a new study's prior, and have it fetched. The study's job waits for that until `prior_until`."""

import re
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import PatientIdentity, conflict, moment_of, searchable
from pulmonode.dicom_node.net.archive import FoundStudy, same_but_for_charset
from pulmonode.dicom_node.net.association import PeerError
from pulmonode.plugin.analysis.prior_choice import Exam, rank_priors
from pulmonode.plugin.audit.chain import SERVICE
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import JobState, RetrievalOrigin, Study
from pulmonode.plugin.workflow.inbound import pacs_search, retrievals
from pulmonode.plugin.workflow.results import holds, priors
from pulmonode.plugin.workflow.worklist import find_known

_MAX_FETCHED = 3
_CHEST = re.compile(r"chest|thora|lung|pulmo|\bCAP\b|\bTAP\b|\bLDCT\b|body", re.IGNORECASE)


def may_show_lungs(description: str, settings: Settings) -> bool:
    """Only a description that names another part of the body, and not the chest, rules a study out."""
    pattern = settings.priors.skip_description
    return bool(_CHEST.search(description) or not (pattern and re.search(pattern, description, re.IGNORECASE)))


@dataclass(frozen=True)
class _Candidates:
    """The patient's earlier studies in the PACS, newest first, and what to say if none of them serves."""

    studies: list[FoundStudy]
    note: str | None = None


class Prefetcher:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._candidates: dict[tuple[int, PatientIdentity], _Candidates] = {}
        self._asked: set[tuple[int, str]] = set()

    def step(self) -> None:
        with self._database.read() as session:
            waiting = session.scalars(select(Study).where(Study.prior_until > now())).all()
        ids = {study.id for study in waiting}
        self._candidates = {key: found for key, found in self._candidates.items() if key[0] in ids}
        self._asked = {key for key in self._asked if key[0] in ids}
        for study in waiting:
            patient = study.patient
            if (study.id, patient) not in self._candidates:
                self._candidates[study.id, patient] = self._earlier_in_pacs(study)
            candidates = self._candidates[study.id, patient]
            with self._database.write() as session:
                current = session.get(Study, study.id)
                if current and current.patient == patient and not self._must_wait(session, current, candidates.studies):
                    current.prior_until = None
                    current.prior_note = candidates.note

    def _earlier_in_pacs(self, study: Study) -> _Candidates:
        try:
            search = pacs_search.find(
                self._database, self._settings, [{"PatientID": study.patient_id}], {"actor": SERVICE}
            )
        except PeerError:
            return _Candidates([], "the PACS could not be asked for an earlier CT")
        note = None if search.complete else "the PACS did not list all of the patient's studies"
        current = Exam(study.patient, moment_of(study.study_date, study.study_time))
        exams = {
            found: Exam(_as_answered(study.patient, found), moment_of(found.date, found.time))
            for found in search.studies
            if found.uid != study.uid and may_show_lungs(found.description, self._settings)
        }
        for exam in exams.values():
            difference = conflict(study.patient, exam.patient)
            if difference and exam.precedes(current):
                note = f"an earlier CT in the PACS {difference}"
        return _Candidates(rank_priors(current, exams), note)

    def _must_wait(self, session: Session, study: Study, candidates: list[FoundStudy]) -> bool:
        """Whether one of the candidates is worth waiting for. It is queued if it has not been."""
        for candidate in candidates[:_MAX_FETCHED]:
            known = find_known(session, candidate.uid, candidate.patient_id)
            retrieval = holds.retrieval_of(session, candidate.uid)
            fetching = retrieval and retrieval.state not in (JobState.DONE, JobState.FAILED)
            in_work = known and known.is_in_work
            if fetching or in_work:
                return True
            usable = known and known.images_at and priors.shows_whole_lungs(known)
            if known and usable and not conflict(study.patient, known.patient):
                return False
            missing = not known or (priors.analysis_of(known) and not known.images_at)
            if missing and (study.id, candidate.uid) not in self._asked:
                self._asked.add((study.id, candidate.uid))
                retrievals.enqueue(session, candidate, RetrievalOrigin.PRIOR, hold=True)
                return True
        return False


def _as_answered(patient: PatientIdentity, found: FoundStudy) -> PatientIdentity:
    """Only what the archive's answer can show. The images are checked again once they are here.

    An archive may not report the issuer, and may drop from its answer the letters that its character set lacks.
    """
    issuer_is_unsure = not found.issuer or same_but_for_charset(patient.issuer or "", found.issuer)
    name = patient.name if _lacks_only_letters(found.patient_name, patient.name) else found.patient_name
    issuer = None if issuer_is_unsure else found.issuer
    return PatientIdentity(found.patient_id, issuer, name, found.birth_date)


def _lacks_only_letters(answered: str, name: str) -> bool:
    """Whether the family and given name of the answer can be had by dropping letters from the patient's."""
    letters = iter(searchable(name))
    family_and_given = "^".join(answered.split("^")[:2])
    return all(letter in letters for letter in searchable(family_and_given) if letter.isalpha())
