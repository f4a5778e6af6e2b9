"""`pulmonode analyze`: the pipeline on folders, without a server."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from pulmonode.plugin.config.errors import UserError
from pulmonode.schema.outputs import Output

if TYPE_CHECKING:
    from pulmonode.schema.findings import Finding, Findings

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
    from pulmonode.dicom_node.series.files import find_series, walk
    from pulmonode.plugin.analysis.analyzer import load_analyzer
    from pulmonode.plugin.analysis.batch import Done, analyze_study, oldest_first
    from pulmonode.plugin.config.logs import silence_libraries
    from pulmonode.plugin.config.settings import load_settings
    from pulmonode.plugin.service import malloc_tuning
    from pulmonode.schema import DISCLAIMER

    silence_libraries()
    settings = load_settings(config, out, device=device, model=model, min_score=min_score, objects=objects)
    malloc_tuning.reuse_memory()
    analyzer = load_analyzer(settings)
    malloc_tuning.settle()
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
            by_series = analyze_study(
                analyzer,
                study,
                out,
                file_s * sum(len(series.images) for series in study),
                done if settings.priors.enabled else None,
            )
            done += [(series, by_series[series.uid]) for series in study if not by_series[series.uid].reason]
            statuses = {findings.status for findings in by_series.values()}
            troubled |= "analyzed" not in statuses and statuses != {"skipped"}
            for findings in by_series.values():
                show_findings(findings)
    console().print(f"Results are in {out}. {DISCLAIMER}")
    raise typer.Exit(int(troubled))


def show_findings(findings: "Findings") -> None:
    out = console()
    out.print(printable(f"Series {findings.series_uid}"), style="bold")
    if findings.reason:
        out.print(f"{findings.status} ({findings.reason}): {findings.detail}\n")
        return
    for warning in findings.warnings:
        out.print(f"Warning: {warning}", style="yellow")
    if findings.comparison:
        out.print(str(findings.comparison))
    if findings.guidance:
        out.print(str(findings.guidance))
    if not findings.nodules:
        out.print("No candidates detected; this does not exclude nodules.\n")
        return
    columns = ["#", "Score", "Side", "Type", "Axes mm", "Volume mm3", "HU", "Centre, LPS mm"]
    print_table("", columns, map(_row, findings.nodules))
    for nodule in findings.nodules:
        if nodule.change:
            out.print(f"{nodule.label}: {nodule.change}")


def _row(nodule: "Finding") -> list[object]:
    return [
        nodule.number,
        f"{nodule.score:.2f}",
        nodule.side,
        f"{nodule.type}, calcified" if nodule.calcified else nodule.type,
        f"{nodule.long_axis_mm} x {nodule.short_axis_mm}",
        round(nodule.volume_mm3),
        round(nodule.mean_hu),
        ", ".join(f"{mm:.0f}" for mm in nodule.center_lps_mm),
    ]
