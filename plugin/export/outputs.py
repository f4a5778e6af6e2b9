"""A report as it is kept and sent: its DICOM objects."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from io import BytesIO
from pkgutil import resolve_name

from pydicom import Dataset

from pulmonode.dicom_node.objects.context import Predecessor, ResultContext
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.config.logs import describe
from pulmonode.plugin.export.writers import Materials
from pulmonode.schema.outputs import PICTURE_OUTPUTS, RECORD_OUTPUTS, Output, object_name
from pulmonode.schema.reasons import Status
from pulmonode.schema.trouble import trouble_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class History:
    """What a new revision takes from those before it. `predecessors` has the latest object of each kind."""

    revision: int = 0
    predecessors: dict[str, Predecessor] = field(default_factory=dict)
    centers_lps_mm: dict[str, tuple[float, ...]] = field(default_factory=dict)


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
    """The objects are in the order of sending: the SEG, the SR that refers to it, and the pictures."""

    report: ResultContext
    objects: list[Encoded]

    @property
    def status(self) -> Status:
        return self.report.findings.status

    def with_timings(self, seconds: dict[str, float]) -> "Result":
        """Timings include the writing, so they come last."""
        return replace(self, report=replace(self.report, findings=self.report.findings.with_timings(seconds)))


def written(report: ResultContext, volume: Volume | None, outputs: Collection[Output]) -> Result:
    """The DICOM objects among the outputs. The SR and SEG are always made, as they are the record."""
    return _write_all(Materials(report, volume), RECORD_OUTPUTS.union(outputs))


def written_pictures(report: ResultContext, volume: Volume | None, outputs: Collection[Output]) -> Result:
    """The others alone, for a report whose SR and SEG have gone ahead."""
    return _write_all(Materials(report, volume), PICTURE_OUTPUTS.intersection(outputs))


def _write_all(materials: Materials, outputs: Collection[Output]) -> Result:
    objects: list[Encoded] = []
    for output in Output:
        if output.kind and output in outputs:
            objects += _write(output, materials)
    return Result(materials.report, objects)


def _write(output: Output, materials: Materials) -> list[Encoded]:
    """A fault in drawing a picture costs that output, and not the record."""
    try:
        return [encode(dataset) for dataset in resolve_name(output.writer)(materials)]
    except Exception as error:
        if output in RECORD_OUTPUTS or trouble_of(error):
            raise
        log.error("%s could not be made, and is left out: %s", output, describe(error))
        return []


def encode(dataset: Dataset) -> Encoded:
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return Encoded(
        kind=dataset.Modality.lower(),
        series_uid=dataset.SeriesInstanceUID,
        series_number=int(dataset.SeriesNumber),
        series_description=dataset.SeriesDescription,
        sop_class_uid=dataset.SOPClassUID,
        sop_uid=dataset.SOPInstanceUID,
        instance_number=int(dataset.InstanceNumber),
        data=buffer.getvalue(),
    )
