"""The Celery application. A message holds a job's id and nothing else."""

from celery import Celery

from pulmonode.plugin.config.settings import Settings

TASK = "pulmonode.run_job"


def celery_app(settings: Settings) -> Celery:
    app = Celery("pulmonode", broker=settings.broker_url or "filesystem://")
    app.conf.update(
        broker_transport_options={} if settings.broker_url else _folders(settings),
        broker_connection_max_retries=None,
        broker_heartbeat=0,  # A solo pool cannot answer heartbeats while it analyses.
        task_acks_late=True,  # Or a busy worker would reserve a job that an idle one could take.
        task_publish_retry=False,
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    return app


def _folders(settings: Settings) -> dict[str, object]:
    queue, control = settings.broker_dir / "queue", settings.broker_dir / "control"
    queue.mkdir(parents=True, exist_ok=True)
    return {
        "data_folder_in": str(queue),
        "data_folder_out": str(queue),
        "control_folder": str(control),
        "polling_interval": 0.1,
    }
