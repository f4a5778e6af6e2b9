"""`pulmonode prepare`: build a dataset for training and evaluation."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulmonode.plugin.cli.common import console, counted, printable, progress_bars
from pulmonode.plugin.config.errors import UserError

if TYPE_CHECKING:
    from pulmonode.models.data.dataset import Case, Outlined
    from pulmonode.models.data.luna_csv import Row

app = typer.Typer(help="Add labelled scans to a dataset for training and evaluation.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(exists=True, file_okay=False)]
Dataset = Annotated[Path, typer.Option(file_okay=False, help="The dataset folder to add to.")]
Nodules = Annotated[
    Path, typer.Option(exists=True, dir_okay=False, help="CSV: seriesuid, coordX, coordY, coordZ, diameter_mm.")
]
Excluded = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="CSV of findings that are neither nodule nor false.")
]
Index = Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="CSV: seriesuid, patient_id, subset.")]


@app.command()
def scans(
    folder: Folder,
    dataset: Dataset,
    nodules: Nodules,
    excluded: Excluded = None,
    index: Index = None,
    fold: Annotated[int | None, typer.Option(min=-1, max=9, help="Put all in this fold; -1 is never held out.")] = None,
    listed_only: Annotated[bool, typer.Option(help="Take only the scans that --index lists.")] = False,
    anatomy_only: Annotated[
        bool, typer.Option(help="For the anatomy network alone: only findings over 15 mm need a row.")
    ] = False,
) -> None:
    """Add whole scans: DICOM, NIfTI, or MetaImage as in LUNA16. A scan without rows has no nodules."""
    from pulmonode.models.data.dataset import add
    from pulmonode.models.data.luna_csv import Reference
    from pulmonode.plugin.analysis.sources import find_sources, to_case
    from pulmonode.schema.reasons import NotAnalyzed

    reference, listed = Reference(nodules, excluded), _read_index(index)
    sources = [source for source in find_sources(folder, listed) if source.series in listed or not listed_only]
    if not sources:
        raise UserError(f"no CT scans were found in {folder}")
    unmatched = sorted(reference.nodules.keys() - {source.series for source in sources})
    if unmatched and len(unmatched) == len(reference.nodules) and not anatomy_only:
        raise UserError(f"no seriesuid in {nodules} is the SeriesInstanceUID or file name of a scan in {folder}")
    if unmatched:
        console(stderr=True).print(
            printable(f"{len(unmatched)} marked series have no scan here, such as {unmatched[0]}")
        )
    counts = []
    with progress_bars() as progress:
        for source in counted(sources, "preparing", progress):
            case = to_case(source, reference, fold)
            if isinstance(case, NotAnalyzed):
                console(stderr=True).print(printable(f"left out {source.series}: {case.detail}"))
            else:
                add(dataset, replace(case, kind="anatomy") if anatomy_only else case)
                counts.append(len(case.labels.nodules))
    console().print(f"Added {len(counts)} scans with {sum(counts)} nodules to {dataset}")


@app.command()
def cubes(folder: Folder, dataset: Dataset, nodules: Nodules, excluded: Excluded = None) -> None:
    """Add 50 mm cubes around single nodules, as listed in the folder's index.csv."""
    from pulmonode.models.data import prepare
    from pulmonode.models.data.luna_csv import Reference

    _add_all(prepare.cubes(folder, Reference(nodules, excluded)), dataset, "cubes")


@app.command()
def slices(folder: Folder, dataset: Dataset) -> None:
    """Add whole slices through single nodules, as listed in the folder's index.csv. Only the paper preset uses them."""
    from pulmonode.models.data import prepare

    _add_all(prepare.slices(folder), dataset, "slices")


@app.command()
def outlines(
    folder: Folder,
    dataset: Dataset,
    index: Index = None,
    ratings: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="pylidc.sqlite, for spiculation and calcification.")
    ] = None,
) -> None:
    """Add nodule crops with consensus outlines and texture ratings, as listed in the folder's index.csv."""
    from pulmonode.models.data import prepare
    from pulmonode.models.data.lidc_ratings import read_ratings

    crops = prepare.crops(folder, _read_index(index), read_ratings(ratings) if ratings else {})
    _add_all(crops, dataset, "outlined nodules")


def _add_all(items: Iterable["Case | Outlined"], dataset: Path, what: str) -> None:
    """All are read before any is written, so a fault in one adds none."""
    from pulmonode.models.data.dataset import add

    found = list(items)
    for item in found:
        add(dataset, item)
    console().print(f"Added {len(found)} {what} to {dataset}")


def _read_index(path: Path | None) -> dict[str, "Row"]:
    from pulmonode.models.data.luna_csv import read_rows

    return {row.text("seriesuid"): row for row in read_rows(path, ["seriesuid", "patient_id"])} if path else {}
