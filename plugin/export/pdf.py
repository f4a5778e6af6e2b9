"""The report on one page."""

from io import BytesIO
from typing import Any
from xml.sax.saxutils import escape

from PIL import Image as Pictures
from reportlab.lib.colors import HexColor
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Flowable, Frame, Image, KeepInFrame, Paragraph, Table

from pulmonode.dicom_node import PRODUCT
from pulmonode.dicom_node.identity import parse_date, spoken_name
from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.plugin.export import overlays
from pulmonode.plugin.export.mpr import MprView
from pulmonode.schema import DISCLAIMER
from pulmonode.schema.findings import Finding
from pulmonode.schema.report_text import paragraphs

_MARGIN = 40
_WIDTH = A4[0] - 2 * _MARGIN
_PICTURED = 6
_LISTED = 16

pdfmetrics.registerFont(TTFont("Sans", str(overlays.font_file())))
pdfmetrics.registerFont(TTFont("Bold", str(overlays.font_file(bold=True))))
_TEXT = ParagraphStyle("text", fontName="Sans", fontSize=9, leading=12, spaceAfter=4)
_SMALL = ParagraphStyle("small", _TEXT, fontSize=7.5, leading=10)
_TITLE = ParagraphStyle("title", _TEXT, fontName="Bold", fontSize=16, leading=22, textColor=HexColor("#0f766e"))
_STAMP = ParagraphStyle("stamp", _TEXT, fontName="Bold", textColor=HexColor("#b3261e"), spaceAfter=10)


def one_page(report: ResultContext, view: MprView | None) -> bytes:
    who = report.identity
    born, scanned = (parse_date(day) or "unknown" for day in (who.PatientBirthDate, who.StudyDate))
    story: list[Flowable] = [
        _text("Lung nodule report: NOT ANALYZED" if report.refusal else "Lung nodule report", _TITLE),
        _text(report.stamp, _STAMP),
        _text(f"{spoken_name(str(who.PatientName))} · ID {who.PatientID or 'none'} · born {born}"),
        _text(f"CT of {scanned} · accession {who.AccessionNumber or 'none'}"),
        *map(_text, paragraphs(report.findings)),
    ]
    if view:
        story.append(_pictures(report, view))
    if report.nodules:
        story.append(_table(report.nodules[:_LISTED]))
    if more := report.nodules[_LISTED:]:
        story.append(_text(f"{len(more)} more, with lower scores, are in the SR."))
    story.append(
        _text(f"{PRODUCT} {report.algorithm_version}. {DISCLAIMER}", ParagraphStyle("end", _SMALL, spaceBefore=10))
    )
    buffer = BytesIO()
    canvas = Canvas(buffer, A4)
    height = A4[1] - 2 * _MARGIN
    canvas.setTitle("Lung nodule report")
    frame = Frame(_MARGIN, _MARGIN, _WIDTH, height, 0, 0, 0, 0)
    frame.addFromList([KeepInFrame(_WIDTH, height, story, mode="shrink")], canvas)
    canvas.save()
    return buffer.getvalue()


def _pictures(report: ResultContext, view: MprView) -> Table:
    side = (_WIDTH - 235) / 3
    cells: list[object] = [
        [_image(overlays.detail(view, index, 256), side - 6), _text(finding.label, _SMALL)]
        for index, finding in enumerate(report.nodules[:_PICTURED])
    ]
    cells += [""] * (_PICTURED - len(cells))
    rows = [[_image(overlays.overview(view, 640), 225), *cells[:3]], ["", *cells[3:]]]
    style: Any = [("SPAN", (0, 0), (0, 1)), ("VALIGN", (0, 0), (-1, -1), "TOP"), ("LEFTPADDING", (0, 0), (-1, -1), 0)]
    return Table(rows, [235, side, side, side], [118, 118], style, spaceBefore=6, spaceAfter=6)


def _table(findings: list[Finding]) -> Table:
    rows = [["#", "Kind", "Axes, mm", "Mean, mm", "mm³", "HU", "Score", "Since the prior"]]
    rows += [
        [
            str(finding.number),
            f"{finding.kind}, solid part {finding.solid_long_axis_mm} mm"
            if finding.solid_long_axis_mm
            else finding.kind,
            f"{finding.long_axis_mm} x {finding.short_axis_mm}",
            str(finding.mean_diameter_mm),
            f"{finding.volume_mm3:,.0f}",
            f"{finding.mean_hu:.0f}",
            f"{finding.score:.2f}",
            str(finding.change or ""),
        ]
        for finding in findings
    ]
    style: Any = [("LINEBELOW", (0, 0), (-1, -1), 0.4, "#c8d0d8"), ("BACKGROUND", (0, 0), (-1, 0), "#eef2f5")]
    widths = [24, 112, 62, 54, 46, 36, 36]
    return Table([[_text(cell, _SMALL) for cell in row] for row in rows], [*widths, _WIDTH - sum(widths)], style=style)


def _text(words: str, style: ParagraphStyle = _TEXT) -> Paragraph:
    return Paragraph(escape(words), style)


def _image(picture: Pictures.Image, side: float) -> Image:
    buffer = BytesIO()
    picture.save(buffer, "JPEG", quality=90)
    return Image(buffer, side, side)
