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
    def worker_alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start_worker(self) -> None:
        """Returns once the models are loaded."""
        with self._database.write() as session:
            jobs.requeue_all(session)
        # -P keeps the current folder off the path: a `models` folder there would hide ours.
        command = [sys.executable, "-P", "-m", worker.__name__]
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, process_group=0)
        assert process.stdin and process.stdout
        print(self._settings.model_dump_json(), file=process.stdin, flush=True)
        answer = process.stdout.readline().strip()
        if not answer.startswith(f"{worker.READY} "):
            raise UserError(f"the worker did not start: {answer or 'see the log above'}")
        _, model_version, device = answer.split()
        with self._database.write() as session:
            audit.record(session, Action.WORKER, model_version=model_version, device=device)
        log.info("worker %d runs model %s on %s", process.pid, model_version, device)

    def revive_worker(self) -> None:
        if self._process and not self.worker_alive:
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
        with self._database.read() as session:
            if session.scalar(jobs.due().limit(1)) is None:
                return
        with self._database.write() as session:
            job_ids = jobs.mark_queued(session)
        for job_id in job_ids:
            self._celery.send_task(TASK, args=[job_id])
