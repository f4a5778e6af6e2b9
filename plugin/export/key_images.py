"""Key images for a PACS that shows neither SR nor SEG: a summary, then one for each nodule."""

from textwrap import wrap

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pulmonode.dicom_node import PRODUCT
from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.dicom_node.objects.seg import color_of
from pulmonode.plugin.export import overlays
from pulmonode.plugin.export.mpr import MprView
from pulmonode.plugin.export.overlays import font
from pulmonode.schema.findings import Finding
from pulmonode.schema.report_text import conclusions, summary, warnings

_WIDTH = 800
_HEIGHT = 576
_BAR = 36
_SIDE = _HEIGHT - 2 * _BAR
_LEFT = _SIDE + 12
_LINE = 18
_LETTERS = 37
_DETAIL = _WIDTH - _LEFT - 12
_WHITE = (255, 255, 255)
_GRAY = (190, 200, 210)
_AMBER = (255, 196, 0)
_NIGHT = (13, 24, 33)

Line = tuple[str, tuple[int, int, int]]


def key_images(report: ResultContext, view: MprView | None) -> list[NDArray[np.uint8]]:
    pictures = [_summary(report, view)]
    if not view:
        return [np.asarray(pictures[0])]
    for index, finding in enumerate(report.nodules):
        picture = _sheet(report, f"{finding.label}: {finding.kind}")
        picture.paste(overlays.slice_through(view, index, _SIDE), (0, _BAR))
        picture.paste(overlays.detail(view, index, _DETAIL), (_LEFT, _BAR + 12))
        _write(picture, [(line, _WHITE) for line in facts(finding)], _LEFT, _BAR + _DETAIL + 24)
        pictures.append(picture)
    return [np.asarray(picture) for picture in pictures]


def facts(finding: Finding) -> list[str]:
    lines = [
        f"{finding.long_axis_mm} x {finding.short_axis_mm} mm, mean {finding.mean_diameter_mm} mm",
        f"{finding.volume_mm3:,.0f} mm³, {finding.mean_hu:.0f} HU",
    ]
    if finding.solid_long_axis_mm:
        lines.append(f"Solid part {finding.solid_long_axis_mm} mm")
    lines.append(f"Score {finding.score:.2f}")
    if finding.change:
        lines.append(str(finding.change).capitalize())
    return lines


def _summary(report: ResultContext, view: MprView | None) -> Image.Image:
    picture = _sheet(report, "NOT ANALYZED" if report.refusal else "Lung nodule summary")
    findings = report.findings
    statements = [summary(findings), *warnings(findings), *conclusions(findings)]
    lines: list[Line] = [(line, _AMBER if line.startswith(("Warning", "NOT")) else _GRAY) for line in statements]
    if not view:
        _write(picture, lines, 40, _HEIGHT // 3, 90)
        return picture
    picture.paste(overlays.overview(view, _SIDE), (0, _BAR))
    for position, finding in enumerate(report.nodules, 1 + len(report.findings.warnings)):
        course = f", {finding.change.course}" if finding.change else ""
        lines.insert(
            position, (f"{finding.number}  {finding.mean_diameter_mm} mm, {finding.type}{course}", color_of(finding))
        )
    _write(picture, lines, _LEFT, _BAR + 10)
    return picture


def _sheet(report: ResultContext, title: str) -> Image.Image:
    picture = Image.new("RGB", (_WIDTH, _HEIGHT))
    draw = ImageDraw.Draw(picture)
    for top in (0, _HEIGHT - _BAR):
        draw.rectangle((0, top, _WIDTH, top + _BAR - 1), _NIGHT)
    draw.text((12, _BAR / 2), title, _WHITE, font(17, bold=True), "lm")
    draw.text((_WIDTH - 12, _BAR / 2), PRODUCT, _GRAY, font(13), "rm")
    draw.text((_WIDTH / 2, _HEIGHT - _BAR / 2), report.stamp, _AMBER, font(15, bold=True), "mm")
    return picture


def _write(picture: Image.Image, paragraphs: list[Line], left: int, top: int, letters: int = _LETTERS) -> None:
    """What does not fit is left to the SR, and the picture says so."""
    draw = ImageDraw.Draw(picture)
    for text, color in paragraphs:
        for line in wrap(text, letters):
            if top > _HEIGHT - _BAR - 2 * _LINE:
                draw.text((left, top), "Continued in the SR", _WHITE, font(13))
                return
            draw.text((left, top), line, color, font(13))
            top += _LINE - 2
        top += 5
