"""A reader's verdicts and edits become a new revision, whose objects hold the accepted nodules alone."""

import hashlib
from dataclasses import replace
from typing import Any

from sqlalchemy.orm import Session

from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.models.config import SIZE_RANGE_MM
from pulmonode.plugin import audit
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Revision, Study
from pulmonode.plugin.export.outputs import written
from pulmonode.plugin.workflow.results import priors, result_files, revisions
from pulmonode.plugin.workflow.results.open_scans import OpenScans
from pulmonode.plugin.workflow.results.reading import Case, Read, Reading
from pulmonode.plugin.workflow.worklist import find_study
from pulmonode.schema.findings import Findings
from pulmonode.schema.review_request import ReviewRequest


class Reviews:
    def __init__(self, database: Database, settings: Settings, scans: OpenScans) -> None:
        self._database = database
        self._settings = settings
        self._scans = scans

    def begin(self, study_id: int, seen: int | None = None) -> Reading:
        """For a preview, and whatever else changes nothing."""
        with self._database.read() as session:
            case = self._case_of(session, _reviewable(find_study(session, study_id), seen))
        return Reading(case, self._scans, self._settings)

    def send(self, study_id: int, request: ReviewRequest, who: dict[str, Any]) -> int:
        """Returns the review's revision. Sending it again, or one that changes nothing, makes no other."""
        digest = hashlib.sha256(f"{who['actor']}\n{request.model_dump_json()}".encode()).hexdigest()
        try:
            return self._send(study_id, request, digest, who)
        except UserError:
            with self._database.read() as session:
                latest = priors.analysis_of(find_study(session, study_id))
                if latest and latest.findings.review and latest.findings.review.digest == digest:
                    return latest.number
            raise

    def _send(self, study_id: int, request: ReviewRequest, digest: str, who: dict[str, Any]) -> int:
        settings = self._settings
        with self._database.read() as session:
            study = find_study(session, study_id)
            case = self._case_of(session, _reviewable(study, request.revision))
            history = revisions.history_of(study)
            rejections = result_files.rejections_for(study, settings)
        numbers = [finding.number for finding in case.stored.findings.all_nodules]
        if sorted([*request.accepted, *request.rejected]) != numbers:
            raise UserError(f"accept or reject each of the {len(numbers)} nodules, once")
        reading = Reading(case, self._scans, settings)
        read = reading.work_out(request, who["actor"])
        if _says_the_same(read.findings, case.stored.findings):
            return request.revision
        assert read.findings.review
        report = ResultContext(
            findings=replace(read.findings, review=replace(read.findings.review, digest=digest)),
            header=reading.scan.stack.slices[0].image.header,
            size_range_mm=SIZE_RANGE_MM,
            stack=reading.scan.stack,
            segments=read.segments,
            revision=history.revision + 1,
            predecessors=history.predecessors,
        )
        result = written(report, reading.scan.whole(), settings.outputs)
        result = result_files.write(result, study.uid, rejections, settings)
        basis = replace(case.stored.basis, segments=read.segments, prior_id=read.prior_id)
        try:
            with self._database.write() as session:
                latest = _reviewable(find_study(session, study_id), request.revision)
                _note_review(session, latest, request, read, who)
                revisions.issue(session, latest.study, result, basis, settings)
                priors.follow_up(session, latest.study)
        except UserError:
            result_files.discard(result, study.uid, settings)
            raise
        return report.revision

    def _case_of(self, session: Session, revision: Revision) -> Case:
        prior = priors.for_review(session, revision) if self._settings.priors.enabled else None
        analysis = priors.analysis_of(prior) if prior else None
        return Case(
            stored=self._scans.stored(revision),
            prior=priors.reference_to(analysis, self._settings) if analysis else None,
            is_outdated=priors.is_outdated(session, revision),
            prior_thickness_mm=(analysis.findings.slice_thickness_mm or 0) if analysis else 0,
        )


def _reviewable(study: Study, seen: int | None) -> Revision:
    """`seen` is the latest revision that the reader saw, so that none is overruled unseen."""
    if study.is_in_work:
        raise UserError("the study is being analysed again: review it when that is done")
    latest = priors.analysis_of(study)
    if not latest:
        raise UserError("the study has no analysis to review")
    if seen not in (None, latest.number):
        change = f"the result has changed from revision {seen} to {latest.number}"
        raise UserError(f"{change}{_verdicts_in_words(latest.findings)}. Reload it, and look at it again")
    return latest


def _verdicts_in_words(findings: Findings) -> str:
    if not findings.review:
        return ""
    accepted = ", ".join(str(finding.number) for finding in findings.reported) or "none"
    rejected = ", ".join(str(finding.number) for finding in findings.review.rejected) or "none"
    return f", in which {findings.review.reviewer} accepted {accepted} and rejected {rejected}"


def _says_the_same(new: Findings, old: Findings) -> bool:
    if not (new.review and old.review and new.review.reviewer == old.review.reviewer):
        return False
    return replace(new, review=None) == replace(old, review=None) and new.review.rejected == old.review.rejected


def _note_review(session: Session, latest: Revision, request: ReviewRequest, read: Read, who: dict[str, Any]) -> None:
    """The event has the numbers that the reader saw."""
    analysis = latest.analysis or latest
    edits = request.model_dump(mode="json", include={"corrected", "added"}, exclude_defaults=True)
    if renumbered := {str(key): number for number, key in read.keys.items() if key != number}:
        edits["renumbered"] = renumbered
    audit.record(
        session,
        audit.Action.REVIEW,
        latest.study,
        series_uid=latest.series.uid,
        model_version=latest.model_version,
        revision=analysis.number,
        accepted=sorted(request.accepted),
        rejected=sorted(request.rejected),
        **edits,
        **who,
    )
