"""A job's life. SQL holds the truth; a broker message only says that a job may be worth claiming."""

from datetime import datetime
from uuid import uuid4

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from pulmonode.plugin.db.clock import later, now
from pulmonode.plugin.db.tables import Job, JobState, Retrieval, SeriesRow, Study

MAX_ATTEMPTS = 5  # A sound job is also hit by restarts and kills that it did not cause.


def reopen(session: Session, study: Study, quiet_at: datetime) -> None:
    """Note that a study has new images. A run that is under way finishes, and is then repeated."""
    if study.job is None:
        study.job = Job(state=JobState.WAITING, stale=False)
        session.add(study.job)
    job = study.job
    job.quiet_at, job.attempts = quiet_at, 0
    if job.state == JobState.RUNNING:
        job.stale = True
    else:
        job.state, job.due_at = JobState.WAITING, now()


def due() -> Select[Job]:
    """Jobs that are ready, that were queued and never claimed, or whose worker has gone silent."""
    receiving = (
        select(SeriesRow.id).where(SeriesRow.study_id == Job.study_id, SeriesRow.receiving, SeriesRow.is_ct).exists()
    )
    fetching = (
        select(Retrieval.id).where(Retrieval.study_uid == Study.uid, Retrieval.state == JobState.RUNNING).exists()
    )
    no_prior_to_wait_for = Study.prior_until.is_(None) | (Study.prior_until <= now())
    return (
        select(Job)
        .join(Study)
        .where(Job.due_at <= now(), ~receiving, ~fetching, no_prior_to_wait_for)
        .order_by(Job.due_at)
    )


def backlog(session: Session) -> int:
    """How many studies are arriving, ready for a worker or with one."""
    busy = Job.state.in_([JobState.QUEUED, JobState.RUNNING]) | (Job.due_at <= now())
    studies = (
        select(Job.study_id)
        .where(Job.due_at.is_not(None), busy)
        .union(select(SeriesRow.study_id).where(SeriesRow.receiving))
    )
    return session.scalar(select(func.count()).select_from(studies.subquery())) or 0


def mark_queued(session: Session, lease_s: float) -> list[int]:
    """A job that is not claimed within a lease is queued again: its message may be lost."""
    jobs = session.scalars(due()).all()
    for job in jobs:
        job.state, job.due_at, job.lease = JobState.QUEUED, later(lease_s), None
    return [job.id for job in jobs]


def requeue_all(session: Session) -> None:
    """Make due at once what a worker that is known to be dead had queued or running."""
    for job in session.scalars(select(Job).where(Job.state.in_([JobState.QUEUED, JobState.RUNNING]))):
        job.state, job.due_at, job.lease = JobState.WAITING, now(), None


def claim(session: Session, job_id: int, lease_s: float) -> Job | None:
    job = session.get(Job, job_id)
    if job is None or job.state != JobState.QUEUED:
        return None
    job.state, job.lease, job.due_at = JobState.RUNNING, uuid4().hex, later(lease_s)
    job.stale, job.attempts = False, job.attempts + 1
    return job


def if_lease_owned(session: Session, claimed: Job) -> Job | None:
    """The job as it is now, unless the lease has passed to someone else."""
    job = session.get(Job, claimed.id)
    return job if job and job.lease == claimed.lease else None


def finish(job: Job, state: JobState, due_at: datetime | None = None) -> None:
    job.state, job.due_at = (JobState.WAITING, now()) if job.stale else (state, due_at)
    job.lease, job.attempts = None, 0
