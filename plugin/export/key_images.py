"""Key images for a PACS that shows neither SR nor SEG: a summary, then one for each nodule."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pulmonode.dicom_node import PRODUCT
from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.dicom_node.objects.seg import color_of
from pulmonode.plugin.export import overlays
from pulmonode.plugin.export.mpr import MprView, Plane
from pulmonode.plugin.export.overlays import Color, font
from pulmonode.schema import report_text
from pulmonode.schema.findings import Finding

_BAR = 36
_MARGIN = 12
_SIDE = 504
_GAP = 4
_DETAIL = (_SIDE - _GAP) // 2
_WIDTH = 2 * _SIDE + _GAP
_HEIGHT = 2 * _BAR + _SIDE + 96
_FONT_SIZE = 14
_LINE = 17
_WHITE = (255, 255, 255)
_GRAY = (190, 200, 210)
_AMBER = (255, 196, 0)
_NIGHT = (13, 24, 33)

Paragraph = tuple[str, Color]


def key_images(report: ResultContext, view: MprView | None) -> list[NDArray[np.uint8]]:
    pictures = [_summary(report, view)]
    if view:
        pictures += [_nodule(report, view, index) for index in range(len(report.nodules))]
    return [np.asarray(picture) for picture in pictures]


def _summary(report: ResultContext, view: MprView | None) -> Image.Image:
    """The list of nodules comes last, as each has a picture of its own."""
    findings = report.findings
    picture = _sheet(report, "NOT ANALYZED" if report.refusal else "Lung nodule summary")
    paragraphs = [(report_text.summary(findings), _AMBER if report.refusal else _WHITE)]
    paragraphs += [(warning, _AMBER) for warning in report_text.warnings(findings)]
    paragraphs += [(conclusion, _GRAY) for conclusion in report_text.conclusions(findings)]
    if view:
        picture.paste(overlays.overview(view, _SIDE), (0, (_HEIGHT - _SIDE) // 2))
        paragraphs += [(_in_brief(finding), color_of(finding)) for finding in report.nodules]
        _write(picture, paragraphs, _SIDE + _MARGIN, _BAR + _MARGIN)
    else:
        paragraphs += [(line, _WHITE) for line in report_text.nodule_lines(findings)]
        _write(picture, paragraphs, _MARGIN, _BAR + _MARGIN)
    return picture


def _in_brief(finding: Finding) -> str:
    place = finding.lobe if finding.lobe and not finding.near_fissure else finding.side
    facts = [
        place,
        f"image {finding.image_number}" if finding.image_number is not None and not finding.frame_number else None,
        f"frame {finding.frame_number}" if finding.frame_number else None,
        f"{finding.mean_diameter_mm} mm {finding.type}",
        finding.change.course if finding.change else None,
        "doubtful" if finding.is_doubtful else None,
    ]
    return f"{finding.label}: {', '.join(filter(None, facts))}"


def _nodule(report: ResultContext, view: MprView, index: int) -> Image.Image:
    """The whole slice, and two planes close up. Each is shown as it is, and again with what was measured."""
    finding = report.nodules[index]
    picture = _sheet(report, f"{finding.label}: {report_text.place_text(finding, report.findings)}")
    picture.paste(overlays.slice_through(view, index, _SIDE), (0, _BAR))
    for row, plane in enumerate((Plane.AXIAL, Plane.CORONAL)):
        for column, marked in enumerate((False, True)):
            corner = (_SIDE + _GAP + column * (_DETAIL + _GAP), _BAR + row * (_DETAIL + _GAP))
            picture.paste(overlays.detail(view, index, plane, _DETAIL, marked=marked), corner)
    paragraphs = [
        (report_text.nodule_text(finding, report.findings), _WHITE),
        (figures_text(finding), _GRAY),
    ]
    _write(picture, paragraphs, _MARGIN, _BAR + _SIDE + 8)
    return picture


def figures_text(finding: Finding) -> str:
    """What is printed beside a picture, and not dictated."""
    facts = [f"{finding.mean_hu:.0f} HU", f"score {finding.score:.2f}"]
    if finding.change and finding.change.volume_percent is not None:
        facts.append(f"{finding.change.volume_percent:+.0f}% volume")
    if finding.brock:
        facts.append(f"Brock risk {finding.brock}")
    return f"{', '.join(facts)}."


def _sheet(report: ResultContext, title: str) -> Image.Image:
    picture = Image.new("RGB", (_WIDTH, _HEIGHT))
    draw = ImageDraw.Draw(picture)
    for top in (0, _HEIGHT - _BAR):
        draw.rectangle((0, top, _WIDTH, top + _BAR - 1), _NIGHT)
    draw.text((_MARGIN, _BAR / 2), title, _WHITE, font(17, bold=True), "lm")
    draw.text((_WIDTH - _MARGIN, _BAR / 2), PRODUCT, _GRAY, font(13), "rm")
    draw.text((_WIDTH / 2, _HEIGHT - _BAR / 2), report.stamp, _AMBER, font(15, bold=True), "mm")
    return picture


def _write(picture: Image.Image, paragraphs: list[Paragraph], left: int, top: int) -> None:
    """What does not fit is left to the SR, and the picture says so."""
    draw = ImageDraw.Draw(picture)
    lines = []
    for text, color in paragraphs:
        for line in _wrap(text, _WIDTH - _MARGIN - left):
            lines.append((top, line, color))
            top += _LINE
        top += 5
    shown = [line for line in lines if line[0] + _LINE <= _HEIGHT - _BAR]
    if len(shown) < len(lines):
        shown[-1] = (shown[-1][0], "Continued in the SR", _WHITE)
    for line_top, line, color in shown:
        draw.text((left, line_top), line, color, font(_FONT_SIZE))


def _wrap(text: str, width: int) -> list[str]:
    lines: list[str] = []
    room = 0.0
    for word in text.split():
        length = font(_FONT_SIZE).getlength(f" {word}")
        if length <= room:
            lines[-1] += f" {word}"
            room -= length
        else:
            lines.append(word)
            room = width - length
    return lines
