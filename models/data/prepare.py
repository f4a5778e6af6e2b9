"""Turn research formats (MetaImage, NIfTI, the public cubes and crops) into a dataset."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pulmonode.models.data.dataset import ALWAYS_TRAIN, Case, Labels, Outlined
from pulmonode.models.data.lidc_ratings import Rating, calcification_shares, mean_spiculation
from pulmonode.models.data.luna_csv import Reference, Row, read_rows
from pulmonode.models.errors import DataError
from pulmonode.models.imaging.io import IMAGE_SUFFIXES, to_volume
from pulmonode.models.imaging.volume import Volume, upright

_CROP_COLUMNS = ("image", "mask", "patient_id", "seriesuid", "n_readers", "row0", "col0", "slice0", "mean_texture")


def image_files(folder: Path) -> dict[str, Path]:
    """Research-format scans below a folder, by their file name without its suffix."""
    found: dict[str, Path] = {}
    for suffix in IMAGE_SUFFIXES:
        for path in sorted(folder.rglob(f"*{suffix}")):
            if (first := found.setdefault(path.name.removesuffix(suffix), path)) != path:
                raise DataError(f"{first} and {path} have the same name: move masks away, and name each scan its own")
    return found


def read_image(path: Path) -> Volume:
    return to_volume(_read(path))


def cubes(folder: Path, reference: Reference) -> Iterator[Case]:
    """The 50 mm cubes that `index.csv` lists. Each gets all the labels of its scan."""
    for row in read_rows(folder / "index.csv", ("image", "seriesuid", "patient_id", "subset")):
        series, volume = row.text("seriesuid"), upright(read_image(folder / row.text("image")))
        fold = int(row.number("subset"))
        yield Case(row.text("image"), series, row.text("patient_id"), fold, "cube", volume, reference[series])


def slices(folder: Path) -> Iterator[Case]:
    """The whole slices that `index.csv` lists: 8 bits for -1000 to 400 HU, at 1 mm a pixel, with one nodule each."""
    columns = ("image", "seriesuid", "patient_id", "subset", "x_px", "y_px", "diameter_mm")
    for row in read_rows(folder / "index.csv", columns):
        gray = np.atleast_3d(sitk.GetArrayFromImage(_read(folder / row.text("image"), dimensions=2)))[None, ..., 0]
        volume = Volume(np.round(gray * (1400 / 255) - 1000).astype(np.int16), np.eye(4)[:, [2, 1, 0, 3]])
        nodule = [row.number("x_px") - 0.5, row.number("y_px") - 0.5, 0, row.number("diameter_mm")]
        names = f"slice {row.text('image')}", row.text("seriesuid"), row.text("patient_id")
        yield Case(*names, int(row.number("subset")), "slice", volume, Labels(np.array([nodule]), np.empty((0, 4))))


def crops(folder: Path, scans: dict[str, Row], ratings: dict[int, Rating]) -> Iterator[Outlined]:
    """The outlined crops that `index.csv` lists, placed in patient space where `scans` knows their scan."""
    for row in read_rows(folder / "index.csv", _CROP_COLUMNS):
        values, mask = (
            sitk.GetArrayFromImage(_read(folder / row.text(key))).transpose(2, 0, 1) for key in ("image", "mask")
        )
        if not mask.any():
            continue
        scan = scans.get(row.text("seriesuid"))
        sign = scan.number("dir_xy") if scan else 1
        pixel_mm = scan.number("spacing_x") if scan else row.number("dxy")
        step_mm = np.array([sign * pixel_mm, sign * pixel_mm, scan.number("spacing_z") if scan else row.number("dz")])
        affine = np.eye(4)
        affine[:3, :3] = np.diag(step_mm)[:, ::-1]
        affine[:3, 3] = step_mm * [row.number(key) for key in ("col0", "row0", "slice0")]
        affine[:3, 3] += [scan.number(f"origin_{axis}") if scan else 0 for axis in "xyz"]
        rated = [ratings[int(number)] for number in row.text("pylidc_annotation_ids").split()] if ratings else []
        yield Outlined(
            name=row.text("image"),
            series=row.text("seriesuid"),
            patient=row.text("patient_id"),
            fold=int(scan.number("subset")) if scan else ALWAYS_TRAIN,
            readers=int(row.number("n_readers")),
            texture=row.number("mean_texture"),
            volume=Volume(np.round(2000 * values - 1000).astype(np.int16), affine),
            mask=mask > 0,
            malignancy=row.number("mean_malignancy") if row.text("mean_malignancy") else None,
            spiculation=mean_spiculation(rated),
            calcification=calcification_shares(rated),
        )


def _read(path: Path, dimensions: int = 3) -> sitk.Image:
    try:
        image: sitk.Image = sitk.ReadImage(path)
    except RuntimeError as error:
        raise DataError(f"{path} cannot be read as an image: {str(error).splitlines()[-1]}") from error
    if image.GetDimension() != dimensions:
        raise DataError(f"{path} is not a {dimensions}D image")
    return image
