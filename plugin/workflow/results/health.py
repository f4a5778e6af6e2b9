"""What keeps the service from its work at this moment. /healthz, the metrics, the console and `doctor` all show it."""

import os
import shutil

from sqlalchemy import func, select
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.lock import is_held
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import later
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import AuditEvent, Job, JobState
from pulmonode.plugin.workflow.results import jobs
from pulmonode.schema.trouble import Trouble

_LEAST_FREE_BYTES = 16e6  # Whatever min_free_gb is, a result needs this much.
_UNCLAIMED_S = 120
_REMEDIES = {
    Trouble.DISK_FULL: "free some space, or lower keep_images_days",
    Trouble.DISK_FAILING: "check the data folder's disk, mount and permissions",
    Trouble.NO_DATABASE: "check the database server",
    Trouble.NO_WORKER: "check the workers, their logs and the broker",
    Trouble.OUT_OF_MEMORY: "free or add memory on the worker's machine",
    Trouble.OUT_OF_FILES: "raise the worker's limit of open files",
    Trouble.GPU_OUT_OF_MEMORY: 'stop other programs on the GPU, or set device = "cpu"',
    Trouble.GPU_FAILING: "the worker restarts by itself; if this lasts, check the GPU and its driver",
}


def check(database: Database, settings: Settings) -> list[Trouble]:
    try:
        with database.read() as session:
            return troubles(session, settings)
    except DatabaseError:
        return [Trouble.NO_DATABASE]


def troubles(session: Session, settings: Settings) -> list[Trouble]:
    """The disk is looked at directly, as a database on a full one can record nothing."""
    met_by_jobs = select(Job.trouble).where(jobs.UNFINISHED, Job.trouble.is_not(None)).distinct()
    found = set(session.scalars(met_by_jobs))
    if shutil.disk_usage(settings.data_dir).free < max(settings.min_free_gb * 1e9, _LEAST_FREE_BYTES):
        found.add(Trouble.DISK_FULL)
    if not os.access(settings.data_dir, os.W_OK):
        found.add(Trouble.DISK_FAILING)
    if _lacks_own_worker(settings) or _is_queue_stalled(session):
        found.add(Trouble.NO_WORKER)
    return [trouble for trouble in Trouble if trouble in found]


def advice(trouble: Trouble) -> str:
    return f"{trouble}, so studies wait: {_REMEDIES[trouble]}"


def failed_jobs(session: Session) -> int:
    return session.scalar(select(func.count()).where(Job.state == JobState.FAILED)) or 0


def _lacks_own_worker(settings: Settings) -> bool:
    return settings.local_worker and is_held(settings.listening_lock_file) and not is_held(settings.worker_lock_file)


def _is_queue_stalled(session: Session) -> bool:
    """This also covers the broker, and workers on other machines."""
    since = later(-_UNCLAIMED_S)
    long_queued = jobs.QUEUED.where(Job.due_at < since).exists()
    running = select(Job.id).where(Job.state == JobState.RUNNING).exists()
    claimed = select(AuditEvent.id).where(AuditEvent.action == Action.CLAIM, AuditEvent.time > since).exists()
    return bool(session.scalar(select(long_queued & ~running & ~claimed)))
