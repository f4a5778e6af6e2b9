"""The worker process. It reads its settings from standard input, and ends when that closes."""

import logging
import os
import sys
from threading import Thread

from models.errors import ModelError
from plugin.logs import start_logging
from plugin.settings import Settings

READY = "ready"


def main() -> None:
    start_logging()
    settings = Settings.model_validate_json(sys.stdin.readline())
    Thread(target=_end_with_parent, daemon=True).start()

    from plugin.analysis import load_analyzer
    from plugin.database import Database
    from plugin.service.broker import TASK, celery_app
    from plugin.service.runner import Runner

    try:
        analyzer = load_analyzer(settings.model, settings.device, settings.min_score)
    except ModelError as error:
        print(error, flush=True)
        return
    runner = Runner(Database(settings.database), settings, analyzer)
    app = celery_app(settings)

    def run_job(job_id: int) -> None:
        runner.run(job_id)

    app.task(name=TASK)(run_job)
    print(READY, analyzer.pipeline.version, analyzer.pipeline.segmenter.device, flush=True)
    # CUDA does not survive a fork, so the pool is the process itself.
    quiet = {"without_heartbeat": True, "without_gossip": True, "without_mingle": True}
    app.WorkController(pool_cls="solo", concurrency=1, loglevel=logging.WARNING, **quiet).start()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
