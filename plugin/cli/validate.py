"""`pulmonode validate`: how a model does on a site's own scans."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulmonode.plugin.cli.common import DEVICE_HELP, Config, DataDir, Model, actor, console, opened, progress_bars
from pulmonode.plugin.cli.evaluate import Out, report_figures
from pulmonode.plugin.cli.prepare import Excluded
from pulmonode.plugin.config.errors import UserError

if TYPE_CHECKING:
    from pulmonode.plugin.analysis.truth import Truth
    from pulmonode.plugin.config.settings import Settings
    from pulmonode.schema.findings import Findings


def validate(
    out: Out,
    scans: Annotated[list[Path] | None, typer.Argument(exists=True, help="As for analyze.")] = None,
    truth: Annotated[
        list[Path] | None,
        typer.Option(exists=True, help="A CSV of nodules; or label maps, SEGs or RTSTRUCTs, or a folder of them."),
    ] = None,
    reviews: Annotated[bool, typer.Option("--reviews", help="Take the console's reviews as the truth.")] = False,
    structure: Annotated[
        str | None, typer.Option(help="A pattern for the segments, ROIs or label numbers that are nodules.")
    ] = None,
    excluded: Excluded = None,
    labelled_only: Annotated[
        bool, typer.Option("--labelled-only", help="Leave out the scans that the truth does not name.")
    ] = False,
    min_score: Annotated[float | None, typer.Option(min=0, max=1, help="The operating point to report.")] = None,
    model: Model = None,
    device: Annotated[str | None, typer.Option(help=DEVICE_HELP)] = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Analyse scans, and score the marks against your truth. A stopped run goes on where it was.

    With --reviews and no scans, the marks that were reviewed are scored as they are.
    """
    from pulmonode.plugin.analysis import validation
    from pulmonode.plugin.analysis.truth import read_truth, truth_of_reviews
    from pulmonode.plugin.config.logs import silence_libraries
    from pulmonode.plugin.config.settings import load_settings

    if reviews == bool(truth):
        raise UserError("give either --truth or --reviews")
    if truth and not scans:
        raise UserError("name the scans to analyse")
    try:
        re.compile(structure or "")
    except re.error as error:
        raise UserError(f"--structure is no regular expression: {error}") from error
    silence_libraries()
    reviewed = _read_reviews(config, data_dir) if reviews else []
    known = read_truth(truth, excluded, structure) if truth else truth_of_reviews(reviewed)
    if scans:
        settings = load_settings(config, out, device=device, model=model, min_score=min_score)
        results, threshold = _analyze(scans, known, settings, out)
    else:
        results = reviewed
        threshold = min(findings.min_score for findings in reviewed) if min_score is None else min_score
    outcome = validation.validate(results, known, threshold, labelled_only or reviews)
    if not scans:  # A reader who sees the marks need not search for more, so the misses are not all known.
        outcome.figures["froc"] = {}
        outcome.figures["operating_point"].pop("sensitivity", None)
    report_figures(outcome.figures, out)
    outcome.write_matches(out / "matches.csv")
    console().print(f"Each nodule and false mark is in {out / 'matches.csv'}")


def _read_reviews(config: Path | None, data_dir: Path | None) -> list["Findings"]:
    from pulmonode.plugin.reports.reviews import reviewed_findings

    _, database = opened(config, data_dir)
    with database.write() as session:
        reviewed = reviewed_findings(session, actor())
    if not reviewed:
        raise UserError("no study has been reviewed in the console")
    return reviewed


def _analyze(scans: list[Path], truth: "Truth", settings: "Settings", out: Path) -> tuple[list["Findings"], float]:
    """The findings down to a low score, and the operating point."""
    from pulmonode.plugin.analysis.analyzer import load_analyzer
    from pulmonode.plugin.analysis.cohort import Cohort
    from pulmonode.plugin.analysis.validation import LOWEST_SCORE

    analyzer = load_analyzer(settings)
    min_score = min(LOWEST_SCORE, analyzer.min_score)
    generous = replace(analyzer, min_score=min_score, min_diameter_mm=0, outputs=(), guidance=[])
    labelled = {scan.keys[0] for scan in truth.scans}
    cohort = Cohort(generous, scans, out / "results", priors=False, each_of=labelled)
    with progress_bars() as progress:
        results = cohort.findings(lambda done, total: progress("analysing", done, total))
    if not results:
        raise UserError("there is no CT image among the scans")
    if cohort.lost_input():
        truth.notes.append(f"Some files could not be read: see {out / 'results/series.csv'}.")
    return results, analyzer.min_score
