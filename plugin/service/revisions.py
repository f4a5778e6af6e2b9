"""Record what a run decided: each series' verdict, and a new revision where the result has changed."""

from pathlib import Path
from typing import Any

from sqlalchemy.orm import Session

from dicom_node.reasons import Refusal, Status
from dicom_node.report import Predecessor
from dicom_node.spool import name_for, write_durably
from plugin import audit
from plugin.analysis import Encoded, History, Result
from plugin.audit import Action
from plugin.settings import Settings
from plugin.tables import Delivery, Nodule, ResultObject, Revision, Series, Study, now

_ACTIONS = {Status.SKIPPED: Action.SKIP, Status.REFUSED: Action.REFUSE, Status.FAILED: Action.FAIL}


def history_of(study: Study) -> History:
    if not study.revisions:
        return History()
    last = study.revisions[-1]
    sr = next(item for item in last.objects if item.kind == "sr")
    centers = {nodule.tracking_uid: (nodule.x_mm, nodule.y_mm, nodule.z_mm) for nodule in last.nodules}
    return History(last.number, Predecessor(sr.series_uid, sr.sop_uid), centers)


def write_files(result: Result, study: Study, settings: Settings) -> None:
    for encoded in result.objects:
        write_durably(settings.data_dir / _path(study, result, encoded), encoded.data)


def pass_over(session: Session, series: Series, refusal: Refusal) -> None:
    if (series.status, series.reason) != (refusal.status, refusal.reason):
        series.status, series.reason = refusal.status, refusal.reason
        ok = refusal.status is Status.SKIPPED
        why = {"reason": refusal.reason, "why": refusal.detail}
        audit.record(session, _ACTIONS[refusal.status], series.study, ok=ok, series_uid=series.uid, **why)


def issue(
    session: Session, series: Series, result: Result, summary: dict[str, Any], fingerprint: str, settings: Settings
) -> None:
    """Add a revision whose files are written, with a delivery of each object to each destination."""
    report, study = result.report, series.study
    about: dict[str, Any] = {"series_uid": series.uid, "model_version": report.model_version}
    if report.refusal:
        pass_over(session, series, report.refusal)
    else:
        series.status, series.reason = Status.ANALYZED, None
        facts = {key: summary[key] for key in ("warnings", "min_score", "timings_s")}
        audit.record(session, Action.ANALYZE, study, **about, nodules=len(report.findings), **facts)
    nodules = [
        Nodule(
            number=number,
            tracking_uid=finding.tracking_uid,
            score=finding.score,
            volume_mm3=finding.volume_mm3,
            **dict(zip(("x_mm", "y_mm", "z_mm"), finding.center_lps_mm, strict=True)),
        )
        for number, finding in enumerate(report.findings, 1)
    ]
    objects = [
        ResultObject(
            kind=encoded.kind,
            series_uid=encoded.series_uid,
            sop_uid=encoded.sop_uid,
            path=_path(study, result, encoded).as_posix(),
            deliveries=[Delivery(destination=name, due_at=now()) for name in settings.destinations],
        )
        for encoded in result.objects
    ]
    study.revisions.append(
        Revision(
            number=report.revision,
            series=series,
            created_at=now(),
            status=result.status,
            model_version=report.model_version,
            fingerprint=fingerprint,
            summary=summary,
            nodules=nodules,
            objects=objects,
        )
    )
    uids = {encoded.kind: encoded.sop_uid for encoded in result.objects}
    audit.record(session, Action.ISSUE, study, **about, revision=report.revision, status=result.status, objects=uids)


def _path(study: Study, result: Result, encoded: Encoded) -> Path:
    return Path("results", name_for(study.uid), f"r{result.report.revision}-{encoded.kind}-{encoded.sop_uid}.dcm")
