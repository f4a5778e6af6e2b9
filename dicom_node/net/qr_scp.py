"""Answer C-FIND, C-MOVE and C-GET from a catalogue of results."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pydicom import Dataset, dcmread
from pynetdicom import build_context, evt
from pynetdicom.events import Event

from pulmonode.dicom_node.net.association import PENDING, UNCOMPRESSED, RemoteAE
from pulmonode.dicom_node.net.pynetdicom_patches import tune_socket
from pulmonode.dicom_node.net.storage_scp import Caller, caller_of
from pulmonode.dicom_node.net.storage_scu import RESULT_CLASSES
from pulmonode.dicom_node.series.files import text

QUERY_CLASSES = [f"1.2.840.10008.5.1.4.1.2.{root}.{verb}" for root in (1, 2) for verb in (1, 2, 3)]
MAX_MATCHES = 2000
_TOO_MANY = 0xA700
_BAD_IDENTIFIER = 0xA900
_CANCELLED = 0xFE00
# From the top down; the first keyword of a level is its unique key.
LEVELS = {
    "PATIENT": ("PatientID", "PatientName"),
    "STUDY": ("StudyInstanceUID", "AccessionNumber", "StudyDate", "StudyTime", "StudyID", "ModalitiesInStudy"),
    "SERIES": ("SeriesInstanceUID", "Modality", "SeriesNumber", "SeriesDescription"),
    "IMAGE": ("SOPInstanceUID", "SOPClassUID", "InstanceNumber"),
}


@dataclass(frozen=True)
class CatalogueEntry:
    """A stored object, with its values by keyword."""

    path: Path
    values: dict[str, str]


class Catalogue(Protocol):
    def search(self, keys: dict[str, str], limit: int) -> list[CatalogueEntry]: ...

    def note_query(self, caller: Caller, level: str, keys: dict[str, str], found: list[CatalogueEntry]) -> None: ...

    def note_retrieve(self, caller: Caller, receiver: str, sent: list[CatalogueEntry]) -> None: ...

    def link_to(self, ae_title: str) -> RemoteAE | None: ...


def answer_find(catalogue: Catalogue, event: Event) -> Iterator[tuple[int, Dataset | None]]:
    level, keys = _request(event)
    if level not in LEVELS:
        yield _BAD_IDENTIFIER, None
        return
    entries = catalogue.search(keys, MAX_MATCHES + 1)
    if len(entries) > MAX_MATCHES:
        catalogue.note_query(caller_of(event), level, keys, [])
        yield _TOO_MANY, None
        return
    catalogue.note_query(caller_of(event), level, keys, entries)
    groups: dict[tuple[str, ...], list[CatalogueEntry]] = {}
    for entry in entries:
        # Two patients under one study UID are two matches.
        keywords = ["PatientID"] if level == "PATIENT" else [*LEVELS["PATIENT"], LEVELS[level][0]]
        groups.setdefault(tuple(entry.values[keyword] for keyword in keywords), []).append(entry)
    for group in groups.values():
        if event.is_cancelled:
            yield _CANCELLED, None
            return
        yield PENDING, _match(event, level, group[0])


def answer_get(catalogue: Catalogue, event: Event) -> Iterator[Any]:
    yield from _hand_over(catalogue, event, caller_of(event).ae_title)


def answer_move(catalogue: Catalogue, event: Event) -> Iterator[Any]:
    title = str(event.move_destination).strip()
    link = catalogue.link_to(title)
    if not link:
        yield None, None
        return
    contexts = [build_context(sop_class, list(UNCOMPRESSED)) for sop_class in RESULT_CLASSES]
    options = link.options | {"contexts": contexts, "evt_handlers": [(evt.EVT_CONN_OPEN, tune_socket)]}
    yield link.peer.host, link.peer.port, options
    yield from _hand_over(catalogue, event, title)


def _hand_over(catalogue: Catalogue, event: Event, receiver: str) -> Iterator[Any]:
    level, keys = _request(event)
    unique = keys.get(LEVELS[level][0], "") if level in LEVELS else ""
    # Without its level's unique key, a request would match every patient.
    named = unique and not {"*", "?"} & set(unique)
    entries = catalogue.search(keys, MAX_MATCHES + 1) if named else []
    if not named or len(entries) > MAX_MATCHES:
        yield 1
        yield _BAD_IDENTIFIER, None
        return
    catalogue.note_retrieve(caller_of(event), receiver, entries)
    yield len(entries)
    for entry in entries:
        yield (_CANCELLED, None) if event.is_cancelled else (PENDING, dcmread(entry.path))


def _request(event: Event) -> tuple[str, dict[str, str]]:
    level = text(event.identifier, "QueryRetrieveLevel")
    keys = {keyword: text(event.identifier, keyword) for keyword in _keywords(level)}
    return level, {keyword: written for keyword, written in keys.items() if written not in ("", "*")}


def _keywords(level: str) -> list[str]:
    depth = list(LEVELS).index(level) + 1 if level in LEVELS else 0
    return [keyword for keywords in list(LEVELS.values())[:depth] for keyword in keywords]


def _match(event: Event, level: str, entry: CatalogueEntry) -> Dataset:
    """Every key that was asked for, empty where we have no value at this level."""
    match = Dataset()
    for element in event.identifier:
        known = element.keyword in _keywords(level)
        match.add_new(element.tag, element.VR, entry.values[element.keyword] if known else None)
    match.SpecificCharacterSet = "ISO_IR 192"
    match.QueryRetrieveLevel = level
    match.RetrieveAETitle = event.assoc.acceptor.ae_title
    return match
