"""All the figures of a model on its validation patients."""

from collections.abc import Sequence
from statistics import median

from pulmonode.models.data.dataset import Dataset
from pulmonode.models.evaluation import masses, measurement
from pulmonode.models.evaluation.detection import Figures, model_figures
from pulmonode.models.evaluation.reading import reading_figures
from pulmonode.models.evaluation.run import EvaluationRun, run_protocols
from pulmonode.models.imaging.protocols import AS_SCANNED, REPEAT, SIMULATED
from pulmonode.models.pipeline import Pipeline
from pulmonode.models.timing import Progress


def evaluate(folds: Sequence[tuple[Pipeline, Dataset]], progress: Progress) -> tuple[Figures, EvaluationRun]:
    """Each fold's patients are read by that fold's model, and all are scored together."""
    runs = {protocol: EvaluationRun() for protocol in (AS_SCANNED, *SIMULATED, REPEAT)}
    outlines = []
    drawn_masses = []
    for pipeline, validation in folds:
        for protocol, run in run_protocols(pipeline, validation, list(runs), progress).items():
            runs[protocol].extend(run)
        outlines += measurement.compare(pipeline, validation)
        drawn_masses += masses.find_drawn_masses(pipeline, validation, progress)

    min_score = median(pipeline.min_score for pipeline, _ in folds)
    figures: Figures = {"model_version": ", ".join(pipeline.version for pipeline, _ in folds)}
    figures |= model_figures(runs[AS_SCANNED], min_score)
    figures |= reading_figures(runs, min_score)
    if outlines:
        figures["measurement"] = measurement.measurement_figures(outlines)
    if drawn_masses:
        figures["masses"] = masses.mass_figures(drawn_masses)
    return figures, runs[AS_SCANNED]


def headline_figures(pipeline: Pipeline, validation: Dataset, progress: Progress) -> Figures:
    """The few figures by which two models can be set side by side."""
    run = run_protocols(pipeline.finder, validation, [AS_SCANNED], progress)[AS_SCANNED]
    figures = model_figures(run, pipeline.min_score)
    curve = figures["froc"]["all"]
    return {
        "model_version": pipeline.version,
        "nodules_found": {"count": figures["operating_point"]["nodules_found"], "of": figures["nodules"]},
        "false_marks_per_scan": figures["operating_point"]["false_marks"] / figures["scans"],
        "mean_sensitivity": {"value": curve["mean"], "interval": curve["mean_interval"]},
    }
