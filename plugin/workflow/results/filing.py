"""Keep the study rows under one UID true to the images: a row for each patient, which follows its corrections."""

from collections.abc import Iterable, Sequence

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import OrderIdentity
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import Conflict, Revision, SeriesRow, SetAside, Study
from pulmonode.plugin.db.tables.identity import identity_columns
from pulmonode.plugin.workflow.results import corrections
from pulmonode.plugin.workflow.results.attribution import Attribution, Correction
from pulmonode.plugin.workflow.results.received import Received, is_volume, slices_of
from pulmonode.plugin.workflow.worklist import studies_under, study_for


def set_aside_files(session: Session, study_uid: str) -> set[tuple[str, int]]:
    """By name and stamp, so that a file that is sent again counts again."""
    rows = session.execute(select(SetAside.name, SetAside.stamp_ns).where(SetAside.study_uid == study_uid))
    return {(row.name, row.stamp_ns) for row in rows}


def owners_of(received: Iterable[Received], studies: Sequence[Study]) -> dict[OrderIdentity, Study | None]:
    """Each identity's row. A vague identity may fit two patients, and must not join them in one row."""
    known = {study.order for study in studies}
    orders = dict.fromkeys(file.order for file in sorted(received, key=lambda file: file.stamp_ns))
    owners: dict[OrderIdentity, Study | None] = {}
    for order in sorted(orders, key=lambda order: order not in known):
        taken = [study for other, study in owners.items() if not order.same_patient(other)]
        owners[order] = study_for(order, [study for study in studies if study not in taken])
    return owners


def file_images(session: Session, study_uid: str, received: Sequence[Received], attribution: Attribution) -> bool:
    """Take one step, and say whether anything changed. If so, the images have to be looked at anew."""
    studies = studies_under(session, study_uid)
    owners = owners_of(received, studies)
    withdrawn = {order for order, study in owners.items() if study and study.conflict == Conflict.WITHDRAWN}
    if withdrawn:
        _set_aside(session, study_uid, [file for file in received if file.order in withdrawn])
        return True
    if attribution.corrections or attribution.replaced:
        for correction in attribution.corrections:
            _follow(session, study_uid, correction, attribution)
            _set_aside(session, study_uid, correction.files)
        _set_aside(session, study_uid, attribution.replaced)
        return True
    return _add_rows(session, studies, attribution.live)


def _set_aside(session: Session, study_uid: str, files: Iterable[Received]) -> None:
    session.add_all(SetAside(study_uid=study_uid, name=file.name, stamp_ns=file.stamp_ns) for file in files)


def _follow(session: Session, study_uid: str, correction: Correction, attribution: Attribution) -> None:
    """A row goes with the images that its result was made from, or with its last images if it has no result."""
    studies = studies_under(session, study_uid)
    live = attribution.live
    source = study_for(correction.was, studies)
    header = _header_under(correction.now, live)
    if not source or not header:
        return
    target = study_for(correction.now, studies)
    keeps_images = any(study_for(file.order, studies) is source for file in live)
    latest = source.latest
    if latest and not latest.is_withdrawal:
        if _is_made_from(latest, correction, attribution.replaced) and not latest.disowned:
            corrections.correct(session, source, target, header, keeps_images)
    elif target is source or not keeps_images:
        corrections.correct(session, source, target, header, keeps_images)


def _header_under(order: OrderIdentity, live: Sequence[Received]) -> Dataset | None:
    return next((file.image.header for file in live if file.order == order), None)


def _is_made_from(revision: Revision, correction: Correction, replaced: Sequence[Received]) -> bool:
    """Its own files may have been replaced since by copies with the same pixels."""
    if revision.images is None:
        was = correction.was
        named = (revision.patient_id, revision.patient_name, revision.accession_number)
        is_named_so = named == (was.patient.id, was.patient.name, was.accession_number)
        return is_named_so and any(file.series_uid == revision.series.uid for file in correction.files)
    names = set(revision.images)
    if any(file.name in names for file in correction.files):
        return True
    slices = slices_of(file for file in replaced if file.name in names)
    return is_volume(file for file in replaced if file.name in names) and slices <= slices_of(correction.files)


def _add_rows(session: Session, studies: list[Study], live: Sequence[Received]) -> bool:
    """Intake makes the rows as a rule. A correction can leave some images without theirs."""
    models = {series.uid: series for study in studies for series in study.series}
    owners = owners_of(live, studies)
    changed = False
    for file in {(file.series_uid, file.order): file for file in live}.values():
        study = owners[file.order]
        if not study:
            study = Study(uid=studies[0].uid, **identity_columns(file.image.header))
            session.add(study)
            studies.append(study)
            owners = owners_of(live, studies)
        if not any(series.uid == file.series_uid for series in study.series):
            study.series.append(_copy_of(models[file.series_uid]))
            study.images_at = now()
            changed = True
    return changed


def _copy_of(series: SeriesRow) -> SeriesRow:
    return SeriesRow(
        uid=series.uid,
        is_ct=True,
        receiving=False,
        sender=series.sender,
        sender_address=series.sender_address,
        scanner=series.scanner,
        received_at=series.received_at,
    )
