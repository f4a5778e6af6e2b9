"""`pulmonode erase`: remove what is stored of a patient or a study."""

from typing import TYPE_CHECKING, Annotated

import typer

from pulmonode.plugin.cli.common import Config, DataDir, actor, console, opened, print_table, printable
from pulmonode.plugin.config.errors import UserError

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from pulmonode.plugin.config.settings import Settings
    from pulmonode.plugin.workflow.results.erasure_plan import ErasurePlan


def erase(
    patient: Annotated[str | None, typer.Option(help="A patient ID, which must match exactly.")] = None,
    issuer: Annotated[str | None, typer.Option(help="The issuer of that ID, where several have given it.")] = None,
    studies: Annotated[
        list[str] | None, typer.Option("--study", help="A study's number or UID. May be repeated.")
    ] = None,
    reason: Annotated[str | None, typer.Option(help="For the audit log, which keeps it. Name no patient.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Erase. Without this, only show what would go.")] = False,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Erase a patient's or a study's images, results and identity for good. The audit log stays whole."""
    from pulmonode.plugin import audit
    from pulmonode.plugin.config.logs import silence_libraries
    from pulmonode.plugin.db.scrub import scrub
    from pulmonode.plugin.workflow.results import erasure

    patient_id = (patient or "").strip()
    if bool(patient_id) == bool(studies) or (issuer is not None and not patient_id):
        raise UserError("give either --patient, with --issuer if need be, or --study")
    silence_libraries()
    settings, database = opened(config, data_dir)
    with database.write() as session:
        plan = _plan(session, patient_id, issuer, studies or [], settings)
        tables = _tables(plan)
        remarks = _remarks(plan, settings)
        if yes:
            erasure.erase(session, plan, settings, why=reason, **actor())
        else:
            for study in plan.studies:
                audit.record(session, audit.Action.LIST, study, what="preview of an erasure", **actor())
    for title, (columns, rows) in tables.items():
        if rows:
            print_table(title, columns, rows)
    for remark in remarks:
        console().print(printable(remark))
    if yes:
        scrub(database)
        console().print("Erased. The audit log, backups and the copies at destinations are not touched.")
    elif not plan.is_empty:
        console().print("Nothing has been erased. To erase this for good, run the command again with --yes.")


def _plan(
    session: "Session", patient_id: str, issuer: str | None, studies: list[str], settings: "Settings"
) -> "ErasurePlan":
    """What is erased already gives an empty plan, so that a second run can finish the first. A typo does not."""
    from pulmonode.plugin.config.errors import NotFoundError
    from pulmonode.plugin.workflow.results import erasure_plan
    from pulmonode.plugin.workflow.worklist import find_study

    if patient_id:
        plan = erasure_plan.for_patient(session, patient_id, issuer, settings)
        if plan.is_empty and not erasure_plan.was_patient_erased(session, patient_id):
            raise UserError("nothing is stored under this patient ID, which must match exactly")
        return plan
    found = []
    for which in studies:
        try:
            found.append(find_study(session, which.strip()))
        except NotFoundError:
            if not erasure_plan.was_study_erased(session, which.strip()):
                raise
    return erasure_plan.for_studies(session, dict.fromkeys(found), settings)


def _tables(plan: "ErasurePlan") -> dict[str, tuple[list[str], list[list[object]]]]:
    """Other patients' studies are given by number alone."""
    whole: list[list[object]] = [
        [row.id, row.patient_id, row.patient_name, row.birth_date, row.accession_number, row.study_date]
        for row in plan.studies
    ]
    parts: list[list[object]] = [
        [study.id, ", ".join(str(revision.number) for revision in plan.revisions if revision.study is study)]
        for study in plan.touched
    ]
    return {
        "Studies that go": (["Study", "Patient ID", "Name", "Born", "Accession", "Date"], whole),
        "Other patients' studies that stay": (["Study", "Revisions that go"], parts),
    }


def _remarks(plan: "ErasurePlan", settings: "Settings") -> list[str]:
    from pulmonode.plugin.db.engine import MOVED_FILE
    from pulmonode.plugin.workflow.results.erasure_plan import folders_of

    remarks = []
    if plan.is_empty:
        remarks.append("Nothing is left of it: it was erased before.")
    else:
        spools = [folders_of(study_uid, settings)[0] for study_uid in plan.study_uids]
        images = len(plan.files) + sum(len(list(spool.glob("*/*"))) for spool in spools)
        counts = f"received files: {images}, revisions: {len(plan.all_revisions)}, objects: {len(plan.all_objects)}"
        remarks.append(f"In all, {counts}, retrievals: {len(plan.retrievals)}.")
    if waiting := sum(delivery.is_open for item in plan.all_objects for delivery in item.deliveries):
        remarks.append(f"Deliveries that are given up: {waiting}.")
    if later := sorted({revision.study_id for revision in plan.compared}):
        numbers = ", ".join(map(str, later))
        remarks.append(f"Later studies keep the prior's date and nodule sizes in their comparisons: {numbers}.")
    earlier_ids = {revision.patient_id for study in plan.studies for revision in study.revisions}
    if earlier_ids := earlier_ids - {"", *(study.patient_id for study in plan.studies)}:
        remarks.append(f"Earlier revisions bear the ID {', '.join(sorted(earlier_ids))}, whose other studies stay.")
    if (settings.data_dir / MOVED_FILE).exists():
        remarks.append(f"{settings.data_dir / MOVED_FILE} still holds the old SQLite database: delete it.")
    return remarks
