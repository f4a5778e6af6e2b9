"""`pulmonode evaluate`: score a model, or any system's marks, by LUNA16's rules."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pulmonode.plugin.cli.common import Device, Model, console, print_table, printable, progress_bars
from pulmonode.plugin.cli.prepare import Excluded, Nodules
from pulmonode.plugin.config.errors import UserError

if TYPE_CHECKING:
    from pulmonode.models.data.dataset import Dataset

app = typer.Typer(help="Score a model, or a file of marks, by LUNA16's rules.", no_args_is_help=True)

DEFAULT_FOLD = 7
_FEW_SCANS = 8
_FEW_NODULES = 30

DatasetFolder = Annotated[Path, typer.Argument(exists=True, file_okay=False, help="From `pulmonode prepare`.")]
Fold = Annotated[int, typer.Option(min=0, max=9, help="The fold of patients that is held out.")]
Out = Annotated[Path, typer.Option(file_okay=False, help="The folder for figures.json and the plots.")]


@app.command("model")
def evaluate_model(
    dataset: DatasetFolder,
    out: Out,
    model: Model = None,
    fold: Annotated[
        int | None, typer.Option(min=0, max=9, help="The patients to score. [default: 7, or all if that is empty]")
    ] = None,
    device: Device = "auto",
) -> None:
    """Run every stage on the held-out patients, and score detection and measurement."""
    from pulmonode.models.data.dataset import load
    from pulmonode.models.networks.stage import SHIPPED

    data = load(dataset)
    validation = data.split(DEFAULT_FOLD if fold is None else fold)[1]
    notes = []
    if fold is None and not validation.can_be_scored:
        validation = data
        notes.append(f"Fold {DEFAULT_FOLD} has nothing to score, so all patients were: none may have been trained on.")
    report_model([(model or SHIPPED, validation)], device, out, notes)


@app.command("marks")
def evaluate_marks(
    marks: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="CSV: seriesuid, coordX, coordY, coordZ, probability.")
    ],
    nodules: Nodules,
    out: Out,
    series: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="The scans to score. [default: the series.csv beside MARKS]"),
    ] = None,
    excluded: Excluded = None,
) -> None:
    """Score a file of marks: the nodules.csv of `analyze`, or a submission to LUNA16."""
    import numpy as np

    from pulmonode.models.data.luna_csv import Reference, read_list, read_points
    from pulmonode.models.evaluation.marks import MarkedScan, mark_figures

    series = series or marks.with_name("series.csv")
    if not series.exists():
        raise UserError("list the scans to score with --series: those without marks count too")
    points = read_points(marks, "probability")
    listed = read_list(series)
    reference = Reference(nodules, excluded)
    if not listed or (points and not points.keys() & listed):
        raise UserError(f"no seriesuid in {marks} is listed in {series}")
    if not reference.nodules.keys() & listed:
        raise UserError(f"no seriesuid in {nodules} is listed in {series}")
    figures = mark_figures([MarkedScan(uid, points.get(uid, np.empty((0, 4))), reference[uid]) for uid in listed])
    if others := len(reference.nodules.keys() - listed):
        figures["notes"] = [f"{others} series in {nodules} are not among the scans, or were not analysed."]
    report_figures(figures, out)


def report_model(models: list[tuple[Path, "Dataset"]], device: str, out: Path, notes: Sequence[str] = ()) -> None:
    """Score each fold's patients with that fold's model, pooled."""
    from pulmonode.models.evaluation import plots
    from pulmonode.models.evaluation.model import evaluate
    from pulmonode.models.networks.stage import pick_device
    from pulmonode.models.pipeline import Pipeline

    folds = [(Pipeline.load(folder, pick_device(device)), validation) for folder, validation in models]
    with progress_bars() as progress:
        figures, run = evaluate(folds, progress)
    report_figures(figures | {"notes": list(notes)}, out)
    plots.plot_worst(run, out)


def compare_models(models: dict[str, Path], validation: "Dataset", device: str) -> None:
    """Print the headline figures of some models on the same patients."""
    from pulmonode.models.evaluation.model import headline_figures
    from pulmonode.models.networks.stage import pick_device
    from pulmonode.models.pipeline import Pipeline

    with progress_bars() as progress:
        pipelines = (Pipeline.load(folder, pick_device(device)) for folder in models.values())
        columns = [headline_figures(pipeline, validation, progress) for pipeline in pipelines]
    rows = ([_words(key), *(_cell(column[key]) for column in columns)] for key in columns[0])
    print_table(f"On the {len(validation.scans)} held-out scans", ["", *models], rows)


def report_figures(figures: dict[str, Any], out: Path) -> None:
    from pulmonode.models.evaluation.plots import plot_froc

    out.mkdir(parents=True, exist_ok=True)
    (out / "figures.json").write_text(json.dumps(figures, indent=2) + "\n")
    if figures["froc"]:
        plot_froc(figures, out / "froc.png")
        _print_froc(figures)
    if in_cubes := figures.get("nodules_in_cubes"):
        console().print(f"This is a composite FROC: {in_cubes} of the nodules are cubes set into the whole scans.\n")
    for section in ("counts", "operating_point", "stages", "found", "masses", "measurement", "repeat", "appearance"):
        if section in figures:
            rows = ([_words(key), _cell(value)] for key, value in figures[section].items())
            print_table("", [_words(section), ""], rows)
    for section in ("protocols", "calibration"):
        if table := figures.get(section):
            print_table(_words(section), map(_words, table[0]), (map(_cell, row.values()) for row in table))
    for protocol, confusion in figures.get("types", {}).items():
        if any(any(given.values()) for given in confusion.values()):
            counts = ([true, *given.values()] for true, given in confusion.items())
            print_table(f"Types reported, {protocol}", ["By the readers", *confusion], counts)
    for note in figures.get("notes", []):
        console().print(printable(note), style="yellow")
    console().print(f"Wrote figures.json and the plots to {out}")


def _print_froc(figures: dict[str, Any]) -> None:
    rows = []
    for name, curve in figures["froc"].items():
        mean = _cell({"value": curve["mean"], "interval": curve["mean_interval"]})
        rows.append([name, curve["nodules"], *map(_cell, curve["sensitivity"]), mean])
    columns = ["", "Nodules", "1/8", "1/4", "1/2", "1", "2", "4", "8", "Mean, 1/4 to 8"]
    print_table(f"Sensitivity by false marks a scan, on {figures['scans']} scans", columns, rows)
    if figures["scans"] < _FEW_SCANS or figures["nodules"] < _FEW_NODULES:
        console().print(
            f"{figures['scans']} scans with {figures['nodules']} nodules say little about a model: "
            "go by the 95% intervals in brackets.\n"
        )


def _words(key: str) -> str:
    return key.replace("_", " ").capitalize()


def _cell(value: Any) -> str:
    if isinstance(value, dict) and "of" in value:
        return f"{value['count']} of {value['of']}"
    if isinstance(value, dict):
        return f"{_cell(value['value'])} ({' to '.join(map(_cell, value['interval']))})"
    return f"{value:.3f}" if isinstance(value, float) else "not reached" if value is None else str(value)
