"""The writers that `Output` names. Each makes a revision's DICOM objects of one kind, or none if it has no content."""

from functools import cached_property

from pydicom import Dataset

from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.dicom_node.objects.gsps import build_gsps
from pulmonode.dicom_node.objects.pdf import build_document
from pulmonode.dicom_node.objects.sc import build_key_images
from pulmonode.dicom_node.objects.seg import build_seg
from pulmonode.dicom_node.objects.sr import build_sr
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.export.key_images import key_images
from pulmonode.plugin.export.mpr import MprView


class Materials:
    """What the writers work from. What several of them need is made once."""

    def __init__(self, report: ResultContext, volume: Volume | None) -> None:
        self.report = report
        self.volume = volume

    @cached_property
    def view(self) -> MprView | None:
        return MprView(self.volume, self.report.nodules, self.report.segments) if self.volume else None

    @cached_property
    def seg(self) -> Dataset | None:
        return build_seg(self.report) if self.report.segments and self.report.nodules else None


def write_seg(materials: Materials) -> list[Dataset]:
    return [materials.seg] if materials.seg else []


def write_key_images(materials: Materials) -> list[Dataset]:
    return build_key_images(materials.report, key_images(materials.report, materials.view))


def write_gsps(materials: Materials) -> list[Dataset]:
    return [build_gsps(materials.report)] if materials.seg else []


def write_pdf(materials: Materials) -> list[Dataset]:
    from pulmonode.plugin.export.pdf import report_pdf  # ReportLab is slow to import.

    return [build_document(materials.report, report_pdf(materials.report, materials.view))]


def write_sr(materials: Materials) -> list[Dataset]:
    return [build_sr(materials.report, materials.seg)]
