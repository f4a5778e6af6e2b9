"""`pulmonode analyze`: the pipeline on folders, without a server."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulmonode.plugin.cli.common import (
    DEVICE_HELP,
    Config,
    Model,
    console,
    print_table,
    printable,
    progress_bars,
)
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.service import malloc_tuning
from pulmonode.schema.outputs import Output

if TYPE_CHECKING:
    from pulmonode.plugin.analysis.cohort import Outcome
    from pulmonode.schema.findings import Finding, Findings

_SAME_VERDICT_SHOWN = 8
_LEFT_OVER_SHOWN = 20


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(exists=True, help="DICOM, NIfTI, MetaImage, NRRD or zip files, or folders to search."),
    ],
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
    again: Annotated[bool, typer.Option("--again", help="Redo the results that OUT already holds.")] = False,
) -> None:
    """Find the nodules in CT scans on disk. A stopped run goes on where it was.

    Exits with 1 if a study could not be analysed.
    """
    malloc_tuning.reuse_memory()
    with malloc_tuning.loading():
        from pulmonode.plugin.analysis.analyzer import load_analyzer
        from pulmonode.plugin.analysis.cohort import Cohort
        from pulmonode.plugin.config.logs import silence_libraries
        from pulmonode.plugin.config.settings import load_settings
        from pulmonode.schema import DISCLAIMER

        silence_libraries()
        settings = load_settings(config, out, device=device, model=model, min_score=min_score, objects=objects)
        analyzer = load_analyzer(settings)
    cohort = Cohort(analyzer, paths, out, priors=settings.priors.enabled, again=again)
    statuses: Counter[str] = Counter()
    resumed = 0
    troubled = False
    with progress_bars() as progress:
        for done, outcome in enumerate(cohort.outcomes(), 1):
            show_outcome(outcome)
            statuses.update(findings.status for findings in outcome.findings)
            resumed += len(outcome.findings) if outcome.resumed else 0
            troubled |= outcome.is_trouble
            progress("analysing", done, max(cohort.inventory.size, done))
    left_over = sorted(cohort.left_over(), key=lambda row: row.status == "skipped")
    for row in left_over[:_LEFT_OVER_SHOWN]:
        console(stderr=True).print(printable(f"warning: {row.source} was left out: {row.detail}"))
    if more := left_over[_LEFT_OVER_SHOWN:]:
        console(stderr=True).print(f"warning: series.csv lists {len(more)} more")
    if not statuses:
        files = sum(passed_over.count for passed_over in cohort.inventory.passed_over.values())
        raise UserError(f"there is no CT image among the {files} files")
    counts = [f"{count} {status}" for status, count in statuses.items()]
    if resumed:
        counts.append(f"{resumed} of them in an earlier run")
    console().print(f"Series: {', '.join(counts)}.")
    if sidecars := cohort.sidecars():
        console().print(f"Other files among the scans, which are not DICOM: {sidecars}.")
    console().print(f"Results are in {out}, with series.csv and nodules.csv. {DISCLAIMER}")
    raise typer.Exit(int(troubled or cohort.lost_input()))


def show_outcome(outcome: "Outcome") -> None:
    """A verdict that many series of a study share is shown once."""
    shown = Counter[object]()
    for findings in sorted(outcome.findings, key=lambda findings: findings.reason is not None):
        shown[findings.refusal] += 1
        if shown[findings.refusal] <= _SAME_VERDICT_SHOWN:
            show_findings(findings)
    for count in shown.values():
        if count > _SAME_VERDICT_SHOWN:
            console().print(f"{count - _SAME_VERDICT_SHOWN} more series of this study have the same verdict.\n")


def show_findings(findings: "Findings") -> None:
    from pulmonode.schema import report_text

    out = console()
    out.print(printable(f"Series {findings.series_uid}"), style="bold")
    about = {
        "patient": findings.patient_id,
        "accession": findings.accession_number,
        "date": findings.study_date,
        "series number": findings.series_number,
        "from": findings.source,
    }
    out.print(printable(", ".join(f"{label} {value}" for label, value in about.items() if value is not None)))
    if findings.reason:
        out.print(printable(f"{findings.status} ({findings.reason}): {findings.detail}"), end="\n\n")
        return
    for warning in findings.warnings:
        out.print(printable(f"Warning: {warning}"), style="yellow")
    if findings.nodules:
        columns = ["#", "Score", "Place", "Type", "Axes mm", "Volume mm3", "HU", "Centre, LPS mm"]
        print_table("", columns, map(_row, findings.reported))
    lines = [report_text.summary(findings), *report_text.nodule_lines(findings), *report_text.conclusions(findings)]
    out.print("\n".join(lines), end="\n\n")


def _row(nodule: "Finding") -> list[object]:
    return [
        nodule.number,
        f"{nodule.score:.2f}",
        f"{nodule.lobe}?" if nodule.near_fissure else nodule.lobe or nodule.side,
        nodule.appearance,
        f"{nodule.long_axis_mm} x {nodule.short_axis_mm}",
        round(nodule.volume_mm3),
        round(nodule.mean_hu),
        ", ".join(f"{mm:.0f}" for mm in nodule.center_lps_mm),
    ]
