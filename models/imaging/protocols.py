"""Simulate other ways of scanning a patient, from a volume at 1 mm."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pulmonode.models.imaging.volume import Volume, regrid


@dataclass(frozen=True)
class Protocol:
    """Nodules under `least_mm` are not expected to be found with it."""

    name: str
    thickness_mm: int = 1
    noise_hu: float = 0
    half_voxel_shift: bool = False
    least_mm: float = 0

    def scan(self, volume: Volume, rng: Generator) -> Volume:
        hu = volume.hu.astype(np.float32)
        affine = volume.affine
        if self.half_voxel_shift:
            hu = (hu[1:] + hu[:-1]) / 2
            hu = (hu[:, 1:] + hu[:, :-1]) / 2
            hu = (hu[:, :, 1:] + hu[:, :, :-1]) / 2
            affine = regrid(affine, 1, 0.5)
        step = self.thickness_mm
        if step > 1:
            hu = hu[: len(hu) // step * step].reshape(-1, step, *hu.shape[1:]).mean(axis=1)
            affine = regrid(affine, (step, 1, 1), ((step - 1) / 2, 0, 0))
        if self.noise_hu:
            hu += self.noise_hu * rng.standard_normal(hu.shape, np.float32)
        return Volume(hu.round().astype(np.int16), affine)


AS_SCANNED = Protocol("as scanned")
SIMULATED = (
    Protocol("3 mm slices", thickness_mm=3, least_mm=5),
    Protocol("5 mm slices", thickness_mm=5, least_mm=8),
    Protocol("low dose", noise_hu=60),
)
REPEAT = Protocol("repeat", noise_hu=20, half_voxel_shift=True)
