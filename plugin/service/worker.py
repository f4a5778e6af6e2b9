"""The Celery worker. As the service's own, it holds a lock file while it is ready for jobs."""

import logging
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack

from pulmonode.models.errors import ModelError
from pulmonode.plugin import audit
from pulmonode.plugin.audit.changes import note_model
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.service import malloc_tuning
from pulmonode.plugin.service.broker import TASK, celery_app
from pulmonode.plugin.service.child_process import settings_from_parent
from pulmonode.plugin.service.lock import take_lock

READY = "ready"

log = logging.getLogger("plugin.worker")


def work(settings: Settings, database: Database, ready: Callable[[], None] = lambda: None) -> None:
    """Load the models once, and run jobs until the process ends."""
    from pulmonode.plugin.analysis.analyzer import load_analyzer
    from pulmonode.plugin.workflow.results.runner import Runner

    malloc_tuning.reuse_memory()
    analyzer = load_analyzer(settings)
    malloc_tuning.settle()
    runner, app = Runner(database, settings, analyzer), celery_app(settings)

    def run_job(job_id: int) -> None:
        runner.run(job_id)
        malloc_tuning.hand_back()

    app.task(name=TASK)(run_job)
    version, device = analyzer.pipeline.version, str(analyzer.pipeline.device)
    with database.write() as session:
        note_model(session, version, socket.gethostname())
        audit.record(session, audit.Action.WORKER, address=socket.gethostname(), model_version=version, device=device)
    log.info("worker %d runs model %s on %s", os.getpid(), version, device)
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
            work(settings, Database(settings), ready)
        except ModelError as error:
            print(error, flush=True)


if __name__ == "__main__":
    _main()
