"""`pulmonode serve`."""

import os
import signal
from threading import Event
from typing import Annotated

import typer

from plugin.cli.common import Config, DataDir


def serve(
    data_dir: DataDir,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The DICOM port. [default: 11112]")] = None,
    http_port: Annotated[int | None, typer.Option(min=1, max=65535, help="Answer /healthz on this port.")] = None,
    send_to: Annotated[
        list[str] | None, typer.Option(metavar="AET@HOST:PORT", help="Where results go. May be repeated.")
    ] = None,
    config: Config = None,
) -> None:
    """Receive chest CT over DICOM, analyse it, and send the results on."""
    from plugin.logs import start_logging
    from plugin.service import node
    from plugin.settings import load_settings

    settings = load_settings(config, data_dir=data_dir.resolve(), port=port, http_port=http_port, send_to=send_to)
    os.umask(0o077)
    start_logging()
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    node.run(settings, stop)
