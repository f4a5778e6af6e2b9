"""`pulmonode evaluate`: score a model, or any system's marks, by LUNA16's rules."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from pulmonode.plugin.cli.common import Device, Model, console, print_table, printable, progress_bars
from pulmonode.plugin.cli.prepare import Excluded, Nodules
from pulmonode.plugin.config.errors import UserError

app = typer.Typer(help="Score a model, or a file of marks, by LUNA16's rules.", no_args_is_help=True)

_FEW_SCANS = 8
_FEW_NODULES = 30

DatasetFolder = Annotated[Path, typer.Argument(exists=True, file_okay=False, help="From `pulmonode prepare`.")]
Fold = Annotated[int, typer.Option(min=0, max=9, help="The fold of patients that is held out.")]
Out = Annotated[Path, typer.Option(file_okay=False, help="The folder for figures.json and the plots.")]


@app.command("model")
def evaluate_model(
    dataset: DatasetFolder, out: Out, model: Model = None, fold: Fold = 7, device: Device = "auto"
) -> None:
    """Run every stage on the held-out patients, and score detection and measurement."""
    from pulmonode.models.networks.stage import SHIPPED

    report_model(dataset, {fold: model or SHIPPED}, device, out)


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


def report_model(dataset: Path, models: dict[int, Path], device: str, out: Path) -> None:
    """Score each fold's patients with that fold's model, pooled."""
    from statistics import median

    from pulmonode.models.data.dataset import load
    from pulmonode.models.evaluation import detection, measurement, plots
    from pulmonode.models.evaluation.run import EvaluationRun, run_trial
    from pulmonode.models.networks.stage import pick_device
    from pulmonode.models.pipeline import Pipeline

    data, trial, compared = load(dataset), EvaluationRun(), []
    pipelines = {fold: Pipeline.load(folder, pick_device(device)) for fold, folder in models.items()}
    with progress_bars() as progress:
        for fold, pipeline in pipelines.items():
            validation = data.split(fold)[1]
            trial.extend(run_trial(pipeline.finder, validation, progress))
            compared += measurement.compare(pipeline, validation)
    figures = {"model_version": ", ".join(pipeline.version for pipeline in pipelines.values())}
    figures |= detection.model_figures(trial, median(pipeline.min_score for pipeline in pipelines.values()))
    report_figures(figures | ({"measurement": measurement.measurement_figures(compared)} if compared else {}), out)
    plots.plot_worst(trial, out)


def report_figures(figures: dict[str, Any], out: Path) -> None:
    from pulmonode.models.evaluation.plots import plot_froc

    out.mkdir(parents=True, exist_ok=True)
    (out / "figures.json").write_text(json.dumps(figures, indent=2) + "\n")
    if figures["froc"]:
        plot_froc(figures, out / "froc.png")
        _print_froc(figures)
    if in_cubes := figures.get("nodules_in_cubes"):
        console().print(f"This is a composite FROC: {in_cubes} of the nodules are cubes set into the whole scans.\n")
    for section in ("counts", "operating_point", "stages", "measurement"):
        if section in figures:
            rows = ([_words(key), _cell(value)] for key, value in figures[section].items() if key != "types")
            print_table("", [_words(section), ""], rows)
    if bands := figures.get("calibration"):
        print_table("Calibration", map(_words, bands[0]), (map(_cell, band.values()) for band in bands))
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
    if isinstance(value, dict):
        return f"{_cell(value['value'])} ({' to '.join(map(_cell, value['interval']))})"
    return f"{value:.3f}" if isinstance(value, float) else "not reached" if value is None else str(value)
