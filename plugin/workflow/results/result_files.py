"""A revision's DICOM objects on the disk. They are written before the revision is recorded, and never again."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.series.spool import name_for, write_durably
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import DeliveryState, ResultObject, Revision, Study
from pulmonode.plugin.workflow.outbound.deliveries import NOTE

if TYPE_CHECKING:  # The receiver's process sweeps, and does without the writers' libraries.
    from pulmonode.plugin.export.outputs import Encoded, Result

Rejections = dict[str, list[Path]]
"""The files that a new revision replaces, for each choice of kinds that some destination is told about."""


def path_of(study_uid: str, result: "Result", encoded: "Encoded") -> Path:
    """Relative to the data folder."""
    return folder_of(study_uid) / f"r{result.report.revision}-{encoded.kind}-{encoded.sop_uid}.dcm"


def find_object(revision: Revision, kind: str, settings: Settings) -> Path | None:
    return next((settings.data_dir / item.path for item in revision.objects if item.kind == kind), None)


def rejections_for(study: Study, settings: Settings) -> Rejections:
    """Of the last revision that went out."""
    last = next((revision for revision in reversed(study.revisions) if went_out(revision)), None)
    rejections = {}
    for destination in settings.destinations_by_name.values():
        if last and destination.reject_replaced:
            kinds = settings.kinds_for(destination)
            paths = [settings.data_dir / item.path for item in last.objects if item.kind in kinds]
            if paths:
                rejections[" ".join(kinds)] = paths
    return rejections


def write(result: "Result", study_uid: str, rejections: Rejections, settings: Settings) -> "Result":
    """Write the result's objects, followed by the rejection notes."""
    from pulmonode.dicom_node.objects.rejection import build_rejection
    from pulmonode.plugin.export.outputs import encode

    notes = [replace(encode(build_rejection(paths)), rejects=kinds) for kinds, paths in rejections.items()]
    result = replace(result, objects=[*result.objects, *notes])
    for encoded in result.objects:
        write_durably(settings.data_dir / path_of(study_uid, result, encoded), encoded.data)
    return result


def discard(result: "Result", study_uid: str, settings: Settings) -> None:
    for encoded in result.objects:
        (settings.data_dir / path_of(study_uid, result, encoded)).unlink(missing_ok=True)


def sweep(session: Session, study_uid: str, settings: Settings) -> None:
    """Remove the files that no revision lists, which a killed process leaves.

    It needs the write lock. Whoever is still writing such files then finds them gone, and records nothing.
    """
    paths = session.scalars(select(ResultObject.path).join(Revision).join(Study).where(Study.uid == study_uid))
    listed = {Path(path).name for path in paths}
    for path in (settings.data_dir / folder_of(study_uid)).glob("*"):
        if path.name not in listed and path.suffix in (".dcm", ".partial"):
            path.unlink(missing_ok=True)


def went_out(revision: Revision) -> bool:
    """Whether a destination has it, or will have."""
    states = {delivery.state for item in revision.objects if item.kind != NOTE for delivery in item.deliveries}
    return not revision.held and states != {DeliveryState.CANCELLED}


def folder_of(study_uid: str) -> Path:
    """Relative to the data folder."""
    return Path("results", name_for(study_uid))
