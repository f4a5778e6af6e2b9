"""Lay an earlier chest over the current one: a shift, an affine fit and then demons, all on the 3 mm grid."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage, signal

from pulmonode.models.imaging.lungs import Chest
from pulmonode.models.imaging.morphology import dilate, erode
from pulmonode.models.imaging.sampling import COARSE_MM
from pulmonode.models.imaging.volume import Bools, Floats, Volume, bounding_box

MIN_CORRELATION = 0.35  # Different patients reach about 0.15, and simulated pairs over 0.9.
_MIN_SHARED_ML = 300
_LEVELS_HU = (-1000, 100)
_DEMONS = ((4, 40), (2, 40), (1, 15))  # Shrink factors, and iterations at each.


@dataclass(frozen=True)
class Registration:
    """`correlation` is that of the vessels' pattern in the lung that both scans show."""

    transform: sitk.Transform
    correlation: float

    @property
    def is_acceptable(self) -> bool:
        return self.correlation >= MIN_CORRELATION

    def to_prior(self, lps_mm: Floats) -> Floats:
        return np.array(self.transform.TransformPoint(np.asarray(lps_mm, float).tolist()))

    def to_current(self, prior_lps_mm: Floats, start: Floats) -> Floats:
        """The inverse, found by iteration. The transform is close to a shift, so that converges."""
        lps_mm = np.array(start, float)
        for _ in range(60):
            lps_mm += 0.5 * (prior_lps_mm - self.to_prior(lps_mm))
        return lps_mm


def register(current: Chest, prior: Chest) -> Registration:
    """Only fixed numbers of iterations are run, so the time is bounded."""
    box = bounding_box(dilate(current.region, 3))
    fixed = _image(current.coarse.volume().crop(box))
    moving = _image(prior.coarse.volume())
    try:
        affine = _fit_affine(fixed, moving, _shift(current, prior), _mask(dilate(current.region, 1)[box], fixed))
        seen = sitk.Resample(moving * 0 + 1, fixed, affine, sitk.sitkNearestNeighbor)
        # Where the prior shows nothing, it is given the current scan's own voxels, which pull nowhere.
        field = _demons(fixed, sitk.Resample(moving, fixed, affine) * seen + fixed * (1 - seen))
    except RuntimeError:  # ITK's word for scans that do not overlap.
        return Registration(sitk.Transform(), 0)
    transform = sitk.CompositeTransform([affine, sitk.DisplacementFieldTransform(field)])
    warped = sitk.GetArrayFromImage(sitk.Resample(moving, fixed, transform, sitk.sitkLinear, -1))
    return Registration(transform, _correlation(sitk.GetArrayFromImage(fixed), warped, current.lungs[box]))


def _image(volume: Volume) -> sitk.Image:
    low, high = _LEVELS_HU
    image = sitk.GetImageFromArray((volume.hu.clip(low, high).astype(np.float32) - low) / (high - low))
    image.SetSpacing(volume.spacing_mm[::-1].tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())
    image.SetDirection((volume.affine[:3, :3] / volume.spacing_mm)[:, ::-1].ravel().tolist())
    return image


def _mask(mask: Bools, like: sitk.Image) -> sitk.Image:
    image = sitk.GetImageFromArray(mask.astype(np.uint8))
    image.CopyInformation(like)
    return image


def _shift(current: Chest, prior: Chest) -> sitk.AffineTransform:
    """The shift at which lung meets most lung and least tissue. Centroids would mislead if one scan stops short."""
    pattern = _lung_pattern(current)
    scores = signal.correlate(_lung_pattern(prior), pattern, "full", "fft")
    cells = 2 * (np.array(np.unravel_index(scores.argmax(), scores.shape)) - np.array(pattern.shape) + 1)
    middle = np.argwhere(current.lungs).mean(axis=0)
    transform = sitk.AffineTransform(3)
    transform.SetCenter(current.coarse.to_lps(middle).tolist())
    transform.SetTranslation((prior.coarse.to_lps(middle + cells) - current.coarse.to_lps(middle)).tolist())
    return transform


def _lung_pattern(chest: Chest) -> Floats:
    """1 in the lungs and -0.5 in the tissue around them, at half the resolution."""
    wall = chest.tissue & dilate(chest.lungs, 4)
    return np.asarray(chest.lungs.astype(np.float32) - 0.5 * wall)[::2, ::2, ::2]


def _fit_affine(fixed: sitk.Image, moving: sitk.Image, start: sitk.AffineTransform, mask: sitk.Image) -> sitk.Transform:
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMeanSquares()
    method.SetMetricFixedMask(mask)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.01, 60, gradientMagnitudeTolerance=1e-9)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 3])
    method.SetSmoothingSigmasPerLevel([8, 4])
    method.SetInitialTransform(start)
    fitted: sitk.Transform = method.Execute(fixed, moving)
    return fitted


def _demons(fixed: sitk.Image, moving: sitk.Image) -> sitk.Image:
    field = sitk.Image(fixed.GetSize(), sitk.sitkVectorFloat64)
    field.CopyInformation(fixed)
    for shrink, iterations in _DEMONS:
        small_fixed = sitk.BinShrink(fixed, [shrink] * 3)
        small_moving = sitk.BinShrink(moving, [shrink] * 3)
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(iterations)
        demons.SetStandardDeviations(1.5)
        start = sitk.Resample(field, small_fixed, useNearestNeighborExtrapolator=True)
        field = demons.Execute(small_fixed, small_moving, start)
    return field


def _correlation(fixed: Floats, warped: Floats, lungs: Bools) -> float:
    """Any two chests can be bent to the same outline. Only one patient's have the same vessels."""
    inside = erode(lungs & (warped >= 0), 2)
    if inside.sum() * COARSE_MM**3 < 1000 * _MIN_SHARED_ML:
        return 0.0
    details = [
        (ndimage.gaussian_filter(image, 0.6) - ndimage.gaussian_filter(image, 1.5))[inside] for image in (fixed, warped)
    ]
    return float(np.nan_to_num(np.corrcoef(*details)[0, 1]))
