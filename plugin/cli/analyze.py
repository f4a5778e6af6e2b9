"""`pulmonode analyze`: the pipeline on folders, without a server."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from pulmonode.plugin.cli.common import (
    DEVICE_HELP,
    Config,
    Model,
    console,
    counted,
    print_table,
    printable,
    progress_bars,
)
from pulmonode.plugin.config.choices import Output
from pulmonode.plugin.config.errors import UserError

_UNREADABLE_SHOWN = 5


def analyze(
    paths: Annotated[list[Path], typer.Argument(exists=True, help="DICOM files, or folders to search.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="Results go to OUT/<SeriesInstanceUID>/.")],
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="List marks from this score on. 0 lists the best 100.")
    ] = None,
    device: Annotated[str | None, typer.Option(help=DEVICE_HELP)] = None,
    model: Model = None,
    objects: Annotated[
        list[Output] | None,
        typer.Option("--object", help="What to write beside the SR and SEG. May be repeated. [default: key_images]"),
    ] = None,
    config: Config = None,
) -> None:
    """Find the nodules in CT series on disk. Exits with 1 if a study could not be analysed."""
    from pulmonode.dicom_node import DISCLAIMER
    from pulmonode.dicom_node.series.files import find_series, walk
    from pulmonode.plugin.analysis.analyzer import load_analyzer
    from pulmonode.plugin.analysis.batch import Done, analyze_study, oldest_first
    from pulmonode.plugin.config.logs import silence_libraries
    from pulmonode.plugin.config.settings import load_settings

    silence_libraries()
    settings = load_settings(config, out, device=device, model=model, min_score=min_score, objects=objects)
    analyzer = load_analyzer(settings)
    out.mkdir(parents=True, exist_ok=True)
    troubled = False
    done: list[Done] = []
    with progress_bars() as progress:
        start, files = time.perf_counter(), list(walk(paths))
        found = find_series(counted(files, "reading headers", progress))
        file_s = (time.perf_counter() - start) / max(len(files), 1)
        for path in found.unreadable[:_UNREADABLE_SHOWN]:
            console(stderr=True).print(printable(f"warning: {path} is damaged or lacks its UIDs, and was left out"))
        if more := found.unreadable[_UNREADABLE_SHOWN:]:
            console(stderr=True).print(f"warning: so were {len(more)} more files")
        if not found.studies:
            raise UserError(f"there is no CT image among the {len(files)} files")
        for study in counted(oldest_first(found.studies.values()), "analysing studies", progress):
            summaries = analyze_study(
                analyzer,
                study,
                out,
                file_s * sum(len(series.images) for series in study),
                done if settings.priors.enabled else None,
            )
            done += [(one, summaries[one.uid]) for one in study if summaries[one.uid]["status"] == "analyzed"]
            statuses = {summary["status"] for summary in summaries.values()}
            troubled |= "analyzed" not in statuses and statuses != {"skipped"}
            for uid, summary in summaries.items():
                show_findings(uid, summary)
    console().print(f"Results are in {out}. {DISCLAIMER}")
    raise typer.Exit(int(troubled))


def show_findings(series_uid: str, summary: dict[str, Any]) -> None:
    from pulmonode.dicom_node.objects.context import Guidance
    from pulmonode.schema.tracking import change_from, comparison_from

    out, nodules = console(), summary["nodules"]
    out.print(printable(f"Series {series_uid}"), style="bold")
    if summary["reason"]:
        out.print(f"{summary['status']} ({summary['reason']}): {summary['detail']}\n")
        return
    for warning in summary["warnings"]:
        out.print(f"Warning: {warning}", style="yellow")
    comparison, guidance = summary["comparison"], summary["guidance"]
    if comparison:
        out.print(str(comparison_from(comparison)))
    if guidance:
        out.print(str(Guidance(**guidance)))
    if not nodules:
        out.print("No candidates detected; this does not exclude nodules.\n")
        return
    columns = ["#", "Score", "Side", "Type", "Axes mm", "Volume mm3", "HU", "Centre, LPS mm"]
    print_table("", columns, map(_row, nodules))
    for nodule in nodules:
        if nodule["change"]:
            out.print(f"Nodule {nodule['number']}: {change_from(nodule['change'])}")


def _row(nodule: dict[str, Any]) -> list[object]:
    return [
        nodule["number"],
        f"{nodule['score']:.2f}",
        nodule["side"],
        nodule["type"] + ", calcified" * nodule["calcified"],
        f"{nodule['long_axis_mm']} x {nodule['short_axis_mm']}",
        round(nodule["volume_mm3"]),
        round(nodule["mean_hu"]),
        ", ".join(f"{at:.0f}" for at in nodule["center_lps_mm"]),
    ]
