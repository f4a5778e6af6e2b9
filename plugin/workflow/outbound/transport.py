"""What the outbox needs of a protocol."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from pulmonode.dicom_node.net.association import BusyError, PeerError, UnreachableError


@dataclass(frozen=True)
class OutgoingObject:
    path: Path
    sop_class_uid: str
    delivery_id: int


class Answer(Enum):
    STORED = auto()
    REFUSED = auto()
    """The destination is there, and does not take this object."""
    BUSY = auto()
    """It answered this object with "not now"."""
    AWAY = auto()
    """It was not reached, or turned us away before it saw any object."""


@dataclass(frozen=True)
class Outcome:
    """`why` is shown, logged and audited, so it holds no patient data."""

    answer: Answer
    why: str | None = None


def outcome_of(error: PeerError | None) -> Outcome:
    if not error:
        return Outcome(Answer.STORED)
    if isinstance(error, UnreachableError):
        return Outcome(Answer.AWAY, str(error))
    return Outcome(Answer.BUSY if isinstance(error, BusyError) else Answer.REFUSED, str(error))


class Transport(Protocol):
    def send(self, objects: Sequence[OutgoingObject]) -> Generator[Outcome, None, None]:
        """Send in order, and yield one outcome for each object. A failure never keeps back those that follow.

        The caller may close the generator early.
        """

    def echo(self) -> str | None:
        """Why the destination does not answer, if it does not."""
