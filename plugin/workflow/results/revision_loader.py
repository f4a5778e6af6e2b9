"""Open a stored analysis again: its images from the spool, and its outlines from its SEG."""

from dataclasses import dataclass
from pathlib import Path

from pulmonode.dicom_node.identity import OrderIdentity, without_superseded
from pulmonode.dicom_node.objects.seg import read_masks
from pulmonode.dicom_node.series import files
from pulmonode.dicom_node.series.pixels import decode
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.dicom_node.series.stacks import build_stack, find_fault
from pulmonode.models.imaging.measure import axial_axes
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import Revision
from pulmonode.schema.findings import Finding
from pulmonode.schema.segment import Segment
from pulmonode.schema.series_part import SeriesPart

_CHANGED = "the images have changed since this result was made"


@dataclass(frozen=True)
class LoadedRevision:
    stack: Stack
    volume: Volume
    nodules: list[Finding]
    segments: dict[int, Segment]


@dataclass(frozen=True)
class RevisionRef:
    """What it takes to open a revision, copied out of the database so that no transaction waits for the decoding."""

    images: list[Path]
    patient: OrderIdentity
    seg: Path | None
    nodules: list[Finding]
    part: SeriesPart | None

    @classmethod
    def of(cls, revision: Revision, settings: Settings) -> "RevisionRef":
        study = revision.study
        return cls(
            Spool(settings.spool_dir).files(study.uid, revision.series.uid),
            study.patient,
            next((settings.data_dir / item.path for item in revision.objects if item.kind == "seg"), None),
            revision.findings.nodules,
            revision.findings.part,
        )

    def open(self) -> LoadedRevision:
        if not (studies := files.find_series(self.images).studies):
            raise UserError("the images have been purged: send or retrieve the study again")
        ((series, *_),) = studies.values()
        stack = build_stack(without_superseded(series, self.patient), self.part)
        if not isinstance(stack, Stack) or find_fault(stack) or (pixels := decode(stack)).fault:
            raise UserError(_CHANGED)
        if (masks := read_masks(self.seg, stack) if self.seg else []) is None:
            raise UserError(_CHANGED)
        volume = Volume(pixels.hu, stack.affine)
        segments = {}
        for finding, (box, mask) in zip(self.nodules, masks, strict=True):
            key_slice = round(volume.to_index(axial_axes(volume.crop(box), mask).long_ends_lps_mm[0])[0])
            segments[finding.number] = Segment(box, mask, key_slice)
        return LoadedRevision(pixels.stack, volume, self.nodules, segments)
