"""A reader's verdicts become a new revision, which holds the accepted nodules alone."""

from collections.abc import Callable, Collection
from typing import Any

from pulmonode.dicom_node.identity import age_years
from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.dicom_node.provenance import descriptions_of
from pulmonode.models.config import SIZE_RANGE_MM
from pulmonode.plugin import audit
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Revision, Study, now
from pulmonode.plugin.export.outputs import written
from pulmonode.plugin.guidelines import with_guidance
from pulmonode.plugin.workflow.results import revisions
from pulmonode.plugin.workflow.results.revision_loader import LoadedRevision
from pulmonode.plugin.workflow.worklist import find_study
from pulmonode.schema.reasons import Status


def review(
    database: Database,
    settings: Settings,
    open_revision: Callable[[int], LoadedRevision],
    study_id: int,
    seen: int,
    accepted: Collection[int],
    rejected: Collection[int],
    who: dict[str, Any],
) -> int:
    """Returns the new revision's number. `seen` is the latest one that the reader saw, so none is overruled unseen."""
    with database.read() as session:
        study = find_study(session, study_id)
        analysis = _reviewable(study, seen)
        numbers = [nodule.number for nodule in analysis.nodules]
        history, replaced = revisions.history_of(study), revisions.files_to_reject(study, settings)
    if sorted([*accepted, *rejected]) != numbers:
        raise UserError(f"accept or reject each of the {len(numbers)} nodules, once")
    opened = open_revision(analysis.id)
    header = opened.stack.frames[0].image.header
    findings = analysis.findings.reviewed(who["actor"], now(), set(accepted))
    report = ResultContext(
        findings=with_guidance(findings, settings.guidance, descriptions_of(header), age_years(header)),
        header=header,
        size_range_mm=SIZE_RANGE_MM,
        stack=opened.stack,
        segments=opened.segments,
        revision=history.revision + 1,
        predecessors=history.predecessors,
    )
    result = revisions.write_files(written(report, opened.volume, settings.outputs), study, replaced, settings)
    with database.write() as session:
        analysis = _reviewable(study := find_study(session, study_id), seen)
        for nodule in analysis.nodules:
            nodule.accepted = nodule.number in accepted
        facts: dict[str, Any] = {
            "revision": analysis.number,
            "accepted": sorted(accepted),
            "rejected": sorted(rejected),
        }
        about: dict[str, Any] = {"series_uid": analysis.series.uid, "model_version": analysis.model_version}
        audit.record(session, audit.Action.REVIEW, study, **who | about | facts)
        revisions.issue(session, analysis.series, result, analysis.fingerprint, settings, analysis.prior_id)
    return report.revision


def _reviewable(study: Study, seen: int) -> Revision:
    if not study.analysis or study.analysis.status != Status.ANALYZED:
        raise UserError("the study has no analysis to review")
    if (study.job and study.job.due_at) or any(series.receiving and series.is_ct for series in study.series):
        raise UserError("new images are being analysed: review the study when that is done")
    if (latest := study.revisions[-1].number) != seen:
        raise UserError(f"the result has changed from revision {seen} to {latest}: look at it again")
    return study.analysis
