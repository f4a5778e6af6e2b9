"""Carry out an erasure. The audit log and the reports' tallies are left as they are."""

import shutil
from dataclasses import replace
from datetime import timedelta
from typing import Any

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import parse_date
from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import MAX_POLL_DAYS, Settings
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import (
    Delivery,
    Job,
    JobState,
    ResultObject,
    Retrieval,
    RetrievalOrigin,
    Revision,
    SeriesRow,
    SetAside,
    Study,
)
from pulmonode.plugin.workflow.results import conflicts, priors, result_files
from pulmonode.plugin.workflow.results.erasure_plan import ErasurePlan, folders_of


def erase(session: Session, plan: ErasurePlan, settings: Settings, **facts: Any) -> None:
    """It needs the write lock. Files go before rows, so that an erasure which breaks off can be run again."""
    if obstacle := why_not_now(session, plan):
        raise UserError(f"{obstacle}: let the service finish, and try again")
    _audit(session, plan, facts)
    _remove_files(plan, settings)
    for revision in plan.compared:
        if comparison := revision.findings.comparison:
            revision.findings = replace(revision.findings, comparison=replace(comparison, prior_study_uid=None))
    for retrieval in plan.retrievals:
        _forget(session, retrieval, plan)
    _remove_rows(session, plan)
    for study in plan.touched:
        if study.latest:
            study.latest.latest = True
        conflicts.take_stock(session, study.uid)
        result_files.sweep(session, study.uid, settings)


def why_not_now(session: Session, plan: ErasurePlan) -> str | None:
    """Whoever is at work on a study would write its files again, or name it as a prior."""
    kin = [other for study in plan.studies for other in priors.of_patient(session, study)]
    busy = [study for study in [*plan.studies, *kin] if _is_being_written(study)]
    busy += [study for study in plan.touched if study.is_in_work or _is_being_written(study)]
    if busy:
        return f"study {busy[0].id} is being received or analysed"
    if any(retrieval.state == JobState.RUNNING for retrieval in plan.retrievals):
        return "a study is being fetched from the PACS"
    return None


def _is_being_written(study: Study) -> bool:
    is_running = study.job is not None and study.job.state == JobState.RUNNING
    return is_running or any(series.receiving for series in study.series)


def _audit(session: Session, plan: ErasurePlan, facts: dict[str, Any]) -> None:
    for study in plan.studies:
        audit.record(session, Action.ERASE, study, what="study", study_number=study.id, **facts)
    for study in plan.touched:
        numbers = [revision.number for revision in plan.revisions if revision.study is study]
        audit.record(session, Action.ERASE, study, what="another patient's part", revisions=numbers, **facts)
    for retrieval in plan.retrievals:
        if retrieval.study_uid not in plan.study_uids:
            listed = Study(
                uid=retrieval.study_uid, patient_id=retrieval.patient_id, accession_number=retrieval.accession_number
            )
            audit.record(session, Action.ERASE, listed, what="retrieval", **facts)


def _remove_files(plan: ErasurePlan, settings: Settings) -> None:
    for path in [*plan.files, *(settings.data_dir / item.path for item in plan.all_objects)]:
        path.unlink(missing_ok=True)
    for study_uid in plan.study_uids:
        for folder in folders_of(study_uid, settings):
            if folder.exists():
                shutil.rmtree(folder)


def _forget(session: Session, retrieval: Retrieval, plan: ErasurePlan) -> None:
    """A poll would fetch a recent study again, so its UID stays on record. So does that of a study which stays."""
    erased_dates = [study.study_date for study in plan.studies if study.uid == retrieval.study_uid]
    days = [parse_date(written) for written in [retrieval.study_date, *erased_dates]]
    may_be_polled = any(day and day >= now().date() - timedelta(MAX_POLL_DAYS + 1) for day in days)
    stays = not erased_dates and session.scalar(select(Study.id).where(Study.uid == retrieval.study_uid))
    if not (may_be_polled or stays):
        session.delete(retrieval)
        return
    retrieval.patient_id = ""
    retrieval.patient_name = ""
    retrieval.accession_number = ""
    retrieval.study_date = ""
    if not stays:
        retrieval.origin = RetrievalOrigin.POLL
        retrieval.hold = False
        retrieval.state = JobState.DONE
        retrieval.due_at = None
        retrieval.error = None


def _remove_rows(session: Session, plan: ErasurePlan) -> None:
    study_ids = [study.id for study in plan.studies]
    revision_ids = [revision.id for revision in plan.all_revisions]
    object_ids = [item.id for item in plan.all_objects]
    session.flush()
    for statement in (
        delete(Delivery).where(Delivery.object_id.in_(object_ids)),
        delete(ResultObject).where(ResultObject.id.in_(object_ids)),
        update(Revision).where(Revision.analysis_id.in_(revision_ids)).values(analysis_id=None),
        delete(Revision).where(Revision.id.in_(revision_ids)),
        delete(Job).where(Job.study_id.in_(study_ids)),
        delete(SeriesRow).where(SeriesRow.study_id.in_(study_ids)),
        delete(Study).where(Study.id.in_(study_ids)),
        delete(SetAside).where(SetAside.study_uid.in_(plan.study_uids)),
    ):
        session.execute(statement)
    session.expire_all()
