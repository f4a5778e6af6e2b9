"""A job's life. Every change of `Job.state` is made here; docs/development.md has the diagram.

SQL is the queue. A broker message only wakes a worker, which then claims the most urgent job.
"""

from datetime import datetime, timedelta
from uuid import uuid4

from sqlalchemy import ColumnElement, Select, case, func, select
from sqlalchemy.orm import Session, aliased

from pulmonode.plugin.db.clock import later, now
from pulmonode.plugin.db.tables import Job, JobState, Retrieval, RetrievalOrigin, Revision, SeriesRow, Study
from pulmonode.schema.reasons import Status
from pulmonode.schema.trouble import Trouble

MAX_ATTEMPTS = 5  # A sound job is also hit by restarts and kills that it did not cause.
QUEUED = select(Job).where(Job.state == JobState.QUEUED)
ARRIVING = select(SeriesRow.study_id).where(SeriesRow.receiving, SeriesRow.is_ct)
UNFINISHED = Job.state.in_([JobState.WAITING, JobState.QUEUED, JobState.RUNNING])

_LIVE_DAYS = 7
_MIN_WAIT_S = 2
_MAX_WAIT_S = 30
_MAX_LONE_WAIT_S = 600
_PATIENCE = timedelta(days=1)


def reopen(session: Session, study: Study, quiet_at: datetime) -> None:
    """Note that a study has new images. A run that is under way finishes, and is then repeated."""
    if study.job is None:
        study.job = Job(state=JobState.WAITING, stale=False)
        session.add(study.job)
    job = study.job
    job.quiet_at = quiet_at
    job.attempts = 0
    if job.state == JobState.RUNNING:
        job.stale = True
    else:
        _enter(job, JobState.WAITING, now())


def due() -> Select[Job]:
    """Jobs that are ready to be queued, or whose worker has gone silent."""
    return select(Job).join(Study).where(_is_due())


def ready() -> Select[Job]:
    """Jobs that a worker may claim."""
    return select(Job).join(Study).where(UNFINISHED, (Job.state == JobState.QUEUED) | _is_due())


def _is_due() -> ColumnElement[bool]:
    receiving = (
        select(SeriesRow.id).where(SeriesRow.study_id == Job.study_id, SeriesRow.receiving, SeriesRow.is_ct).exists()
    )
    retrieval = aliased(Retrieval)
    fetching = (
        select(retrieval.id).where(retrieval.study_uid == Study.uid, retrieval.state == JobState.RUNNING).exists()
    )
    no_prior_to_wait_for = Study.prior_until.is_(None) | (Study.prior_until <= now())
    is_time = Job.state.in_([JobState.WAITING, JobState.RUNNING]) & (Job.due_at <= now())
    return is_time & ~receiving & ~fetching & no_prior_to_wait_for


def backlog(session: Session) -> int:
    """How many studies are arriving, ready for a worker, with one, or put off by trouble."""
    busy = Job.state.in_([JobState.QUEUED, JobState.RUNNING]) | (Job.due_at <= now()) | Job.trouble.is_not(None)
    studies = select(Job.study_id).where(UNFINISHED, busy).union(select(SeriesRow.study_id).where(SeriesRow.receiving))
    return session.scalar(select(func.count()).select_from(studies.subquery())) or 0


def mark_queued(session: Session) -> int:
    """Queue the jobs that are due, and say how many they are."""
    due_jobs = session.scalars(due()).all()
    for job in due_jobs:
        _enter(job, JobState.QUEUED, job.due_at)
    return len(due_jobs)


def requeue_all(session: Session) -> None:
    """Make due at once what a worker that is known to be dead was running."""
    for job in session.scalars(select(Job).where(Job.state == JobState.RUNNING)):
        _enter(job, JobState.WAITING, now())


def claim_next(session: Session, lease_s: float) -> Job | None:
    """Take the most urgent job, and of those the one that has waited longest. It may have fallen due just now."""
    with_origin = ready().outerjoin(Retrieval, Retrieval.study_uid == Study.uid)
    job = session.scalar(with_origin.order_by(_urgency(), Job.due_at, Job.id).limit(1))
    if job:
        _enter(job, JobState.RUNNING, later(lease_s))
        job.lease = uuid4().hex
        job.stale = False
        job.attempts += 1
    return job


def if_lease_owned(session: Session, claimed: Job) -> Job | None:
    """The job as it is now, unless the lease has passed to someone else."""
    job = session.get(Job, claimed.id)
    return job if job and job.lease == claimed.lease else None


def renew(job: Job, seconds: float) -> None:
    job.due_at = later(seconds)


def finish(job: Job, state: JobState, due_at: datetime | None = None) -> None:
    if job.stale:
        _enter(job, JobState.WAITING, now())
    else:
        _enter(job, state, due_at)
    job.attempts = 0
    job.trouble = None
    job.trouble_since = None


def put_off(session: Session, job: Job, trouble: Trouble) -> None:
    """Wait out trouble with the machine. The run does not count as an attempt.

    Only if the same trouble has stopped this job for a day, while other studies are analysed, is the study the cause.
    """
    since = job.trouble_since if job.trouble == trouble and job.trouble_since else now()
    lasted = now() - since
    recently = max(since, now() - timedelta(hours=1))
    analysed = select(Revision.id).where(Revision.created_at > recently, Revision.status == Status.ANALYZED)
    is_alone = trouble is not Trouble.DISK_FULL and bool(session.scalar(select(analysed.exists())))
    if not (is_alone and lasted >= _PATIENCE):
        refund_attempt(job)
    wait_s = min(max(lasted.total_seconds() / 10, _MIN_WAIT_S), _MAX_LONE_WAIT_S if is_alone else _MAX_WAIT_S)
    _enter(job, JobState.WAITING, later(wait_s))
    job.trouble = trouble
    job.trouble_since = since


def refund_attempt(job: Job) -> None:
    job.attempts = max(job.attempts - 1, 0)


def _enter(job: Job, state: JobState, due_at: datetime | None) -> None:
    job.state = state
    job.due_at = due_at
    job.lease = None


def _urgency() -> ColumnElement[int]:
    """0 for what somebody waits for, 1 for an old study that was pushed to us, and 2 for our own back-fill."""
    is_old = (Study.study_date != "") & (Study.study_date < f"{now() - timedelta(_LIVE_DAYS):%Y%m%d}")
    return case(
        (Retrieval.origin == RetrievalOrigin.BACKFILL, 2),
        (Retrieval.origin.is_(None) & is_old, 1),
        else_=0,
    )
