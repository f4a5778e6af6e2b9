"""A revision's pictures, which are drawn after its SR and SEG have been recorded and can leave."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy.orm import Session

from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.models.config import SIZE_RANGE_MM
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin import audit
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import Pictures, Revision
from pulmonode.plugin.export.outputs import Result, written_pictures
from pulmonode.plugin.workflow.results import result_files
from pulmonode.plugin.workflow.results.revisions import object_row
from pulmonode.plugin.workflow.results.stored import StoredRevision
from pulmonode.schema.outputs import Output

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subject:
    """What the pictures show. A refusal has no volume."""

    report: ResultContext
    volume: Volume | None


def reopen(stored: StoredRevision, number: int) -> Subject | None:
    """For a run that follows one which broke off between the report and its pictures."""
    if stored.findings.refusal:
        return Subject(ResultContext(stored.findings, stored.source_header(), SIZE_RANGE_MM, revision=number), None)
    try:
        opened = stored.open()
    except UserError as error:
        log.error("the pictures of a revision are left out: %s", error)
        return None
    header = opened.stack.slices[0].image.header
    report = ResultContext(stored.findings, header, SIZE_RANGE_MM, opened.stack, opened.segments, revision=number)
    return Subject(report, opened.volume)


def draw(subject: Subject, outputs: Collection[Output], study_uid: str, settings: Settings) -> Result:
    """Draw the pictures, and write their files."""
    return result_files.write(written_pictures(subject.report, subject.volume, outputs), study_uid, {}, settings)


def record(session: Session, revision: Revision, drawn: Result | None, settings: Settings) -> None:
    """With nothing `drawn`, the revision goes without."""
    if not drawn or not drawn.objects:
        revision.pictures = None
        return
    revision.objects += [object_row(revision.study, drawn, encoded, settings) for encoded in drawn.objects]
    revision.pictures = Pictures.DRAWN
    audit.record(
        session,
        audit.Action.DRAW,
        revision.study,
        series_uid=revision.series.uid,
        model_version=revision.model_version,
        revision=revision.number,
        objects={encoded.name: encoded.sop_uid for encoded in drawn.objects},
    )
