"""The Celery application. A message holds a job's id and nothing else."""

from celery import Celery

from plugin.settings import Settings

TASK = "pulmonode.run_job"


def celery_app(settings: Settings) -> Celery:
    queue = settings.broker_dir / "queue"
    queue.mkdir(parents=True, exist_ok=True)
    app = Celery("pulmonode", broker="filesystem://")
    app.conf.update(
        broker_transport_options={
            "data_folder_in": str(queue),
            "data_folder_out": str(queue),
            "control_folder": str(settings.broker_dir / "control"),
            "polling_interval": 0.1,
        },
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    return app
