"""A reader's verdicts become a new revision, whose objects hold the accepted nodules alone."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import age_years, sex_of
from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.dicom_node.provenance import descriptions_of
from pulmonode.models.config import SIZE_RANGE_MM
from pulmonode.plugin import audit
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.engine import Database
from pulmonode.plugin.db.tables import Revision, Study
from pulmonode.plugin.export.outputs import written
from pulmonode.plugin.guidelines import with_guidance
from pulmonode.plugin.workflow.results import priors, result_files, revisions
from pulmonode.plugin.workflow.results.revisions import Basis
from pulmonode.plugin.workflow.results.stored import LoadedRevision
from pulmonode.plugin.workflow.worklist import find_study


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
        latest = _reviewable(study, seen)
        basis = Basis.of(latest)
        history = revisions.history_of(study)
        rejections = result_files.rejections_for(study, settings)
    numbers = [finding.number for finding in latest.findings.all_nodules]
    if sorted([*accepted, *rejected]) != numbers:
        raise UserError(f"accept or reject each of the {len(numbers)} nodules, once")
    opened = open_revision(latest.id)
    header = opened.stack.slices[0].image.header
    findings = latest.findings.reviewed(who["actor"], now(), set(accepted))
    report = ResultContext(
        findings=with_guidance(findings, settings.guidance, descriptions_of(header), age_years(header), sex_of(header)),
        header=header,
        size_range_mm=SIZE_RANGE_MM,
        stack=opened.stack,
        segments=opened.segments,
        revision=history.revision + 1,
        predecessors=history.predecessors,
    )
    result = result_files.write(written(report, opened.volume, settings.outputs), study.uid, rejections, settings)
    try:
        with database.write() as session:
            latest = _reviewable(find_study(session, study_id), seen)
            _note_verdicts(session, latest, accepted, rejected, who)
            revisions.issue(session, latest.study, result, replace(basis, segments=opened.segments), settings)
    except UserError:
        result_files.discard(result, study.uid, settings)
        raise
    return report.revision


def _reviewable(study: Study, seen: int) -> Revision:
    if study.is_in_work:
        raise UserError("new images are being analysed: review the study when that is done")
    latest = priors.analysis_of(study)
    if not latest:
        raise UserError("the study has no analysis to review")
    if latest.number != seen:
        raise UserError(f"the result has changed from revision {seen} to {latest.number}: look at it again")
    return latest


def _note_verdicts(
    session: Session, latest: Revision, accepted: Collection[int], rejected: Collection[int], who: dict[str, Any]
) -> None:
    analysis = latest.analysis or latest
    for row in analysis.nodules:
        row.accepted = row.number in accepted
    audit.record(
        session,
        audit.Action.REVIEW,
        latest.study,
        series_uid=latest.series.uid,
        model_version=latest.model_version,
        revision=analysis.number,
        accepted=sorted(accepted),
        rejected=sorted(rejected),
        **who,
    )
