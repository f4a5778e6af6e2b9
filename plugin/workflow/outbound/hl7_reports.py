"""What an HL7 destination is told of a revision. It is recorded as the delivery of that revision's SR.

A RIS keeps one report for an order, and cannot see that another patient's replaces it. So what is said depends on what
it already has: a later report is a correction, and one under an identity that has proved wrong is withdrawn.
"""

import hashlib
from dataclasses import dataclass

from pulmonode.plugin.config.settings import Destination
from pulmonode.plugin.db.tables import Revision
from pulmonode.plugin.export.oru import Report, ResultStatus
from pulmonode.plugin.workflow.outbound.deliveries import REPORT
from pulmonode.schema import DISCLAIMER
from pulmonode.schema.report_text import report_text

_CONTROL_ID_LENGTH = 20
_WITHDRAWN = "WITHDRAWN: the earlier report does not belong to this patient or order. Disregard it."
_UNREVIEWED = "NOT REVIEWED: no reader has checked this result."


@dataclass(frozen=True)
class _Standing:
    """The report that the destination has, or may have."""

    revision: Revision
    is_final: bool


def reports_for(revision: Revision, name: str, destination: Destination) -> list[Report]:
    """None, a report, a withdrawal, or a withdrawal and then the report under the right identity."""
    reports = []
    standing = _standing_before(revision, name, destination)
    if standing and _withdraws(revision, standing):
        reports.append(_withdrawal(standing.revision, revision))
        standing = None
    if _is_wanted(revision, destination):
        reports.append(_report(revision, standing))
    return reports


def _standing_before(revision: Revision, name: str, destination: Destination) -> _Standing | None:
    standing = None
    for earlier in revision.study.revisions:
        if earlier.number >= revision.number or not _may_have_arrived(earlier, name):
            continue
        if standing and _withdraws(earlier, standing):
            standing = None
            if not _is_wanted(earlier, destination):
                continue
        standing = _Standing(earlier, _status(earlier, standing) is not ResultStatus.PRELIMINARY)
    return standing


def _may_have_arrived(revision: Revision, name: str) -> bool:
    return any(
        delivery.destination == name and (delivery.delivered_at or delivery.transaction_uid)
        for item in revision.objects
        if item.kind == REPORT
        for delivery in item.deliveries
    )


def _is_wanted(revision: Revision, destination: Destination) -> bool:
    return not revision.is_withdrawal and (revision.reviewer is not None or destination.unreviewed)


def _withdraws(revision: Revision, standing: _Standing) -> bool:
    return revision.is_withdrawal or _filed_under(revision) != _filed_under(standing.revision)


def _filed_under(revision: Revision) -> tuple[str, str, str]:
    return revision.patient_id, revision.issuer or "", revision.accession_number


def _status(revision: Revision, standing: _Standing | None) -> ResultStatus:
    if standing and standing.is_final:
        return ResultStatus.CORRECTED
    return ResultStatus.FINAL if revision.reviewer else ResultStatus.PRELIMINARY


def _report(revision: Revision, standing: _Standing | None) -> Report:
    lines = [report_text(revision.findings)]
    if not revision.reviewer:
        lines.insert(0, _UNREVIEWED)
    if standing:
        lines.insert(0, f"Revision {revision.number}, which replaces revision {standing.revision.number}.")
    return _about(revision, revision, "report", _status(revision, standing), "\n".join(lines))


def _withdrawal(wrong: Revision, later: Revision) -> Report:
    return _about(wrong, later, "withdrawal", ResultStatus.WITHDRAWN, f"{_WITHDRAWN}\n{DISCLAIMER}")


def _about(subject: Revision, cause: Revision, purpose: str, status: ResultStatus, text: str) -> Report:
    """The control ID is the same at each attempt, so that a listener can tell a repeat."""
    header = subject.as_header()
    header.StudyInstanceUID = subject.study.uid
    sr_uid = next(item.sop_uid for item in subject.objects if item.kind == REPORT)
    control_id = hashlib.sha256(f"{purpose} {sr_uid}".encode()).hexdigest()[:_CONTROL_ID_LENGTH].upper()
    reviewer = None if status is ResultStatus.WITHDRAWN else subject.reviewer
    return Report(control_id, header, status, cause.created_at, reviewer, text)
