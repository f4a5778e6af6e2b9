"""A broker for one machine that needs no server: a message is a file in a folder.

kombu's own filesystem transport writes its files in place, so that a reader can find one half written.
"""

import json
import time
from pathlib import Path
from queue import Empty
from typing import Any
from uuid import uuid4

from kombu.transport import virtual


class FolderChannel(virtual.Channel):
    """It has one queue, and one reader."""

    @property
    def _folder(self) -> Path:
        return Path(self.connection.client.transport_options["folder"])

    def _put(self, queue: str, message: dict[str, Any], **_: object) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = self._folder / f"{time.monotonic_ns():020}-{uuid4().hex}.partial"
        try:
            partial.write_text(json.dumps(message))
            partial.replace(partial.with_suffix(".msg"))
        finally:
            partial.unlink(missing_ok=True)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in sorted(self._folder.glob("*.msg")):
            try:
                written = path.read_text()
                path.unlink()
                return json.loads(written)
            except (OSError, ValueError):  # The service makes up for a lost message.
                continue
        raise Empty


class FolderTransport(virtual.Transport):
    Channel = FolderChannel
    driver_type = "folder"
    driver_name = "folder"
    polling_interval = 0.1

    def driver_version(self) -> str:
        return "1"
