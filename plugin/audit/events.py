"""Events as they are read, and what they can be asked for by."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from pulmonode.plugin.db.period import Period


class Event(NamedTuple):
    """A row of the log. The patient's name is not part of it, and is given while the study still has that ID.

    `time` is None only in a row that was tampered with.
    """

    id: int
    time: datetime | None
    action: str
    outcome: str
    actor: str
    address: str | None
    patient_id: str | None
    patient_name: str | None
    accession_number: str | None
    study_uid: str | None
    series_uid: str | None
    model_version: str | None
    detail: str
    hash: str

    @property
    def facts(self) -> dict[str, Any]:
        return facts_of(self.detail)


@dataclass(frozen=True)
class Filter:
    """Every value that is given must match exactly. `uid` is a study's."""

    period: Period = field(default_factory=Period)
    patient_id: str | None = None
    accession_number: str | None = None
    uid: str | None = None
    action: str | None = None
    outcome: str | None = None
    actor: str | None = None

    @property
    def terms(self) -> dict[str, str]:
        named = {"patient": self.patient_id, "accession": self.accession_number, "study": self.uid}
        named |= {"action": self.action, "outcome": self.outcome, "actor": self.actor}
        return {name: value for name, value in named.items() if value}

    @property
    def has_subject(self) -> bool:
        return bool(self.patient_id or self.accession_number or self.uid)


def facts_of(detail: str) -> dict[str, Any]:
    """An event's details. One that was tampered with may have none that can be read."""
    try:
        facts = json.loads(detail)
    except ValueError:
        return {}
    return facts if isinstance(facts, dict) else {}
