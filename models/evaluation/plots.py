"""Pictures of an evaluation: the FROC curves, and the cases that went worst."""

from pathlib import Path

from matplotlib.figure import Figure

from pulmonode.models.evaluation.detection import Figures
from pulmonode.models.evaluation.froc import RATES
from pulmonode.models.evaluation.run import EvaluationRun, ScoredLocation

_COLUMNS = 4
_SHOWN = 16


def plot_froc(figures: Figures, path: Path) -> None:
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    for name in ("all", "5 mm and over", "detector alone"):
        if curve := figures["froc"].get(name):
            axes.plot(RATES, curve["sensitivity"], marker="o", label=f"{name} (n = {curve['nodules']})")
    if curve := figures["froc"].get("all"):
        axes.fill_between(RATES, curve["low"], curve["high"], alpha=0.15, label="all, 95% interval")
        axes.legend(loc="lower right")
    axes.set_xscale("log", base=2)
    axes.set_xticks(RATES, [f"1/{1 / rate:g}" if rate < 1 else f"{rate:g}" for rate in RATES])
    axes.set(xlabel=f"False marks a scan ({figures['scans']} scans)", ylabel="Sensitivity")
    axes.set_ylim(top=1.005)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)


def plot_worst(run: EvaluationRun, folder: Path) -> None:
    false = [mark for scan in run.false_marks for mark in scan if mark.picture is not None]
    _sheet(sorted(run.nodules, key=lambda nodule: nodule.score), folder / "weakest_nodules.png")
    _sheet(sorted(false, key=lambda mark: -mark.score), folder / "strongest_false_marks.png")


def _sheet(seen: list[ScoredLocation], path: Path) -> None:
    figure = Figure(figsize=(15, 6.4), layout="constrained")
    for number, location in enumerate(seen[:_SHOWN], 1):
        assert location.picture is not None
        axes = figure.add_subplot(_SHOWN // _COLUMNS, _COLUMNS, number)
        axes.imshow(location.picture, cmap="gray", vmin=-1100, vmax=400, interpolation="bilinear")
        title = f"{location.patient}, {location.diameter_mm:.1f} mm, score {max(location.score, 0):.2f}"
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)
