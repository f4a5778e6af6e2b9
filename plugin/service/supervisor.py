"""Keep the worker process running, and hand it the jobs that are due."""

import shutil

from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.service import worker
from pulmonode.plugin.service.broker import TASK, celery_app
from pulmonode.plugin.service.child_process import Child
from pulmonode.plugin.workflow.results import jobs


class Supervisor:
    """Killing the worker is safe: nothing of a job counts until its one commit."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self.worker = Child("worker", worker.__name__, settings)
        shutil.rmtree(settings.broker_dir, ignore_errors=True)  # A crash can leave half a message.
        self._celery = celery_app(settings)

    def start_worker(self) -> None:
        """Returns once the models are loaded."""
        if not self._settings.broker_url:  # Then no other worker can hold a job.
            with self._database.write() as session:
                jobs.requeue_all(session)
        if (answer := self.worker.start().readline().strip()) != worker.READY:
            raise UserError(f"the worker did not start: {answer or 'see the log above'}")

    def revive_worker(self) -> None:
        if (code := self.worker.reap()) is not None:
            with self._database.write() as session:
                audit.record(session, Action.WORKER, ok=False, exit_status=code)
            self.start_worker()

    def sweep(self) -> None:
        if not self._database.has(jobs.due()):
            return
        with self._database.write() as session:
            job_ids = jobs.mark_queued(session, self._settings.lease_s)
        for job_id in job_ids:
            self._celery.send_task(TASK, args=[job_id])
