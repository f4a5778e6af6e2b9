"""A revision copied out of the database, so that no transaction waits while its files are read."""

from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, dcmread

from pulmonode.dicom_node.identity import PatientIdentity, identity, same_patient
from pulmonode.dicom_node.objects.seg import read_masks
from pulmonode.dicom_node.series.files import Series
from pulmonode.dicom_node.series.pixels import decode
from pulmonode.dicom_node.series.spool import Spool
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.dicom_node.series.stacks import build_stack, find_fault
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.analysis.outlines import segment_of
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import Revision
from pulmonode.plugin.workflow.results.copies import choose_copies
from pulmonode.plugin.workflow.results.received import as_series, read_received
from pulmonode.plugin.workflow.results.result_files import find_object
from pulmonode.plugin.workflow.results.revisions import Basis
from pulmonode.schema.findings import Finding, Findings
from pulmonode.schema.segment import Segment

PURGED = "the images have been purged: send or retrieve the study again"
CHANGED = "the images have changed since this result was made"


@dataclass(frozen=True)
class LoadedRevision:
    """`nodules` are all that were found, the rejected ones too."""

    stack: Stack
    volume: Volume
    nodules: list[Finding]
    segments: dict[int, Segment]


@dataclass(frozen=True)
class StoredRevision:
    """`seg` is that of the model's own analysis, which has every nodule."""

    id: int
    study_uid: str
    patient: PatientIdentity
    findings: Findings
    basis: Basis
    images: list[Path]
    sr: Path | None
    seg: Path | None

    @classmethod
    def of(cls, revision: Revision, settings: Settings) -> "StoredRevision":
        study_uid = revision.study.uid
        spool = Spool(settings.spool_dir)
        if revision.images is None:
            images = spool.files(study_uid, revision.series.uid)
        else:
            images = [spool.folder(study_uid) / name for name in revision.images]
        return cls(
            id=revision.id,
            study_uid=study_uid,
            patient=revision.patient,
            findings=revision.findings,
            basis=Basis.of(revision),
            images=images,
            sr=find_object(revision, "sr", settings),
            seg=find_object(revision.analysis or revision, "seg", settings),
        )

    def identity(self) -> Dataset:
        """The one that its fingerprint was taken under."""
        if self.basis.identity_json:
            return Dataset.from_json(self.basis.identity_json)
        return identity(self.source_header())

    def source_header(self) -> Dataset:
        """What its SR says of the patient, the study and one source image. This outlasts the purge."""
        assert self.sr
        sr = dcmread(self.sr)
        series = sr.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence[0]
        header = identity(sr)
        header.SeriesInstanceUID = series.SeriesInstanceUID
        header.SOPClassUID = series.ReferencedSOPSequence[0].ReferencedSOPClassUID
        header.SOPInstanceUID = series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        return header

    def segments_on(self, stack: Stack, volume: Volume) -> dict[int, Segment]:
        """Releases up to 0.2.0 kept the outlines in the SEG alone."""
        if self.basis.segments is not None:
            return self.basis.segments
        masks = read_masks(self.seg, stack) if self.seg else []
        if masks is None:
            raise UserError(CHANGED)
        segments = {}
        for finding, (box, mask) in zip(self.findings.all_nodules, masks, strict=True):
            segments[finding.number] = segment_of(volume, box, mask)
        return segments

    def open_stack(self) -> tuple[Series, Stack]:
        """From the headers alone."""
        found = read_series(self.study_uid, self.images, self.patient)
        if not found:
            raise UserError(PURGED)
        stack = build_stack(found[0], self.findings.part)
        if not isinstance(stack, Stack):  # A stack that was sent again without the others has no name.
            stack = build_stack(found[0])
        if not isinstance(stack, Stack) or find_fault(stack) or self.findings.slices not in (None, len(stack.slices)):
            raise UserError(CHANGED)
        return found[0], stack

    def open(self) -> LoadedRevision:
        _, stack = self.open_stack()
        pixels = decode(stack)
        if pixels.fault:
            raise UserError(CHANGED)
        volume = Volume(pixels.hu, stack.affine)
        return LoadedRevision(pixels.stack, volume, self.findings.all_nodules, self.segments_on(stack, volume))


def read_series(study_uid: str, paths: list[Path], patient: PatientIdentity) -> list[Series]:
    """One patient's sound images among these files of the spool."""
    current = []
    for folder in dict.fromkeys(path.parent for path in paths):
        present = [path for path in paths if path.parent == folder and path.exists()]
        sound = [file for file in read_received(present, folder.name, Dataset()) if not file.damaged]
        current += choose_copies([file for file in sound if same_patient(file.order.patient, patient)]).current
    return as_series(study_uid, current)
