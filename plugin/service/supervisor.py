"""Keep the service's own worker process running."""

import shutil
from functools import partial

from pulmonode.plugin.audit import runs
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.service import worker
from pulmonode.plugin.service.broker import celery_app, wake_worker
from pulmonode.plugin.service.child_process import Child
from pulmonode.plugin.workflow.results import jobs
from pulmonode.plugin.workflow.results.dispatch import Dispatcher


class Supervisor:
    """Killing the worker is safe: nothing of a job counts until its one commit."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._is_only_worker = not settings.broker_url
        self.worker = Child("worker", worker.__name__, settings)
        shutil.rmtree(settings.broker_dir, ignore_errors=True)
        wake = partial(wake_worker, celery_app(settings))
        self.dispatcher = Dispatcher(database, settings.lease_s, wake, reads_ahead=self._is_only_worker)

    def start_worker(self) -> None:
        """Returns once the models are loaded."""
        if self._is_only_worker:
            with self._database.write() as session:
                jobs.requeue_all(session)
        if (answer := self.worker.start().readline().strip()) != worker.READY:
            raise UserError(f"the worker did not start: {answer or 'see the log above'}")
        self.dispatcher.remind_soon()

    def revive_worker(self) -> None:
        if (exit_status := self.worker.reap()) is not None:
            runs.note_worker_end(self._database, exit_status)
            self.start_worker()
