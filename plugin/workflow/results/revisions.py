"""Record what a run decided: each series' verdict, and a new revision where the result has changed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy.orm import Session

from pulmonode.dicom_node.objects.context import Predecessor
from pulmonode.dicom_node.objects.rejection import build_rejection
from pulmonode.dicom_node.series.spool import name_for, write_durably
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import Hold, NoduleRow, ResultObject, Revision, SeriesRow, Study, now
from pulmonode.plugin.export.outputs import Encoded, History, Result, encode
from pulmonode.plugin.workflow.results import holds
from pulmonode.schema.reasons import NotAnalyzed, Status

_ACTIONS = {Status.SKIPPED: Action.SKIP, Status.REFUSED: Action.REFUSE, Status.FAILED: Action.FAIL}


def history_of(study: Study) -> History:
    if not study.analysis:
        return History()
    objects = (item for revision in study.revisions for item in revision.objects)
    centers = {nodule.tracking_uid: (nodule.x_mm, nodule.y_mm, nodule.z_mm) for nodule in study.analysis.nodules}
    predecessors = {item.kind: Predecessor(item.series_uid, item.sop_uid) for item in objects}
    return History(study.revisions[-1].number, predecessors, centers)


def files_to_reject(study: Study, settings: Settings) -> dict[str, list[Path]]:
    """The files of the last revision that went out, for each choice of kinds that some destination is told about."""
    last = next((revision for revision in reversed(study.revisions) if not revision.held), None)
    choices = [settings.kinds_for(one) for one in settings.destinations_by_name.values() if one.reject_replaced]
    files = {
        " ".join(kinds): [settings.data_dir / item.path for item in last.objects if item.kind in kinds]
        for kinds in choices
        if last
    }
    return {kinds: paths for kinds, paths in files.items() if paths}


def write_files(result: Result, study: Study, rejected: dict[str, list[Path]], settings: Settings) -> Result:
    """Write the result's objects, followed by rejection notes for the `rejected` files."""
    notes = [replace(encode(build_rejection(paths)), rejects=kinds) for kinds, paths in rejected.items()]
    result = replace(result, objects=[*result.objects, *notes])
    for encoded in result.objects:
        write_durably(settings.data_dir / _path(study, result, encoded), encoded.data)
    return result


def pass_over(session: Session, series: SeriesRow, refusal: NotAnalyzed) -> None:
    if (series.status, series.reason) != (refusal.status, refusal.reason):
        series.status, series.reason = refusal.status, refusal.reason
        ok = refusal.status is Status.SKIPPED
        why = {"reason": refusal.reason, "why": refusal.detail}
        audit.record(session, _ACTIONS[refusal.status], series.study, ok=ok, series_uid=series.uid, **why)


def issue(
    session: Session,
    series: SeriesRow,
    result: Result,
    fingerprint: str,
    settings: Settings,
    prior_id: int | None,
) -> None:
    """Add a revision whose files are written, and send it on its way or hold it."""
    report = result.report
    findings = report.findings
    study = series.study
    about: dict[str, Any] = {"series_uid": series.uid, "model_version": findings.model_version}
    if findings.refusal:
        pass_over(session, series, findings.refusal)
    elif not findings.review:
        series.status, series.reason = Status.ANALYZED, None
        facts: dict[str, Any] = {
            "warnings": findings.warnings,
            "min_score": findings.min_score,
            "timings_s": findings.timings_s,
        }
        audit.record(session, Action.ANALYZE, study, **about, nodules=len(findings.nodules), **facts)
        if prior_id and findings.comparison:  # It is in the trail of both studies.
            why, prior = findings.comparison.why_not, session.get_one(Study, prior_id)
            audit.record(session, Action.COMPARE, study, ok=not why, **about, prior_uid=prior.uid, why=why)
            audit.record(session, Action.COMPARE, prior, ok=not why, later_uid=study.uid)
    nodules = [
        NoduleRow(
            number=finding.number,
            tracking_uid=finding.tracking_uid,
            score=finding.score,
            volume_mm3=finding.volume_mm3,
            diameter_mm=finding.mean_diameter_mm,
            **dict(zip(("x_mm", "y_mm", "z_mm"), finding.center_lps_mm, strict=True)),
        )
        for finding in findings.nodules
        if not findings.review
    ]
    objects = [
        ResultObject(
            kind=encoded.kind,
            series_uid=encoded.series_uid,
            series_number=encoded.series_number,
            series_description=encoded.series_description,
            sop_class_uid=encoded.sop_class_uid,
            sop_uid=encoded.sop_uid,
            instance_number=encoded.instance_number,
            rejects=encoded.rejects,
            path=_path(study, result, encoded).as_posix(),
        )
        for encoded in result.objects
    ]
    hold = holds.first_state(session, study, findings, settings)
    arrived = None if study.revisions else series.received_at
    for earlier in study.revisions:
        holds.supersede(earlier)
    study.revisions.append(
        Revision(
            hold=hold,
            latest=True,
            prior_id=prior_id,
            reviewer=findings.review.reviewer if findings.review else None,
            result_s=max((now() - arrived).total_seconds(), 0) if arrived else None,
            number=report.revision,
            series=series,
            created_at=now(),
            status=result.status,
            model_version=findings.model_version,
            fingerprint=fingerprint,
            findings=findings,
            nodules=nodules,
            objects=objects,
        )
    )
    uids = {encoded.name: encoded.sop_uid for encoded in result.objects}
    audit.record(session, Action.ISSUE, study, **about, revision=report.revision, status=result.status, objects=uids)
    if hold != Hold.RELEASED:
        audit.record(session, Action.HOLD, study, revision=report.revision, for_review=hold == Hold.FOR_REVIEW)


def _path(study: Study, result: Result, encoded: Encoded) -> Path:
    return Path("results", name_for(study.uid), f"r{result.report.revision}-{encoded.kind}-{encoded.sop_uid}.dcm")
