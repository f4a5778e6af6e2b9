"""A child process of the service. It reads its settings from standard input, and ends when that closes."""

import json
import logging
import subprocess
import sys
from typing import IO

from pulmonode.plugin.config.settings import Settings

log = logging.getLogger(__name__)


class Child:
    """Runs a module. The open files that it inherits are also its arguments."""

    def __init__(self, name: str, module: str, settings: Settings, *files: int) -> None:
        self._name = name
        self._module = module
        self._settings = settings
        self._files = files
        self._process: subprocess.Popen[str] | None = None

    def start(self) -> IO[str]:
        """Returns its standard output."""
        # -P keeps the current folder off the path: a module there could hide one that we need.
        command = [sys.executable, "-P", "-m", self._module, *map(str, self._files)]
        self._process = process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, process_group=0, pass_fds=self._files
        )
        assert process.stdin and process.stdout
        print(json.dumps(self._settings.model_dump(mode="json")), file=process.stdin, flush=True)
        return process.stdout

    def reap(self) -> int | None:
        """Its exit status if it has ended, and is to be started again."""
        if not self._process or (code := self._process.poll()) is None:
            return None
        self.stop()
        log.error("the %s ended with status %d, and is started again", self._name, code)
        return code

    def stop(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
