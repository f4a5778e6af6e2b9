"""Once the chain is found broken, that is remembered outside the database until it is mended or acknowledged."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from pulmonode.dicom_node.series.spool import write_durably
from pulmonode.plugin.audit.chain import Link
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now


class Alarm(BaseModel):
    """`links` are those of checkpoints that someone brought along. Without them, the chain may look whole."""

    fault: str
    found_at: datetime
    links: list[Link]


def current(settings: Settings) -> Alarm | None:
    try:
        return Alarm.model_validate_json(_path(settings).read_bytes())
    except FileNotFoundError:
        return None


def sound(settings: Settings, fault: str, links: Iterable[Link] = ()) -> None:
    earlier = current(settings)
    alarm = Alarm(
        fault=fault,
        found_at=earlier.found_at if earlier else now(),
        links=sorted({*links, *(earlier.links if earlier else [])}),
    )
    write_durably(_path(settings), alarm.model_dump_json().encode())


def clear(settings: Settings) -> None:
    _path(settings).unlink(missing_ok=True)


def _path(settings: Settings) -> Path:
    return settings.data_dir / "audit-alarm.json"
