"""Lay a chart out as SVG shapes. Drawing six through matplotlib would take longer than making the report."""

import math
from dataclasses import dataclass
from itertools import groupby

from pulmonode.plugin.reports.shapes import Chart

WIDTH, HEIGHT = 520, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 506, 10, 176
_MAX_LABELS = 6


@dataclass(frozen=True)
class Mark:
    """A bar, or with no height a point. `series` picks its colour."""

    series: int
    x: float
    y: float
    width: float
    height: float
    tip: str


@dataclass(frozen=True)
class Layout:
    ticks: list[tuple[float, str]]
    labels: list[tuple[float, str]]
    marks: list[Mark]
    paths: list[tuple[int, str]]
    left: int = _LEFT
    right: int = _RIGHT
    box: str = f"0 0 {WIDTH} {HEIGHT}"


def lay_out(chart: Chart) -> Layout | None:
    """None if there is nothing to draw."""
    columns = [[value for value in column if value is not None] for column in zip(*chart.series.values(), strict=True)]
    highest = max((max(column) if chart.lines else sum(column) for column in columns if column), default=None)
    if highest is None or not (highest or chart.lines):
        return None
    step = _round_step((highest or 1) / 4) if chart.lines else max(_round_step(highest / 4), 1)
    steps = max(math.ceil(highest / step), 1)
    scale, pitch = (_BOTTOM - _TOP) / (steps * step), (_RIGHT - _LEFT) / len(chart.labels)
    middles = [round(_LEFT + pitch * (at + 0.5), 1) for at in range(len(chart.labels))]
    if chart.places:
        first, span = chart.places[0], chart.places[-1] - chart.places[0]
        middles = [
            round(_LEFT + (_RIGHT - _LEFT) * (0.08 + 0.84 * (place - first) / span), 1) for place in chart.places
        ]
    marks, paths, bases, width = [], [], [float(_BOTTOM)] * len(middles), min(0.72 * pitch, 44)
    for number, (name, values) in enumerate(chart.series.items()):
        for known, run in groupby(enumerate(values), key=lambda item: item[1] is not None):
            points = []
            for at, value in run if known else ():
                height, tip = (value or 0) * scale, f"{chart.labels[at]}, {name}: {value:,}"
                if chart.lines:
                    marks.append(Mark(number, middles[at], round(_BOTTOM - height, 1), 0, 0, tip))
                    points.append(f"{marks[-1].x},{marks[-1].y}")
                elif height:
                    bases[at] -= height
                    marks.append(Mark(number, middles[at] - width / 2, bases[at], width, height, tip))
            if len(points) > 1:
                paths.append((number, " ".join(points)))
    ticks = [(round(_BOTTOM - at * step * scale, 1), f"{at * step:,g}") for at in range(steps + 1)]
    every = math.ceil(len(middles) / _MAX_LABELS)
    return Layout(ticks, list(zip(middles, chart.labels, strict=True))[::every], marks, paths)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
