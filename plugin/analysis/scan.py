"""A CT volume that is ready to analyse, whatever it was read from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import numpy as np
from scipy import ndimage

from pulmonode.dicom_node.identity import PatientIdentity
from pulmonode.models.imaging.lobes import ChestLobes
from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.volume import Volume
from pulmonode.models.pipeline import Nodule
from pulmonode.schema.findings import Provenance
from pulmonode.schema.reasons import NotAnalyzed, Reason
from pulmonode.schema.series_part import SeriesPart

THIN_MM = 2.5
NO_LUNGS = NotAnalyzed(Reason.NO_LUNGS, "the images show no lungs")
_EDGE_MM = 6
_CUT_AREA_MM2 = 2000


@dataclass(frozen=True, kw_only=True)
class Scan:
    """The voxels, and what the source says about them. A research format says little, so the rest has defaults."""

    source: Volume
    """On the source's own grid, with axial slices along the first axis. Nodules are outlined and measured on it."""
    chest: Chest
    thickness_mm: float
    slices: int | None = None
    """How many slices the volume was made from, where that is not its length."""
    part: SeriesPart | None = None
    provenance: Provenance = field(default_factory=Provenance)
    image_numbers: Sequence[int | None] = ()
    """The InstanceNumber of each slice."""
    frame_numbers: Sequence[int | None] = ()
    """Each slice's frame in its image, where that has many."""
    source_warnings: Sequence[str] = ()
    """What the reader of the files found amiss."""
    patient: PatientIdentity | None = None
    scanned_at: datetime | None = None
    age_years: int | None = None
    sex: str | None = None
    """DICOM's letter."""
    descriptions: Sequence[str] = ("",)
    """What the exam was called. A guidance rule is chosen by it."""
    nodules: list[Nodule] | None = None
    """What the networks found in it, if they have run ahead of the analysis."""

    @cached_property
    def lungs_whole(self) -> bool:
        return self.chest.lungs_whole and _lung_at_padding_mm2(self.source, self.chest) < _CUT_AREA_MM2

    @cached_property
    def lobes(self) -> ChestLobes:
        return ChestLobes(self.chest)

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if not self.lungs_whole:
            warnings.append("only part of the lungs is covered, so nodules elsewhere are not excluded")
        if self.thickness_mm > THIN_MM + 0.01:
            warnings.append(
                f"slices are {self.thickness_mm:g} mm thick, over {THIN_MM:g} mm, so small nodules may be missed"
            )
        return [*warnings, *self.source_warnings]


def _lung_at_padding_mm2(source: Volume, chest: Chest) -> float:
    """How much lung a round field cuts through. Padding, unlike air, has exactly one value in every slice."""
    stride = np.maximum(_EDGE_MM / 3 / source.spacing_mm[1:], 1).astype(int)
    sample = source.hu[:: max(len(source.hu) // 12, 1), :: stride[0], :: stride[1]]
    is_padding = (sample == sample[0]).all(axis=0) & (sample[0] <= -1000)
    regions, _ = ndimage.label(is_padding)
    is_padding &= np.isin(regions, regions[np.ix_([0, -1], [0, -1])])
    if not is_padding.any():
        return 0
    distances_mm = ndimage.distance_transform_edt(~is_padding, stride * source.spacing_mm[1:])
    lung_voxels = chest.lungs.sum(axis=0)
    columns = np.insert(np.argwhere(lung_voxels), 0, len(chest.lungs) // 2, axis=1)
    pixels = np.round(source.to_index(chest.coarse.to_lps(columns))[:, 1:] / stride).astype(int)
    at_edge = distances_mm[tuple(pixels.clip(0, np.array(is_padding.shape) - 1).T)] <= _EDGE_MM
    return float(lung_voxels[lung_voxels > 0][at_edge].sum() * chest.coarse.voxel_mm3 / _EDGE_MM)
