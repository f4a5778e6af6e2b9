"""A CT volume that is ready to analyse, whatever it was read from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from pulmonode.dicom_node.identity import PatientIdentity
from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.volume import Volume
from pulmonode.schema.findings import Provenance

THIN_MM = 2.5


@dataclass(frozen=True, kw_only=True)
class Scan:
    """The voxels, and what the source says about them. A research format says little, so the rest has defaults."""

    source: Volume
    """On the source's own grid, with axial slices along the first axis. Nodules are outlined and measured on it."""
    chest: Chest
    thickness_mm: float
    provenance: Provenance = field(default_factory=Provenance)
    image_numbers: Sequence[int | None] = ()
    """The InstanceNumber of each slice."""
    source_warnings: Sequence[str] = ()
    """What the reader of the files found amiss."""
    patient: PatientIdentity | None = None
    scanned_at: datetime | None = None
    age_years: int | None = None
    descriptions: Sequence[str] = ("",)
    """What the exam was called. A guidance rule is chosen by it."""

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if not self.chest.lungs_whole:
            warnings.append("only part of the lungs is covered, so nodules elsewhere are not excluded")
        if self.thickness_mm > THIN_MM + 0.01:
            warnings.append(
                f"slices are {self.thickness_mm:g} mm thick, over {THIN_MM:g} mm, so small nodules may be missed"
            )
        return [*warnings, *self.source_warnings]
