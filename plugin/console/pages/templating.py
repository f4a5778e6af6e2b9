"""The templates of the console. Everything that they print is escaped."""

import json
from pathlib import Path
from typing import Any

from pulmonode.dicom_node.identity import spoken_name
from pulmonode.plugin.reports.templating import environment
from pulmonode.schema.edits import edits_in_words
from pulmonode.schema.report_text import nodule_text

STATIC = Path(__file__).with_name("static")


def day(written: str) -> str:
    return f"{written[:4]}-{written[4:6]}-{written[6:]}" if len(written) == 8 else written


def facts(given: dict[str, Any]) -> list[tuple[str, str]]:
    """An event's details, without the empty ones."""
    return [
        (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for key, value in given.items()
        if value not in (None, "", [], {})
    ]


templates = environment(Path(__file__).with_name("templates"))
templates.filters.update(person=spoken_name, day=day, facts=facts)
templates.globals.update(nodule_text=nodule_text, edits_in_words=edits_in_words)
