"""The start of a child process of the service: it reads its settings from standard input, and ends when that closes."""

import os
import sys
from threading import Thread

from pulmonode.plugin.config.logs import start_logging
from pulmonode.plugin.config.settings import Settings


def settings_from_parent() -> Settings:
    start_logging()
    settings = Settings.model_validate_json(sys.stdin.readline())
    Thread(target=_end_with_parent, daemon=True).start()
    return settings


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)
