"""Find all that is stored of a patient or of some studies. Nothing is changed here."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from pydicom import dcmread
from sqlalchemy import CompoundSelect, select, union
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import OrderIdentity, PatientIdentity, conflict, order_of
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import AuditEvent, ResultObject, Retrieval, Revision, Study
from pulmonode.plugin.workflow.results import priors, result_files
from pulmonode.plugin.workflow.worklist import studies_under, study_for
from pulmonode.schema.trouble import trouble_of

IsErased = Callable[[PatientIdentity], bool]

_ERASURES = select(AuditEvent).where(AuditEvent.action == Action.ERASE)


@dataclass
class ErasurePlan:
    """What goes. Other patients' studies stay, but can lose what bears this patient's identity or measurements."""

    studies: list[Study]
    """These go whole, with the revisions of every identity that they have had."""
    revisions: list[Revision] = field(default_factory=list)
    """Of studies that stay: issued under this identity by mistake, or compared with this patient's CT by mistake."""
    notes: list[ResultObject] = field(default_factory=list)
    """Of revisions that stay. A rejection note bears the identity of what it rejects."""
    compared: list[Revision] = field(default_factory=list)
    """Revisions that stay as they were issued, and only lose the link to their prior."""
    retrievals: list[Retrieval] = field(default_factory=list)
    study_uids: list[str] = field(default_factory=list)
    """Those under which no study stays. Their folders go whole."""
    files: list[Path] = field(default_factory=list)
    """Under the other UIDs."""
    touched: list[Study] = field(default_factory=list)
    """The studies that stay and lose something."""

    @property
    def all_revisions(self) -> list[Revision]:
        return [*(revision for study in self.studies for revision in study.revisions), *self.revisions]

    @property
    def all_objects(self) -> list[ResultObject]:
        return [*(item for revision in self.all_revisions for item in revision.objects), *self.notes]

    @property
    def is_empty(self) -> bool:
        return not (self.studies or self.revisions or self.notes or self.retrievals or self.files)


def for_studies(session: Session, studies: Collection[Study], settings: Settings) -> ErasurePlan:
    return _plan(session, list(studies), {study.uid for study in studies}, lambda patient: False, settings)


def for_patient(session: Session, patient_id: str, issuer: str | None, settings: Settings) -> ErasurePlan:
    """Only the audit log knows of every study that has borne an ID, as one may be corrected before its first result."""

    def is_erased(patient: PatientIdentity) -> bool:
        return patient.id == patient_id and issuer in (None, patient.issuer or "")

    under_id = session.scalars(select(Study).where(Study.patient_id == patient_id).order_by(Study.id))
    studies = [study for study in under_id if is_erased(study.patient)]
    if any(conflict(first.patient, second.patient) for first, second in combinations(studies, 2)):
        numbers = ", ".join(str(study.id) for study in studies)
        raise UserError(
            f"the studies {numbers} have this ID, and differ in issuer, name or birth date: "
            "give --issuer, or name each study with --study"
        )
    study_uids: CompoundSelect[str] = union(
        select(AuditEvent.study_uid).where(AuditEvent.patient_id == patient_id, AuditEvent.study_uid.is_not(None)),
        select(Study.uid).join(Revision).where(Revision.patient_id == patient_id),
    )
    plan = _plan(
        session, studies, {*session.scalars(study_uids), *(study.uid for study in studies)}, is_erased, settings
    )
    for retrieval in session.scalars(select(Retrieval).where(Retrieval.patient_id == patient_id)):
        under_uid = studies_under(session, retrieval.study_uid)
        is_namesakes = any(study.patient_id == patient_id and study not in studies for study in under_uid)
        if retrieval not in plan.retrievals and not is_namesakes:
            plan.retrievals.append(retrieval)
    return plan


def was_patient_erased(session: Session, patient_id: str) -> bool:
    """An identity that was only borne by mistake is erased under the study's true patient."""
    study_uids = select(AuditEvent.study_uid).where(AuditEvent.patient_id == patient_id)
    return session.scalar(_ERASURES.where(AuditEvent.study_uid.in_(study_uids)).limit(1)) is not None


def was_study_erased(session: Session, which: str) -> bool:
    """By its number or its UID."""
    events = session.scalars(_ERASURES)
    return any(which in (event.study_uid, str(json.loads(event.detail).get("study_number"))) for event in events)


def folders_of(study_uid: str, settings: Settings) -> list[Path]:
    return [Spool(settings.spool_dir).folder(study_uid), settings.data_dir / result_files.folder_of(study_uid)]


def _plan(
    session: Session, studies: list[Study], study_uids: set[str], is_erased: IsErased, settings: Settings
) -> ErasurePlan:
    plan = ErasurePlan(studies)
    for study_uid in sorted(study_uids):
        under_uid = studies_under(session, study_uid)
        if any(study not in studies for study in under_uid):
            _add_shared(plan, under_uid, is_erased, settings)
        elif under_uid:
            plan.study_uids.append(study_uid)
    erased_ids = [study.id for study in studies]
    compared = select(Revision).where(Revision.prior_id.in_(erased_ids), Revision.study_id.not_in(erased_ids))
    for revision in session.scalars(compared.order_by(Revision.id)):
        if revision in plan.revisions:
            continue
        if priors.is_unlinked(session, revision):
            plan.revisions.append(revision)
        else:
            plan.compared.append(revision)
    plan.touched = list(dict.fromkeys([*plan.touched, *(revision.study for revision in plan.revisions)]))
    plan.retrievals = list(session.scalars(select(Retrieval).where(Retrieval.study_uid.in_(plan.study_uids))))
    return plan


def _add_shared(plan: ErasurePlan, under_uid: list[Study], is_erased: IsErased, settings: Settings) -> None:
    """A UID under which a study stays. Its files lie together, so each is asked whose it is."""
    staying = [study for study in under_uid if study not in plan.studies]
    loses_a_study = len(staying) < len(under_uid)
    before = len(plan.files), len(plan.revisions), len(plan.notes)
    for path in sorted(Spool(settings.spool_dir).folder(staying[0].uid).glob("*/*")):
        order = _order_in(path)
        is_staying = order is not None and study_for(order, under_uid) in staying
        if (order and is_erased(order.patient)) or (loses_a_study and not is_staying):
            plan.files.append(path)
    for revision in (revision for study in staying for revision in study.revisions):
        if is_erased(revision.patient):
            plan.revisions.append(revision)
            continue
        for item in revision.objects:
            order = _order_in(settings.data_dir / item.path) if item.rejects else None
            if order and is_erased(order.patient):
                plan.notes.append(item)
    if before != (len(plan.files), len(plan.revisions), len(plan.notes)):
        plan.touched += staying


def _order_in(path: Path) -> OrderIdentity | None:
    """None if the file cannot say."""
    try:
        return order_of(dcmread(path, stop_before_pixels=True, force=True))
    except Exception as error:  # A damaged file can fail anywhere in the parser.
        if trouble_of(error):
            raise
        return None
