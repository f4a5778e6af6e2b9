"""Read numbers from a header, however they are written, as long as they have one meaning."""

import re
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.valuerep import STR_VR

from pulmonode.dicom_node.series.files import tag_of, text

Floats = NDArray[np.float64]

_MAX_WRITTEN = 1024


class UnreadableValue(ValueError):
    """An attribute has a value that makes no sense. The message names the attribute, and never quotes the value."""


def numbers(header: Dataset, keyword: str, count: int = 1) -> Floats | None:
    """The attribute's numbers, or None where it is absent or empty."""
    written = _as_written(header, keyword)
    if not written.strip("\\"):
        return None
    found = _parse(written, count) if len(written) <= _MAX_WRITTEN else None
    if found is None:
        raise UnreadableValue(f"{keyword} cannot be read as {'a number' if count == 1 else f'{count} numbers'}")
    return found.copy()


@lru_cache(maxsize=256)
def _parse(written: str, count: int) -> Floats | None:
    # Commas are decimal points if that gives the right count of numbers, and else may be separators.
    for separators in (r"[\\;\s]+", r"[\\;\s,]+"):
        parts = re.split(separators, written.strip("\\"))
        try:
            found = np.array([float(part.replace(",", ".")) for part in parts])
        except ValueError:
            continue
        if len(found) == count and np.isfinite(found).all():
            return found
    return None


def number(header: Dataset, keyword: str) -> float | None:
    found = numbers(header, keyword)
    return None if found is None else float(found[0])


def whole_number(header: Dataset, keyword: str, default: int) -> int:
    """For an attribute that can be done without: the default stands for an unreadable value too."""
    try:
        found = number(header, keyword)
    except UnreadableValue:
        return default
    return default if found is None else int(found)


def _as_written(header: Dataset, keyword: str) -> str:
    element = header.get_item(tag_of(keyword))
    if element is None:
        return ""
    if isinstance(element.value, bytes) and element.VR in STR_VR:
        return element.value.decode("latin-1").replace("\0", "").strip()
    return text(header, keyword)
