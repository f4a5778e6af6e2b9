"""The templates of the console and the printable reports. Everything that they print is escaped."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pulmonode import __version__
from pulmonode.dicom_node.identity import spoken_name
from pulmonode.plugin.reports.charts import lay_out
from pulmonode.schema import DISCLAIMER

STATIC = Path(__file__).with_name("static")
_UNITS = {"_s": ", s", "_mm": ", mm", "_percent": ", %"}


def words(key: str) -> str:
    """A column's name as a heading."""
    for suffix, unit in _UNITS.items():
        if key.endswith(suffix):
            key = key.removesuffix(suffix) + unit
    return key.replace("_", " ").capitalize().replace(" id", " ID").replace(" uid", " UID")


def cell(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%F %T}"
    return "\N{EN DASH}" if value is None else f"{value:,}" if isinstance(value, int | float) else str(value)


def day(written: str) -> str:
    return f"{written[:4]}-{written[4:6]}-{written[6:]}" if len(written) == 8 else written


def facts(detail: str) -> list[tuple[str, str]]:
    """An event's details, without the empty ones."""
    given = json.loads(detail).items()
    return [
        (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for key, value in given
        if value not in (None, "", [], {})
    ]


templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update(words=words, cell=cell, person=spoken_name, day=day, facts=facts)
templates.globals.update(disclaimer=DISCLAIMER, version=__version__, lay_out=lay_out)
