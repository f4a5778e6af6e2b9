"""The report as a document: the exam at the top, then each finding with its pictures."""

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
from reportlab.platypus import Flowable, Image, Paragraph, SimpleDocTemplate, Table

from pulmonode.dicom_node import PRODUCT
from pulmonode.dicom_node.identity import parse_date, spoken_name
from pulmonode.dicom_node.objects.context import ResultContext
from pulmonode.dicom_node.objects.sr import search_range
from pulmonode.plugin.export import overlays
from pulmonode.plugin.export.key_images import figures_text
from pulmonode.plugin.export.mpr import MprView, Plane
from pulmonode.schema import DISCLAIMER, report_text

_MARGIN = 40
_PADDING = 6  # That of ReportLab's frame.
_WIDTH = A4[0] - 2 * _MARGIN
_OVERVIEW = 190
_DETAIL = 92
_PICTURED = 20
_DETAILS = ((Plane.AXIAL, False), (Plane.AXIAL, True), (Plane.CORONAL, False))

pdfmetrics.registerFont(TTFont("Sans", str(overlays.font_file())))
pdfmetrics.registerFont(TTFont("Bold", str(overlays.font_file(bold=True))))
_TEXT = ParagraphStyle("text", fontName="Sans", fontSize=9, leading=12, spaceAfter=4)
_STRONG = ParagraphStyle("strong", _TEXT, fontName="Bold")
_WARNING = ParagraphStyle("warning", _TEXT, textColor=HexColor("#b3261e"))
_SMALL = ParagraphStyle("small", _TEXT, fontSize=7.5, leading=10, textColor=HexColor("#4a5661"))
_TITLE = ParagraphStyle("title", _STRONG, fontSize=16, leading=22, textColor=HexColor("#0f766e"))
_STAMP = ParagraphStyle("stamp", _WARNING, fontName="Bold", spaceAfter=8)
_ROWS: list[Any] = [
    ("VALIGN", (0, 0), (-1, -1), "TOP"),
    ("LEFTPADDING", (0, 0), (-1, -1), 0),
    ("TOPPADDING", (0, 0), (-1, -1), 5),
    ("BOTTOMPADDING", (0, 0), (-1, -1), 5),
    ("LINEABOVE", (0, 0), (-1, -1), 0.4, "#c8d0d8"),
]


def report_pdf(report: ResultContext, view: MprView | None) -> bytes:
    who = report.identity
    born = parse_date(who.PatientBirthDate) or "unknown"
    patient = f"{spoken_name(str(who.PatientName))} · ID {who.PatientID or 'none'} · born {born}"
    exam = f"CT of {parse_date(who.StudyDate) or 'an unknown date'} · accession {who.AccessionNumber or 'none'}"
    story = [
        _text("Lung nodule report: NOT ANALYZED" if report.refusal else "Lung nodule report", _TITLE),
        _text(report.stamp, _STAMP),
        _text(patient),
        _text(exam),
        *_exam(report, view),
        *(_finding(report, view, index) for index in range(len(report.nodules))),
    ]

    def draw_footer(canvas: Canvas, document: SimpleDocTemplate) -> None:
        """A page that is parted from the others still says whose it is."""
        page = f"Page {canvas.getPageNumber()} · {patient} · {exam} · revision {report.revision}"
        footer = Paragraph(f"{escape(page)}<br/>{PRODUCT} {report.algorithm_version}. {DISCLAIMER}", _SMALL)
        footer.wrap(_WIDTH, _MARGIN)
        footer.drawOn(canvas, _MARGIN, _MARGIN / 2)

    buffer = BytesIO()
    margin = _MARGIN - _PADDING
    document = SimpleDocTemplate(
        buffer,
        pagesize=A4,
        title="Lung nodule report",
        leftMargin=margin,
        rightMargin=margin,
        topMargin=margin,
        bottomMargin=1.5 * _MARGIN,
    )
    document.build(story, onFirstPage=draw_footer, onLaterPages=draw_footer)
    return buffer.getvalue()


def _exam(report: ResultContext, view: MprView | None) -> list[Flowable]:
    findings = report.findings
    texts: list[Flowable] = [
        _text(report_text.summary(findings), _STRONG),
        *(_text(warning, _WARNING) for warning in report_text.warnings(findings)),
        *map(_text, report_text.conclusions(findings)),
        *(_text(sentence, _SMALL) for sentence in search_range(report)),
    ]
    if not view:
        return texts
    overview = _image(overlays.overview(view, 480), _OVERVIEW)
    widths = [_OVERVIEW + 10, _WIDTH - _OVERVIEW - 10]
    return [Table([[overview, texts]], widths, style=_ROWS, splitInRow=1)]


def _finding(report: ResultContext, view: MprView | None, index: int) -> Table:
    finding = report.nodules[index]
    texts = [
        _text(finding.label, _STRONG),
        _text(report_text.nodule_text(finding, report.findings)),
        _text(figures_text(finding), _SMALL),
    ]
    if not view or index >= _PICTURED:
        return Table([[texts]], [_WIDTH], style=_ROWS)
    details = [_image(overlays.detail(view, index, plane, 220, marked=marked), _DETAIL) for plane, marked in _DETAILS]
    widths = [_DETAIL + 3, _DETAIL + 3, _DETAIL + 10]
    return Table([[*details, texts]], [*widths, _WIDTH - sum(widths)], style=_ROWS)


def _text(words: str, style: ParagraphStyle = _TEXT) -> Flowable:
    return Paragraph(escape(words), style)


def _image(picture: Pictures.Image, side: float) -> Image:
    """Colour keeps its full resolution, or the thin lines would fade."""
    buffer = BytesIO()
    picture.save(buffer, "JPEG", quality=90, subsampling=0)
    return Image(buffer, side, side)
