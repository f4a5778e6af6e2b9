"""Record what a run decided: each series' verdict, and a new revision where the result has changed."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from pulmonode.dicom_node.objects.context import Predecessor
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action, tallies
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import Hold, ResultObject, Revision, SeriesRow, Study
from pulmonode.plugin.db.tables.identity import identity_columns
from pulmonode.plugin.export.outputs import Encoded, History, Result
from pulmonode.plugin.workflow.results import holds, result_files
from pulmonode.schema.findings import Findings
from pulmonode.schema.reasons import NotAnalyzed, Status
from pulmonode.schema.segment import Segment

_ACTIONS = {Status.SKIPPED: Action.SKIP, Status.REFUSED: Action.REFUSE, Status.FAILED: Action.FAIL}


@dataclass(frozen=True)
class Basis:
    """What a revision was made from. The fields are those of `Revision`."""

    series_uid: str
    fingerprint: str = ""
    identity_json: str | None = None
    images: list[str] | None = None
    segments: dict[int, Segment] | None = None
    prior_id: int | None = None
    analysis_id: int | None = None

    @classmethod
    def of(cls, revision: Revision) -> "Basis":
        """For a revision that amends this one."""
        return cls(
            series_uid=revision.series.uid,
            fingerprint=revision.fingerprint,
            identity_json=revision.identity_json,
            images=revision.images,
            segments=revision.segments,
            prior_id=revision.prior_id,
            analysis_id=revision.analysis_id or revision.id,
        )


def history_of(study: Study) -> History:
    if not study.latest:
        return History()
    predecessors = {
        item.kind: Predecessor(revision.number, item.series_uid, item.sop_uid)
        for revision in study.revisions
        if result_files.went_out(revision)
        for item in revision.objects
    }
    centers = {nodule.tracking_uid: nodule.center_lps_mm for nodule in study.latest.findings.all_nodules}
    return History(study.latest.number, predecessors, centers)


def pass_over(session: Session, series: SeriesRow, refusal: NotAnalyzed) -> None:
    is_news = (series.status, series.reason) != (refusal.status, refusal.reason)
    series.status = refusal.status
    series.reason = refusal.reason
    tallies.count_status(session, series)
    if not is_news:
        return
    ok = refusal.status is Status.SKIPPED
    action = _ACTIONS[refusal.status]
    audit.record(session, action, series.study, ok=ok, series_uid=series.uid, reason=refusal.reason, why=refusal.detail)


def mark_analyzed(session: Session, series: SeriesRow) -> None:
    series.status = Status.ANALYZED
    series.reason = None
    tallies.count_status(session, series)


def issue(
    session: Session, study: Study, result: Result, basis: Basis, settings: Settings, *, mends: bool = False
) -> None:
    """Add a revision whose files are written, and send it on its way or hold it.

    One that `mends` the last differs from it only in the identity or the comparison.
    """
    findings = result.report.findings
    series = next(series for series in study.series if series.uid == basis.series_uid)
    is_new_analysis = not findings.refusal and basis.analysis_id is None
    if is_new_analysis:
        _audit_analysis(session, series, findings)
    prior = session.get(Study, basis.prior_id) if basis.prior_id else None  # It may have been erased.
    if prior and findings.comparison and (is_new_analysis or mends):
        _audit_comparison(session, series, findings, prior)
    hold = holds.first_state(session, study, findings, settings, mends=mends)
    arrived_at = None if study.revisions else series.received_at
    for earlier in study.revisions:
        holds.supersede(earlier)
    revision = Revision(
        **identity_columns(result.report.header),
        number=result.report.revision,
        latest=True,
        hold=hold,
        created_at=now(),
        result_s=max((now() - arrived_at).total_seconds(), 0) if arrived_at else None,
        series=series,
        status=result.status,
        model_version=findings.model_version,
        reviewer=findings.review.reviewer if findings.review else None,
        findings=findings,
        fingerprint=basis.fingerprint,
        identity_json=basis.identity_json,
        images=basis.images,
        segments=basis.segments,
        prior_id=basis.prior_id,
        analysis_id=basis.analysis_id,
        objects=[object_row(study, result, encoded, settings) for encoded in result.objects],
    )
    study.revisions.append(revision)
    tallies.count_revision(session, revision)
    uids = {encoded.name: encoded.sop_uid for encoded in result.objects}
    about = _about(series, findings)
    audit.record(session, Action.ISSUE, study, **about, revision=revision.number, status=result.status, objects=uids)
    if hold != Hold.RELEASED:
        audit.record(session, Action.HOLD, study, revision=revision.number, for_review=hold == Hold.FOR_REVIEW)


def _about(series: SeriesRow, findings: Findings) -> dict[str, Any]:
    return {"series_uid": series.uid, "model_version": findings.model_version}


def _audit_analysis(session: Session, series: SeriesRow, findings: Findings) -> None:
    audit.record(
        session,
        Action.ANALYZE,
        series.study,
        **_about(series, findings),
        nodules=len(findings.nodules),
        warnings=findings.warnings,
        min_score=findings.min_score,
        timings_s=findings.timings_s,
    )


def _audit_comparison(session: Session, series: SeriesRow, findings: Findings, prior: Study) -> None:
    """It is in the trail of both studies."""
    why = findings.comparison.why_not if findings.comparison else None
    about = _about(series, findings)
    audit.record(session, Action.COMPARE, series.study, ok=not why, **about, prior_uid=prior.uid, why=why)
    audit.record(session, Action.COMPARE, prior, ok=not why, later_uid=series.study.uid)


def object_row(study: Study, result: Result, encoded: Encoded, settings: Settings) -> ResultObject:
    path = result_files.path_of(study.uid, result, encoded)
    if not (settings.data_dir / path).exists():
        raise UserError("the study was worked on meanwhile: try again")
    return ResultObject(
        kind=encoded.kind,
        series_uid=encoded.series_uid,
        series_number=encoded.series_number,
        series_description=encoded.series_description,
        sop_class_uid=encoded.sop_class_uid,
        sop_uid=encoded.sop_uid,
        instance_number=encoded.instance_number,
        rejects=encoded.rejects,
        path=path.as_posix(),
    )
