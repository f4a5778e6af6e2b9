"""A generated chest CT with known nodules. It shows the plumbing, and says nothing about accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from pydicom import Dataset, FileMetaDataset, uid
from scipy import ndimage

from pulmonode.dicom_node.objects.context import decimals
from pulmonode.models.imaging.volume import Floats, Volume

_FIELD_MM = np.array([280.0, 340.0, 340.0])
_AIR = -1000
_LUNG = -860
_FAT = -100
_SOFT = 40
_BONE = 600


@dataclass(frozen=True)
class Ball:
    center_lps_mm: tuple[float, float, float]
    diameter_mm: float
    hu: int = _SOFT


NODULES = (Ball((-88, 22, 30), 16), Ball((92, 38, -20), 10), Ball((-72, -38, 58), 7))


def chest(nodules: Sequence[Ball] = NODULES, pixels: int = 448, step_mm: float = 1.5, lungs: bool = True) -> Volume:
    shape = np.array([int(_FIELD_MM[0] / step_mm), pixels, pixels])
    spacing_mm = np.array([step_mm, *_FIELD_MM[1:] / pixels])
    affine = np.eye(4)
    affine[:3, :3] = np.diag(spacing_mm)[::-1]
    affine[:3, 3] = (-(shape - 1) / 2 * spacing_mm)[::-1]
    volume = Volume(np.full(shape, _AIR, np.int16), affine)
    z, y, x = (
        ((i - (n - 1) / 2) * mm).astype(np.float32)
        for i, n, mm in zip(np.indices(shape.tolist(), sparse=True), shape, spacing_mm, strict=True)
    )
    rng = np.random.default_rng(0)

    def fill(where: np.ndarray, hu: int) -> None:
        np.copyto(volume.hu, hu, where=where)

    trunk = np.hypot(x / 160, y / 118)
    fill(trunk < 1, _FAT)
    fill(trunk < 0.93, _SOFT)
    fill((abs(trunk - 0.865) < 0.022) & ((z + 0.35 * y) % 27 < 11) & (abs(x) > 22), _BONE)
    fill((np.hypot(x, y - 62) < 18) & (z % 24 < 20), 300)
    for side in (-1, 1) if lungs else ():
        lung = ((x - side * 68) / 62) ** 2 + ((y - 4) / 86) ** 2 + (np.maximum(z + 40, 0) / 155) ** 3 < 1
        lung &= (z > -78 - ((x - side * 55) ** 2 + (y + 10) ** 2) / 190) & (trunk < 0.82) & (np.hypot(x, y - 62) > 27)
        lung &= ((x - 14) / 58) ** 2 + ((y + 28) / 50) ** 2 + ((z + 45) / 70) ** 2 > 1
        fill(lung, _LUNG)
        for direction in ((0.7, 0, 1), (1, 0.8, 0.2), (1, -0.7, 0.1), (0.7, 0.7, -0.9), (1, 0.1, -0.6)):
            _branch(volume, np.array([side * 12.0, 12, 5]), np.array(direction) * (side, 1, 1), 3.2, nodules, rng)
    for ball in nodules:
        _capsule(volume, np.array(ball.center_lps_mm), np.array(ball.center_lps_mm), ball.diameter_mm / 2, ball.hu)
    for plane in volume.hu:
        plane[:] = ndimage.gaussian_filter(plane + 40 * rng.standard_normal(plane.shape, np.float32), 0.7)
    return volume


def slices(volume: Volume) -> list[Dataset]:
    """A volume as the CT images of a new study."""
    study, series, frame = (uid.generate_uid(None) for _ in range(3))
    directions = volume.affine[:3, :3] / volume.spacing_mm
    images = []
    for index, plane in enumerate(volume.hu):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        image.SOPClassUID = uid.CTImageStorage
        image.SOPInstanceUID = uid.generate_uid(None)
        image.StudyInstanceUID = study
        image.SeriesInstanceUID = series
        image.FrameOfReferenceUID = frame
        image.PatientName = "Phantom^Chest"
        image.PatientID = "PHANTOM"
        image.AccessionNumber = "DEMO"
        image.StudyDate = "20000101"
        image.StudyTime = "120000"
        image.StudyID = "1"
        image.Modality = "CT"
        image.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
        image.SeriesNumber = 1
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = decimals(volume.to_lps([index, 0, 0]).round(4))
        image.ImageOrientationPatient = decimals(np.concatenate([directions[:, 2], directions[:, 1]]).round(6))
        image.SliceThickness, *_ = spacing = decimals(volume.spacing_mm.round(6))
        image.PixelSpacing = spacing[1:]
        image.RescaleSlope = 1
        image.RescaleIntercept = 0
        image.set_pixel_data(np.ascontiguousarray(plane), "MONOCHROME2", 16, generate_instance_uid=False)
        images.append(image)
    return images


def _branch(
    volume: Volume, start: Floats, heading: Floats, radius_mm: float, avoid: Sequence[Ball], rng: Generator
) -> None:
    """A vessel that forks and thins until it is too fine to see, or would touch a nodule."""
    end = start + heading / np.linalg.norm(heading) * (9 + 9 * radius_mm)
    path = np.linspace(start, end, 8)
    if radius_mm < 0.7 or any(
        np.linalg.norm(path - b.center_lps_mm, axis=1).min() < b.diameter_mm / 2 + 4 for b in avoid
    ):
        return
    # Drawn sharper than the voxels, a fine vessel would break up into dots.
    _capsule(volume, start, end, radius_mm, _SOFT, edge_mm=max(volume.spacing_mm.max(), 1))
    aside = rng.normal(0, 0.35, 3)
    for sign in (-1, 1):
        _branch(volume, end, heading / np.linalg.norm(heading) + sign * aside, 0.66 * radius_mm, avoid, rng)


def _capsule(volume: Volume, start: Floats, end: Floats, radius_mm: float, hu: int, edge_mm: float = 1) -> None:
    """Fill the lung within a radius of a line, with partial volume at the edge."""
    ends = volume.to_index([start, end])
    reach = (radius_mm + edge_mm + 1) / volume.spacing_mm
    low, high = (np.clip(end, 0, volume.hu.shape).astype(int) for end in (ends.min(0) - reach, ends.max(0) + reach + 1))
    part = volume.hu[tuple(map(slice, low, high))]
    offsets = volume.to_lps(np.moveaxis(np.indices(part.shape), 0, -1) + low) - start
    line = end - start
    along = np.clip(offsets @ line / (line @ line + 1e-9), 0, 1)
    depth_mm = radius_mm - np.linalg.norm(offsets - along[..., None] * line, axis=-1)
    share = np.clip(0.5 + depth_mm / edge_mm, 0, 1) * min(2 * radius_mm / edge_mm, 1) ** 2
    part[:] = np.where((part >= _LUNG) & (part != _FAT), np.maximum(part, _LUNG + share * (hu - _LUNG)), part)
