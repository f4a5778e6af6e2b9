"""Volumes in the research formats that SimpleITK reads: NIfTI, MetaImage and NRRD."""

from typing import TYPE_CHECKING

import numpy as np

from pulmonode.models.imaging.volume import Floats, Volume

if TYPE_CHECKING:
    import SimpleITK as sitk

IMAGE_SUFFIXES = (".mhd", ".mha", ".nii", ".nii.gz", ".nrrd", ".nhdr")


def image_name(file_name: str) -> str | None:
    """The name without its suffix, or None if that is not a research format's."""
    if file_name.startswith("._"):  # What macOS leaves beside each file on a foreign disk.
        return None
    suffix = next((suffix for suffix in IMAGE_SUFFIXES if file_name.lower().endswith(suffix)), None)
    return file_name[: -len(suffix)] if suffix else None


def affine_of(image: "sitk.Image") -> Floats:
    """From an index into the image's array to LPS millimetres."""
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())[:, ::-1]
    affine[:3, 3] = image.GetOrigin()
    return affine


def to_volume(image: "sitk.Image") -> Volume:
    import SimpleITK as sitk  # It is slow to import, and DICOM does without it.

    values = sitk.GetArrayViewFromImage(image)
    hu = np.empty(values.shape, np.int16)
    for index, plane in enumerate(values):
        hu[index] = np.nan_to_num(np.rint(plane.astype(np.float32)), nan=-1024).clip(-1024, 32767)
    return Volume(hu, affine_of(image))
