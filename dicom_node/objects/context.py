"""What the SR and SEG writers are given, and the source headers that they share."""

import re
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from pulmonode import __version__
from pulmonode.dicom_node import PRODUCT
from pulmonode.dicom_node.identity import identity
from pulmonode.dicom_node.provenance import frame_number_of
from pulmonode.dicom_node.series.files import text
from pulmonode.dicom_node.series.frames import Frame
from pulmonode.dicom_node.series.stack import Stack
from pulmonode.schema.findings import Finding, Findings
from pulmonode.schema.reasons import NotAnalyzed
from pulmonode.schema.segment import Segment


@dataclass(frozen=True)
class Predecessor:
    """An object of an earlier revision that has left, and so may be in an archive."""

    revision: int
    series_uid: str
    sop_uid: str


@dataclass(frozen=True)
class ResultContext:
    """One revision of a study's result, with the source that it is written for.

    `segments` are by the nodules' numbers, and `predecessors` by kind. A refusal has no stack.
    """

    findings: Findings
    header: Dataset
    size_range_mm: tuple[int, int]
    stack: Stack | None = None
    segments: dict[int, Segment] = field(default_factory=dict)
    revision: int = 1
    predecessors: dict[str, Predecessor] = field(default_factory=dict)

    @property
    def nodules(self) -> list[Finding]:
        return self.findings.reported

    @property
    def refusal(self) -> NotAnalyzed | None:
        return self.findings.refusal

    @property
    def replaces(self) -> int | None:
        """The last revision that left. Nobody has seen one that was held."""
        return max((predecessor.revision for predecessor in self.predecessors.values()), default=None)

    @property
    def stamp(self) -> str:
        """What every picture says."""
        parts = [f"Revision {self.revision}"]
        if self.replaces:
            parts.append(f"replaces {self.replaces}")
        if self.findings.review:
            parts.append("reviewed")
        return f"{', '.join(parts)}: unverified research output, not for diagnosis"

    @cached_property
    def identity(self) -> Dataset:
        return identity(self.header)

    @cached_property
    def frame_of_reference_uid(self) -> str:
        made_up = uid.generate_uid(entropy_srcs=[text(self.header, "SeriesInstanceUID")])
        return text(self.header, "FrameOfReferenceUID") or made_up

    @property
    def reviewer_name(self) -> str | None:
        """The reviewer's user name as a DICOM person name, which has it as the family name."""
        review = self.findings.review
        return re.sub(r"[\\^=]", " ", review.reviewer)[:63] + "^" if review else None

    @property
    def algorithm_version(self) -> str:
        return f"{__version__} model {self.findings.model_version}"

    def new_series(self, number: int, what: str) -> dict[str, Any]:
        """The arguments that every highdicom object takes. Viewers show the description, so it says the most."""
        replaces = f" r{self.revision} replaces r{self.replaces}" if self.replaces else ""
        kind = "research, reviewed" if self.findings.review else "research"
        return {
            "series_instance_uid": uid.generate_uid(None),
            "sop_instance_uid": uid.generate_uid(None),
            "series_number": 9000 + 10 * self.revision + number,
            "instance_number": 1,
            "series_description": f"{PRODUCT} {what} ({kind}){replaces}"[:64],
            "manufacturer": PRODUCT,
            "manufacturer_model_name": PRODUCT,
            "software_versions": self.algorithm_version,
            "device_serial_number": "0",
            "content_qualification": "RESEARCH",
        }

    def source(self, header: Dataset) -> Dataset:
        """A clean stand-in for a source image, for highdicom to copy from and refer to."""
        source = Dataset({tag: copy(element) for tag, element in self.identity.items()})
        source.SOPClassUID, source.SOPInstanceUID = sop_uids(header)
        source.SeriesInstanceUID = text(header, "SeriesInstanceUID")
        source.Modality = "CT"
        return source

    def source_slice(self, frame: Frame) -> Dataset:
        """The same with one frame's geometry, as a single-frame image would hold it."""
        assert self.stack
        source = self.source(frame.image.header)
        source.FrameOfReferenceUID = self.frame_of_reference_uid
        source.Rows, source.Columns = frame.shape
        source.ImagePositionPatient = decimals(frame.position_mm)
        source.ImageOrientationPatient = decimals(self.stack.frames[0].orientation)
        source.PixelSpacing = decimals(self.stack.frames[0].pixel_mm)
        source.SliceThickness, source.SpacingBetweenSlices = decimals(
            np.round([frame.thickness_mm or self.stack.step_mm, self.stack.grid_step_mm], 6)
        )
        return source


def sop_uids(header: Dataset) -> tuple[str, str]:
    return text(header, "SOPClassUID") or uid.CTImageStorage, text(header, "SOPInstanceUID")


def frame_numbers(frame: Frame) -> list[int] | None:
    """What a reference to this frame must add to its image's UID."""
    number = frame_number_of(frame)
    return [number] if number else None


def decimals(numbers: NDArray[np.float64]) -> list[str]:
    return [format_number_as_ds(float(number)) for number in numbers]
