"""A report as it is kept and sent: its DICOM objects, and its summary as JSON."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields
from io import BytesIO
from typing import Any

from pydicom import Dataset

from pulmonode.dicom_node.objects.context import Finding, Predecessor, ResultContext
from pulmonode.dicom_node.objects.gsps import build_gsps
from pulmonode.dicom_node.objects.pictures import build_document, build_key_images
from pulmonode.dicom_node.objects.seg import build_seg
from pulmonode.dicom_node.objects.sr import build_sr
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.config.choices import Output, object_name
from pulmonode.plugin.export.key_images import key_images
from pulmonode.plugin.export.mpr import MprView
from pulmonode.schema.reasons import Status

_NOT_IN_JSON = {"box", "mask", "key_slice"}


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
        return self.report.refusal.status if self.report.refusal else Status.ANALYZED


def written(report: ResultContext, volume: Volume | None, outputs: Collection[Output]) -> Result:
    """The SR and SEG are always made, as they are the record."""
    seg, view = build_seg(report) if report.findings else None, MprView(volume, report.findings) if volume else None
    datasets: list[Dataset] = [seg] if seg else []
    if Output.KEY_IMAGES in outputs:
        datasets += build_key_images(report, key_images(report, view))
    if Output.GSPS in outputs and report.findings:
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


def as_json(report: ResultContext | None) -> dict[str, Any]:
    """The part of findings.json that a review changes."""
    findings, comparison, guidance = (
        (report.findings, report.comparison, report.guidance) if report else ([], None, None)
    )
    return {
        "nodules": list(map(_nodule, findings)),
        "comparison": comparison and asdict(comparison),
        "guidance": guidance and asdict(guidance),
    }


def _nodule(finding: Finding) -> dict[str, Any]:
    values = {item.name: getattr(finding, item.name) for item in fields(finding) if item.name not in _NOT_IN_JSON}
    return values | {"mean_diameter_mm": finding.mean_diameter_mm, "change": finding.change and asdict(finding.change)}
