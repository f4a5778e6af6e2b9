"""The Celery worker. As the service's child, it reads its settings from standard input and ends when that closes."""

import logging
import os
import socket
import sys
from collections.abc import Callable
from threading import Thread

from models.errors import ModelError
from plugin import audit
from plugin.database import Database
from plugin.logs import start_logging
from plugin.service.broker import TASK, celery_app
from plugin.settings import Settings

READY = "ready"

log = logging.getLogger("plugin.worker")


def work(settings: Settings, database: Database, ready: Callable[[], None] = lambda: None) -> None:
    """Load the models once, and run jobs until the process ends."""
    from plugin.analysis import load_analyzer
    from plugin.service.runner import Runner

    analyzer = load_analyzer(settings)
    runner, app = Runner(database, settings, analyzer), celery_app(settings)

    def run_job(job_id: int) -> None:
        runner.run(job_id)

    app.task(name=TASK)(run_job)
    version, device = analyzer.pipeline.version, str(analyzer.pipeline.segmenter.device)
    with database.write() as session:
        audit.record(session, audit.Action.WORKER, address=socket.gethostname(), model_version=version, device=device)
    log.info("worker %d runs model %s on %s", os.getpid(), version, device)
    ready()
    # CUDA does not survive a fork, so the pool is the process itself.
    quiet = {"without_heartbeat": True, "without_gossip": True, "without_mingle": True}
    app.WorkController(pool_cls="solo", concurrency=1, loglevel=logging.WARNING, **quiet).start()


def _main() -> None:
    start_logging()
    settings = Settings.model_validate_json(sys.stdin.readline())
    Thread(target=_end_with_parent, daemon=True).start()
    try:
        work(settings, Database(settings), lambda: print(READY, flush=True))
    except ModelError as error:
        print(error, flush=True)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    _main()
