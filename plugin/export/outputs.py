"""A report as it is kept and sent: its DICOM objects."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from io import BytesIO

from pydicom import Dataset

from pulmonode.dicom_node.objects.context import Predecessor, ResultContext
from pulmonode.dicom_node.objects.gsps import build_gsps
from pulmonode.dicom_node.objects.pictures import build_document, build_key_images
from pulmonode.dicom_node.objects.seg import build_seg
from pulmonode.dicom_node.objects.sr import build_sr
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.config.choices import Output, object_name
from pulmonode.plugin.export.key_images import key_images
from pulmonode.plugin.export.mpr import MprView
from pulmonode.schema.reasons import Status


@dataclass(frozen=True)
class History:
    """What a new revision takes from those before it. `predecessors` has the latest object of each kind."""

    revision: int = 0
    predecessors: dict[str, Predecessor] = field(default_factory=dict)
    centers_lps_mm: dict[str, tuple[float, float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Encoded:
    kind: str
    series_uid: str
    series_number: int
    series_description: str
    sop_class_uid: str
    sop_uid: str
    instance_number: int
    data: bytes
    rejects: str | None = None

    @property
    def name(self) -> str:
        return object_name(self.kind, self.instance_number)


@dataclass(frozen=True)
class Result:
    """The objects are in the order of sending: the SR comes last, after the SEG that it refers to."""

    report: ResultContext
    objects: list[Encoded]

    @property
    def status(self) -> Status:
        return self.report.findings.status

    def with_timings(self, seconds: dict[str, float]) -> "Result":
        """Timings include the writing, so they come last."""
        return replace(self, report=replace(self.report, findings=self.report.findings.with_timings(seconds)))


def written(report: ResultContext, volume: Volume | None, outputs: Collection[Output]) -> Result:
    """The SR and SEG are always made, as they are the record."""
    seg, view = (
        build_seg(report) if report.nodules else None,
        MprView(volume, report.nodules, report.segments) if volume else None,
    )
    datasets: list[Dataset] = [seg] if seg else []
    if Output.KEY_IMAGES in outputs:
        datasets += build_key_images(report, key_images(report, view))
    if Output.GSPS in outputs and report.nodules:
        datasets.append(build_gsps(report))
    if Output.PDF in outputs:
        from pulmonode.plugin.export.pdf import one_page

        datasets.append(build_document(report, one_page(report, view)))
    return Result(report, [encode(dataset) for dataset in (*datasets, build_sr(report, seg))])


def encode(dataset: Dataset) -> Encoded:
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    series = dataset.SeriesInstanceUID, int(dataset.SeriesNumber), dataset.SeriesDescription
    return Encoded(
        dataset.Modality.lower(),
        *series,
        dataset.SOPClassUID,
        dataset.SOPInstanceUID,
        int(dataset.InstanceNumber),
        buffer.getvalue(),
    )
