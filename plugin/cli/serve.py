"""`pulmonode serve` and `pulmonode worker`."""

import os
import signal
import sys
from threading import Event
from typing import Annotated

import typer

from pulmonode.plugin.cli.common import DEVICE_HELP, Config, DataDir
from pulmonode.plugin.config.errors import UserError


def serve(
    data_dir: DataDir = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The DICOM port. [default: 11112]")] = None,
    http_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The console's port. [default: 11180]")
    ] = None,
    send_to: Annotated[
        list[str] | None, typer.Option(metavar="AET@HOST:PORT|URL", help="Where results go. May be repeated.")
    ] = None,
    config: Config = None,
) -> None:
    """Receive chest CT over DICOM, analyse it, send the results on, and serve the console."""
    from pulmonode.plugin.config.logs import start_logging
    from pulmonode.plugin.config.settings import load_settings
    from pulmonode.plugin.service import malloc_tuning, node

    settings = load_settings(config, data_dir, port=port, http_port=http_port, send_to=send_to)
    os.umask(0o077)
    start_logging()
    malloc_tuning.reuse_memory(keep_bytes=1 << 26)
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    node.run(settings, stop)


def worker(
    data_dir: DataDir = None,
    device: Annotated[str | None, typer.Option(help=DEVICE_HELP)] = None,
    config: Config = None,
) -> None:
    """Analyse jobs for a service that shares its database, broker and data folder. Run one for each GPU."""
    from pulmonode.plugin.config.logs import start_logging
    from pulmonode.plugin.config.settings import load_settings
    from pulmonode.plugin.db.engine import open_existing
    from pulmonode.plugin.service.worker import work

    settings = load_settings(config, data_dir, device=device)
    if not (settings.database_url and settings.broker_url):
        raise UserError("a separate worker needs database_url and broker_url; `serve` runs its own without them")
    if not settings.spool_dir.is_dir():
        raise UserError(f"{settings.data_dir} is not the service's data folder: mount it, and start `serve` first")
    os.umask(0o077)
    start_logging()
    # Stopping at once is safe: a job counts only when it commits, and its lease passes to another worker.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))
    work(settings, open_existing(settings), restart=lambda: os.execv(sys.executable, sys.orig_argv))
