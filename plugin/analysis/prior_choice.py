"""Which earlier CT a scan is compared with, wherever the candidates come from: our records, the PACS or folders."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from pulmonode.dicom_node.identity import PatientIdentity, conflict

Key = TypeVar("Key")


@dataclass(frozen=True)
class Exam:
    """`lungs_whole` is taken to hold until the images have been seen."""

    patient: PatientIdentity
    scanned_at: datetime | None
    lungs_whole: bool = True

    def precedes(self, current: "Exam") -> bool:
        return self.scanned_at is not None and current.scanned_at is not None and self.scanned_at < current.scanned_at

    def may_be_prior_of(self, current: "Exam") -> bool:
        return self.precedes(current) and not conflict(current.patient, self.patient)


def rank_priors(current: Exam, candidates: Mapping[Key, Exam]) -> list[Key]:
    """The same patient's earlier exams, best first: those that show the lungs whole, then the latest."""
    earlier = [key for key, exam in candidates.items() if exam.may_be_prior_of(current)]
    return sorted(earlier, key=lambda key: (candidates[key].lungs_whole, candidates[key].scanned_at), reverse=True)
