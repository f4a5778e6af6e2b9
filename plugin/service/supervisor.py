"""Keep the worker process running, and hand it the jobs that are due."""

import logging
import shutil
import subprocess
import sys

from plugin import audit
from plugin.audit import Action
from plugin.database import Database
from plugin.errors import UserError
from plugin.service import jobs, worker
from plugin.service.broker import TASK, celery_app
from plugin.settings import Settings

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._process: subprocess.Popen[str] | None = None
        shutil.rmtree(settings.broker_dir, ignore_errors=True)  # A crash can leave half a message.
        self._celery = celery_app(settings)

    @property
    def healthy(self) -> bool:
        """False while a worker of our own is down."""
        return self._process is None or self._process.poll() is None

    def start_worker(self) -> None:
        """Returns once the models are loaded."""
        if not self._settings.broker_url:  # Then no other worker can hold a job.
            with self._database.write() as session:
                jobs.requeue_all(session)
        # -P keeps the current folder off the path: a `models` folder there would hide ours.
        command = [sys.executable, "-P", "-m", worker.__name__]
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, process_group=0)
        assert process.stdin and process.stdout
        print(self._settings.model_dump_json(), file=process.stdin, flush=True)
        answer = process.stdout.readline().strip()
        if answer != worker.READY:
            raise UserError(f"the worker did not start: {answer or 'see the log above'}")

    def revive_worker(self) -> None:
        if self._process and not self.healthy:
            code = self._process.returncode
            self.stop_worker()
            log.error("the worker ended with status %d, and is started again", code)
            with self._database.write() as session:
                audit.record(session, Action.WORKER, ok=False, exit_status=code)
            self.start_worker()

    def stop_worker(self) -> None:
        """A job that is under way is left to the next start: nothing of it counts until its one commit."""
        if self._process:
            with self._process:
                self._process.kill()

    def sweep(self) -> None:
        if not self._database.has(jobs.due()):
            return
        with self._database.write() as session:
            job_ids = jobs.mark_queued(session, self._settings.lease_s)
        for job_id in job_ids:
            self._celery.send_task(TASK, args=[job_id])
