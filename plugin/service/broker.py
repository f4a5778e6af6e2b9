"""The Celery application. A message holds nothing: it tells a worker to claim the next job."""

from celery import Celery

from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.service.folder_broker import FolderTransport

TASK = "pulmonode.run_next_job"


def celery_app(settings: Settings) -> Celery:
    app = Celery("pulmonode", broker=settings.broker_url or "folder://localhost")
    app.conf.update(
        broker_connection_max_retries=None,
        broker_heartbeat=0,  # A solo pool cannot answer heartbeats while it analyses.
        task_default_queue="pulmonode",
        task_acks_late=True,  # Or a busy worker would reserve a message that an idle one could take.
        task_publish_retry=False,
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    if not settings.broker_url:
        app.conf.update(
            broker_transport=f"{FolderTransport.__module__}:{FolderTransport.__name__}",
            broker_transport_options={"folder": str(settings.broker_dir / "queue")},
        )
    return app


def wake_worker(app: Celery) -> None:
    app.send_task(TASK)
