"""Lay a chart out as SVG shapes. Drawing six through matplotlib would take longer than making the report."""

import math
from dataclasses import dataclass

from pulmonode.plugin.reports.shapes import Chart

WIDTH = 520
HEIGHT = 200
_LEFT = 46
_RIGHT = 506
_TOP = 10
_BOTTOM = 176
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
    scale = (_BOTTOM - _TOP) / (steps * step)
    middles = _middles(chart)
    ticks = [(round(_BOTTOM - index * step * scale, 1), f"{index * step:,g}") for index in range(steps + 1)]
    every = math.ceil(len(middles) / _MAX_LABELS)
    labels = list(zip(middles, chart.labels, strict=True))[::every]
    if chart.lines:
        return Layout(ticks, labels, *_points_and_paths(chart, middles, scale))
    return Layout(ticks, labels, _bars(chart, middles, scale), [])


def _middles(chart: Chart) -> list[float]:
    """The x of each label."""
    if chart.places:
        span = chart.places[-1] - chart.places[0]
        fractions = [0.08 + 0.84 * (place - chart.places[0]) / span for place in chart.places]
    else:
        fractions = [(index + 0.5) / len(chart.labels) for index in range(len(chart.labels))]
    return [round(_LEFT + (_RIGHT - _LEFT) * fraction, 1) for fraction in fractions]


def _points_and_paths(chart: Chart, middles: list[float], scale: float) -> tuple[list[Mark], list[tuple[int, str]]]:
    """A missing value breaks its line."""
    marks = []
    paths = []
    for number, (name, values) in enumerate(chart.series.items()):
        runs: list[list[str]] = [[]]
        for x, label, value in zip(middles, chart.labels, values, strict=True):
            if value is None:
                runs.append([])
                continue
            y = round(_BOTTOM - value * scale, 1)
            marks.append(Mark(number, x, y, 0, 0, f"{label}, {name}: {value:,}"))
            runs[-1].append(f"{x},{y}")
        paths += [(number, " ".join(points)) for points in runs if len(points) > 1]
    return marks, paths


def _bars(chart: Chart, middles: list[float], scale: float) -> list[Mark]:
    """Each series is stacked on those before it."""
    width = min(0.72 * (_RIGHT - _LEFT) / len(middles), 44)
    tops = [float(_BOTTOM)] * len(middles)
    marks = []
    for number, (name, values) in enumerate(chart.series.items()):
        for index, value in enumerate(values):
            if value:
                height = value * scale
                tops[index] -= height
                tip = f"{chart.labels[index]}, {name}: {value:,}"
                marks.append(Mark(number, middles[index] - width / 2, tops[index], width, height, tip))
    return marks


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
