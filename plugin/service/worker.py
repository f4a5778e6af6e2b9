"""The Celery worker. As the service's own, it holds a lock file while it is ready for jobs."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import ExitStack

from pulmonode.models.errors import ModelError
from pulmonode.plugin.audit import runs
from pulmonode.plugin.config.from_parent import settings_from_parent
from pulmonode.plugin.config.lock import take_lock
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.service import malloc_tuning
from pulmonode.plugin.service.broker import TASK, celery_app, wake_worker
from pulmonode.plugin.workflow.results import jobs
from pulmonode.schema.trouble import Trouble

READY = "ready"
_REST_S = 2  # After trouble, so that a sick worker does not run through the whole queue.

log = logging.getLogger("pulmonode.worker")


def work(
    settings: Settings, database: Database, restart: Callable[[], object], ready: Callable[[], None] = lambda: None
) -> None:
    """Load the models once, and run jobs until the process ends. `restart` has it replaced by a fresh one."""
    malloc_tuning.reuse_memory()
    with malloc_tuning.loading():
        import torch

        from pulmonode.plugin.analysis.analyzer import load_analyzer
        from pulmonode.plugin.workflow.results.runner import Runner

        analyzer = load_analyzer(settings)
    reads_ahead = not settings.broker_url  # Of several workers, none knows that the job will be its own.

    def recover(trouble: Trouble) -> None:
        if trouble is Trouble.GPU_FAILING:  # A CUDA context stays dead for as long as its process lives.
            log.error("worker %d restarts, as its GPU has failed", os.getpid())
            restart()
        malloc_tuning.hand_back()
        if trouble is Trouble.GPU_OUT_OF_MEMORY:
            torch.cuda.empty_cache()
        time.sleep(_REST_S)

    def run_next_job() -> None:
        try:
            has_run = runner.read_ahead_and_run() if reads_ahead else runner.run_next()
            if has_run:
                malloc_tuning.hand_back()
                if database.has(jobs.QUEUED) or (reads_ahead and database.has(jobs.ARRIVING)):
                    wake_worker(app)
        except Exception as error:  # The database or the broker is away. The service sends another message.
            log.error("no further job could be taken: %s", describe(error))

    runner = Runner(database, settings, analyzer, recover)
    app = celery_app(settings)
    app.task(name=TASK)(run_next_job)
    pipeline = analyzer.pipeline
    runs.note_worker_start(database, pipeline.version, str(pipeline.device))
    log.info("worker %d runs model %s on %s", os.getpid(), pipeline.version, pipeline.device)
    ready()
    # CUDA does not survive a fork, so the pool is the process itself.
    quiet = {"without_heartbeat": True, "without_gossip": True, "without_mingle": True}
    app.WorkController(pool_cls="solo", concurrency=1, loglevel=logging.WARNING, **quiet).start()


def _main() -> None:
    settings = settings_from_parent()
    with ExitStack() as held:

        def ready() -> None:
            held.callback(take_lock(settings.worker_lock_file, 30).release)
            print(READY, flush=True)

        try:
            work(settings, Database(settings), lambda: os._exit(os.EX_TEMPFAIL), ready)
        except ModelError as error:
            print(error, flush=True)


if __name__ == "__main__":
    _main()
