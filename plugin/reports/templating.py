"""The reports' templates, which the console's pages build on. Everything that they print is escaped."""

from datetime import datetime
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pulmonode import __version__
from pulmonode.plugin.reports.charts import lay_out
from pulmonode.schema import DISCLAIMER

STATIC = Path(__file__).with_name("static")
_UNITS = {"_s": ", s", "_mm": ", mm", "_percent": ", %"}


def environment(*more_folders: Path) -> Environment:
    templates = Environment(
        loader=FileSystemLoader([*more_folders, Path(__file__).with_name("templates")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(words=words, cell=cell)
    templates.globals.update(disclaimer=DISCLAIMER, version=__version__, lay_out=lay_out)
    return templates


def words(key: str) -> str:
    """A column's name as a heading."""
    for suffix, unit in _UNITS.items():
        if key.endswith(suffix):
            key = key.removesuffix(suffix) + unit
    return key.replace("_", " ").capitalize().replace(" id", " ID").replace(" uid", " UID")


def cell(value: object) -> str:
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, datetime):
        return f"{value:%F %T}"
    if isinstance(value, int | float):
        return f"{value:,}"
    return str(value)
