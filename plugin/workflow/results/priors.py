"""Find a study's prior among our own records, and keep the links between studies true."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import OrderIdentity, PatientIdentity, conflict
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.plugin import audit
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import JobState, Revision, Study, now
from pulmonode.plugin.workflow.results import jobs
from pulmonode.schema.reasons import Status
from pulmonode.schema.tracking import NO_PRIOR, SWITCHED_OFF, TrackedNodule, tracked_nodules

_LATE = timedelta(days=1)


@dataclass(frozen=True)
class PriorRef:
    """What it takes to open a prior, copied out of the database."""

    study_id: int
    images: list[Path]
    patient: OrderIdentity
    known: list[TrackedNodule]


def person(study: Study) -> PatientIdentity:
    return PatientIdentity(study.patient_id, study.issuer, study.patient_name, study.birth_date)


def is_analysed(study: Study) -> bool:
    return study.analysis is not None and study.analysis.status == Status.ANALYZED


def shows_whole_lungs(study: Study) -> bool:
    return is_analysed(study) and study.analysis is not None and study.analysis.findings.lungs_whole


def of_patient(session: Session, study: Study) -> list[Study]:
    """The same patient's other studies."""
    named = select(Study).where(Study.patient_id == study.patient_id, Study.id != study.id)
    return (
        [one for one in session.scalars(named) if not conflict(person(study), person(one))] if study.patient_id else []
    )


def best(session: Session, study: Study) -> Study | None:
    """The latest earlier study that shows the lungs whole, or else the latest that shows any."""
    earlier = [one for one in of_patient(session, study) if is_analysed(one) and one.precedes(study)]
    return max(earlier, key=lambda one: (shows_whole_lungs(one), one.study_date, one.study_time), default=None)


def record_for(session: Session, study: Study, settings: Settings) -> PriorRef | str:
    """The prior, or why there is none to compare with."""
    if not settings.priors.enabled:
        return SWITCHED_OFF
    if not (prior := best(session, study)) or not prior.analysis:
        return study.prior_note or ("the PACS did not provide an earlier CT in time" if study.prior_until else NO_PRIOR)
    spool = Spool(settings.spool_dir)
    images = spool.files(prior.uid, prior.analysis.series.uid)
    if not (
        images := images or [path for one in prior.series if one.is_ct for path in spool.files(prior.uid, one.uid)]
    ):
        return f"the images of the earlier CT have been purged{f', and {study.prior_note}' * bool(study.prior_note)}"
    known = tracked_nodules(
        prior.analysis.findings, [row.number for row in prior.analysis.nodules if row.accepted is False]
    )
    return PriorRef(prior.id, images, prior.patient, known)


def is_linked(session: Session, revision: Revision) -> bool:
    """Whether the revision has a prior, and that is still the same patient's."""
    prior = session.get(Study, revision.prior_id) if revision.prior_id else None
    return prior is not None and not conflict(person(revision.study), person(prior))


def follow_up(session: Session, study: Study) -> None:
    """After a study's job: redo those that took it for their prior and may not, and those it came too late for."""
    again = []
    for revision in session.scalars(select(Revision).where(Revision.prior_id == study.id, Revision.latest)).all():
        if not is_linked(session, revision):
            why = None if revision.study.images_at else "its images have been purged, so its result cannot be replaced"
            audit.record(session, audit.Action.UNLINK, revision.study, ok=not why, revision=revision.number, why=why)
            again += [revision.study] * (not why)
    for later in of_patient(session, study) if study.images_at else []:
        recent = (
            later.images_at
            and later.images_at > now() - _LATE
            and later.job
            and later.job.state in (JobState.RUNNING, JobState.DONE)
        )
        if recent and best(session, later) is study and not (later.analysis and later.analysis.prior_id == study.id):
            again.append(later)
    for other in again:
        jobs.reopen(session, other, now())
