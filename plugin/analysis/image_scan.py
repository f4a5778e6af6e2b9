"""Open a NIfTI, MetaImage or NRRD volume as a scan, with the checks that a DICOM series gets."""

import gzip
import math
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from pulmonode.dicom_node.series.hounsfield import find_misplaced
from pulmonode.dicom_node.series.stack import MAX_HELD_VOXELS
from pulmonode.dicom_node.series.stacks import MIN_SLICES, find_thick, find_too_large
from pulmonode.models.imaging.io import to_volume
from pulmonode.models.imaging.volume import Volume, upright
from pulmonode.models.pipeline import Pipeline
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.scan import NO_LUNGS, Scan
from pulmonode.schema.findings import Provenance
from pulmonode.schema.reasons import NotAnalyzed, Reason

_MAX_LABELS = 128


@dataclass(frozen=True, kw_only=True)
class ImageScan(Scan):
    as_stored: Volume
    """The same voxels in the file's own order of axes."""


def read_image_file(path: Path) -> sitk.Image | NotAnalyzed:
    """Its size is checked before its voxels are read."""
    if re.search(r"[\ud800-\udfff]", str(path)):  # SimpleITK would end the process.
        return NotAnalyzed(Reason.CORRUPT_HEADERS, "the file's path is not UTF-8: rename it")
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        refusal = _find_unfit(reader.GetSize(), reader.GetSpacing()) or _find_cut_short(path, reader)
        image: sitk.Image | NotAnalyzed = refusal or reader.Execute()
    except (RuntimeError, TypeError) as error:
        cause = str(error).strip().splitlines()[-1].replace(str(path), "the file")
        return NotAnalyzed(Reason.CORRUPT_PIXELS, f"the image cannot be read: {cause}")
    return image


def open_image(image: sitk.Image, provenance: Provenance, timer: Timer, pipeline: Pipeline) -> ImageScan | NotAnalyzed:
    with timer("read"):
        volume = checked_volume(image)
    if isinstance(volume, NotAnalyzed):
        return volume
    source = upright(volume)
    with timer("prepare"):
        chest = pipeline.prepare(source)
    if not chest.has_lungs:
        return NO_LUNGS
    thickness_mm = round(float(source.spacing_mm.max()), 2)
    return find_thick(thickness_mm) or ImageScan(
        source=source,
        as_stored=volume,
        chest=chest,
        thickness_mm=thickness_mm,
        provenance=provenance,
        source_warnings=_warnings(image),
    )


def checked_volume(image: sitk.Image) -> Volume | NotAnalyzed:
    if refusal := _find_unfit(image.GetSize(), image.GetSpacing()):
        return refusal
    if image.GetNumberOfComponentsPerPixel() != 1 or "complex" in image.GetPixelIDTypeAsString():
        return NotAnalyzed(Reason.NOT_HOUNSFIELD, "each voxel holds several values")
    while image.GetDimension() > 3:
        image = image[..., 0]
    sample = sitk.GetArrayViewFromImage(image)[::2, ::4, ::4]
    if is_label_map(sitk.GetArrayViewFromImage(image)):
        return NotAnalyzed(Reason.NOT_CT, "a label map")
    volume = to_volume(image)
    declared = f"in values from {np.nanmin(sample):g} to {np.nanmax(sample):g}"
    return find_misplaced(volume.hu[::2, ::4, ::4], declared) or volume


def is_label_map(values: NDArray[Any]) -> bool:
    sample = values[::2, ::4, ::4]
    return bool(sample.min() >= 0 and (sample % 1 == 0).all() and len(np.unique(sample)) <= _MAX_LABELS)


def _find_unfit(size: tuple[int, ...], spacing_mm: tuple[float, ...]) -> NotAnalyzed | None:
    if len(size) < 3 or min(size[:3]) < MIN_SLICES:
        return NotAnalyzed(Reason.NOT_A_VOLUME, f"fewer than {MIN_SLICES} slices")
    if (volumes := math.prod(size[3:])) > 1:
        return NotAnalyzed(Reason.IRREGULAR_GEOMETRY, f"the image holds {volumes} volumes: save the one to analyse")
    extent_mm = sorted(np.multiply(size[:3], spacing_mm[:3]).tolist(), reverse=True)
    if extent_mm[0] < 10:
        return NotAnalyzed(Reason.IRREGULAR_GEOMETRY, f"a field of {extent_mm[0]:g} mm: is the spacing in millimetres?")
    return find_too_large(extent_mm, math.prod(size), MAX_HELD_VOXELS)


def _find_cut_short(path: Path, reader: sitk.ImageFileReader) -> NotAnalyzed | None:
    """ITK reads a NIfTI file that ends too soon without complaint, and makes up the rest."""
    if not reader.HasMetaDataKey("vox_offset"):
        return None
    voxel_bytes = math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if is_packed else path.open("rb") as file:
            file.seek(int(float(reader.GetMetaData("vox_offset"))) + voxel_bytes - 1)
            if file.read(2):  # Reading past the end also checks gzip's checksum.
                return None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return NotAnalyzed(Reason.CORRUPT_PIXELS, "the file is damaged or cut short")
    return NotAnalyzed(Reason.CORRUPT_PIXELS, "the file holds fewer voxels than its header says")


def _warnings(image: sitk.Image) -> list[str]:
    codes = [image.GetMetaData(key) for key in ("qform_code", "sform_code") if image.HasMetaDataKey(key)]
    if codes == ["0", "0"]:
        return ["the file does not say how the patient lay, so sides and lobes may be wrong"]
    if set(image.GetSpacing()) == {1} and not any(image.GetOrigin()):
        return ["the spacing is 1 mm and the origin zero, as when a file has lost its geometry: sizes may be wrong"]
    return []
