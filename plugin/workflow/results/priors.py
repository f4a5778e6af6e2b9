"""Find a study's prior among our own records, and keep the links between studies true."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import PatientIdentity, conflict, moment_of
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.plugin import audit
from pulmonode.plugin.analysis.prior_choice import Exam, rank_priors
from pulmonode.plugin.analysis.tracking import tracked_nodules
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import Conflict, JobState, Revision, Study
from pulmonode.plugin.workflow.results import jobs
from pulmonode.schema.reasons import Status
from pulmonode.schema.tracking import NO_PRIOR, SWITCHED_OFF, TrackedNodule

UNLINKED = "an identity was corrected, and the earlier CT is not this patient's"
COMPARED_LATER = "the comparison and any suggestion were worked out after the review, and its reader has not seen them"
CAME_LATE = "an earlier CT has come since this result was made, and a review compares with it"

_LATE = timedelta(days=1)


@dataclass(frozen=True)
class PriorRef:
    """What it takes to open a prior, copied out of the database."""

    study_id: int
    study_uid: str
    patient: PatientIdentity
    images: list[Path]
    tracked: list[TrackedNodule]


def exam_of(study: Study) -> Exam:
    return Exam(study.patient, moment_of(study.study_date, study.study_time), shows_whole_lungs(study))


def analysis_of(study: Study) -> Revision | None:
    """The latest revision, if it is an analysis of this patient's images."""
    result = study.result
    return result if result and result.status == Status.ANALYZED else None


def shows_whole_lungs(study: Study) -> bool:
    analysis = analysis_of(study)
    return analysis is not None and analysis.findings.lungs_whole


def of_patient(session: Session, study: Study) -> list[Study]:
    """The same patient's other studies."""
    if not study.patient_id:
        return []
    same_id = select(Study).where(Study.patient_id == study.patient_id, Study.id != study.id)
    return [other for other in session.scalars(same_id) if not conflict(study.patient, other.patient)]


def best(session: Session, study: Study) -> Study | None:
    candidates = {other: exam_of(other) for other in of_patient(session, study) if analysis_of(other)}
    return next(iter(rank_priors(exam_of(study), candidates)), None)


def record_for(session: Session, study: Study, settings: Settings) -> PriorRef | str:
    """The prior, or why there is none to compare with."""
    if not settings.priors.enabled:
        return SWITCHED_OFF
    prior = best(session, study)
    analysis = analysis_of(prior) if prior else None
    if not prior or not analysis:
        return study.prior_note or ("the PACS did not provide an earlier CT in time" if study.prior_until else NO_PRIOR)
    purged = "the images of the earlier CT have been purged"
    return reference_to(analysis, settings) or (f"{purged}, and {study.prior_note}" if study.prior_note else purged)


def reference_to(analysis: Revision, settings: Settings) -> PriorRef | None:
    """None if its images are gone."""
    prior = analysis.study
    images = _images_of(analysis, Spool(settings.spool_dir))
    return PriorRef(prior.id, prior.uid, prior.patient, images, tracked_nodules(analysis.findings)) if images else None


def for_review(session: Session, revision: Revision) -> Study | None:
    """The study that a revision was compared with, or else one that it could be compared with today."""
    if revision.prior_id:
        return session.get(Study, revision.prior_id)
    comparison = revision.findings.comparison
    if revision.status != Status.ANALYZED or (comparison and comparison.why_not == SWITCHED_OFF):
        return None
    prior = best(session, revision.study)
    return prior if prior and prior.images_at else None


def is_outdated(session: Session, revision: Revision) -> bool:
    """Whether a prior has come since the revision was made, or its prior's nodules have changed."""
    if revision.prior_id:
        return has_prior_changed(session, revision)
    return for_review(session, revision) is not None


def has_prior_changed(session: Session, revision: Revision) -> bool:
    """Whether a reader has rejected, added or measured nodules of the prior since the comparison."""
    prior = session.get(Study, revision.prior_id) if revision.prior_id else None
    analysis = analysis_of(prior) if prior else None
    if not (prior and analysis and analysis.reviewer):
        return False
    earlier = [other for other in prior.revisions if other.id < revision.id]
    return bool(earlier) and tracked_nodules(earlier[-1].findings) != tracked_nodules(analysis.findings)


def count_reviews(session: Session, study: Study) -> int:
    """Of the patient's other studies. A comparison that is under way when this changes may rest on old verdicts."""
    return sum(bool(revision.reviewer) for other in of_patient(session, study) for revision in other.revisions)


def is_unlinked(session: Session, revision: Revision) -> bool:
    """Whether the revision was compared with a study that has since proved not to be this patient's prior."""
    prior = session.get(Study, revision.prior_id) if revision.prior_id else None
    if not prior:
        return False
    is_withdrawn = prior.conflict == Conflict.WITHDRAWN or (prior.latest is not None and prior.latest.is_withdrawal)
    return is_withdrawn or not exam_of(prior).may_be_prior_of(exam_of(revision.study))


def follow_up(session: Session, study: Study) -> None:
    """After a study's job or review: redo the comparisons with it that no longer hold, or that it came too late for."""
    compared = select(Revision).where(Revision.prior_id == study.id, Revision.latest)
    for revision in session.scalars(compared).all():
        if is_unlinked(session, revision):
            audit.record(session, audit.Action.UNLINK, revision.study, revision=revision.number)
            jobs.reopen(session, revision.study, now())
        elif revision.has_images and has_prior_changed(session, revision):
            jobs.reopen(session, revision.study, now())
    if study.images_at:
        for later in of_patient(session, study):
            if _came_too_late_for(session, study, later):
                jobs.reopen(session, later, now())


def _came_too_late_for(session: Session, prior: Study, later: Study) -> bool:
    is_recent = later.images_at is not None and later.images_at > now() - _LATE
    has_begun = later.job is not None and later.job.state in (JobState.RUNNING, JobState.DONE)
    is_compared = later.latest is not None and later.latest.prior_id == prior.id
    return is_recent and has_begun and not is_compared and best(session, later) is prior


def _images_of(analysis: Revision, spool: Spool) -> list[Path]:
    """Those that were analysed. After a purge the PACS may have given other series, and then any of them will do."""
    study = analysis.study
    if analysis.images:
        return [spool.folder(study.uid) / name for name in analysis.images]
    if not study.images_at:
        return []
    of_every_series = (path for series in study.series if series.is_ct for path in spool.files(study.uid, series.uid))
    return spool.files(study.uid, analysis.series.uid) or list(of_every_series)
