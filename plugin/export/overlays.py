"""The pictures that the key images and the PDF are put together from."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pulmonode.dicom_node.objects.seg import color_of
from pulmonode.models.imaging.volume import Floats
from pulmonode.plugin.export.mpr import EDGES, MprView, Plane, Shape

_DETAIL_MM = 40
_DETAIL_PER_EXTENT = 1.8
_POINTER_GAP_MM = 3
_SCALES_MM = (100, 50, 20, 10, 5)
_RING_MARGIN_MM = 5
_OVERVIEW_STEP_MM = 3
_WHITE = (255, 255, 255)
_CALLIPER_COLOR = (255, 64, 200)

Color = tuple[int, int, int]


def font_file(bold: bool = False) -> Path:
    """DejaVu Sans, which matplotlib ships. It is found without importing that, which is slow."""
    package = find_spec("matplotlib")
    assert package and package.origin
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return Path(package.origin).with_name("mpl-data") / "fonts/ttf" / name


@cache
def font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_file(bold), size, layout_engine=ImageFont.Layout.BASIC)


class _Canvas:
    """A square of a plane, at its true proportions, to draw on in the plane's own pixels."""

    def __init__(
        self, source: Image.Image, pixel_mm: Floats, side: int, center: Floats | None = None, field_mm: float = 0
    ) -> None:
        """Without a centre and a field, it shows the whole plane."""
        size = np.array(source.size)
        self._per_mm = side / (field_mm or float((size * pixel_mm).max()))
        self._scale = self._per_mm * pixel_mm
        self._origin = (size / 2 if center is None else center) - side / 2 / self._scale
        matrix = 1 / self._scale[0], 0, self._origin[0], 0, 1 / self._scale[1], self._origin[1]
        square = source.transform((side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        self.image = square.convert("RGB")
        self._draw = ImageDraw.Draw(self.image)
        self._labels: list[Floats] = []

    def lines(self, lines: list[Floats], color: Color) -> None:
        """One pixel wide, so that they cover little."""
        for line in lines:
            self._draw.line(self._on_canvas(line).ravel().tolist(), color)

    def pointers(self, radius_mm: float, color: Color) -> None:
        """Two ticks that point at the middle, and stay clear of it."""
        middle = self.image.width / 2
        tip = middle - (radius_mm + _POINTER_GAP_MM) * self._per_mm
        tail = tip - self.image.width / 16
        self._draw.line((tail, middle, tip, middle), color, 2)
        self._draw.line((middle, tail, middle, tip), color, 2)

    def ring(self, shape: Shape, center: Floats) -> None:
        """Its number goes on the first side where no other number is."""
        finding = shape.finding
        x, y = self._on_canvas(center)
        radius = (finding.long_axis_mm / 2 + _RING_MARGIN_MM) * self._per_mm
        self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), outline=color_of(finding), width=2)
        places = np.array([x, y]) + (radius + 12) * np.array([[1, 0], [-1, 0], [0, -1], [0, 1]])
        free = (place for place in places if all(abs(place - other).max() > 20 for other in self._labels))
        place = next(free, places[0])
        self._labels.append(place)
        self._text(place[0], place[1], str(finding.number), "mm", color_of(finding))

    def edges(self, plane: Plane) -> None:
        side = self.image.width
        places = (4, side / 2, "lm"), (side - 4, side / 2, "rm"), (side / 2, 4, "mt"), (side / 2, side - 4, "mb")
        for letter, (x, y, anchor) in zip(EDGES[plane], places, strict=True):
            self._text(x, y, letter, anchor)

    def caption(self, text: str) -> None:
        self._draw.rectangle((0, 0, font(13, bold=True).getlength(text) + 10, 21), "black")
        self._text(5, 3, text, "la")

    def scale_bar(self) -> None:
        side = self.image.width
        length_mm = next((mm for mm in _SCALES_MM if mm * self._per_mm <= side / 3), _SCALES_MM[-1])
        right = side - 8
        left = right - round(length_mm * self._per_mm)
        self._draw.rectangle((left - 1, side - 11, right, side - 7), _WHITE, "black")
        self._text(right, side - 13, f"{length_mm} mm", "rd")

    def _on_canvas(self, points: Floats) -> Floats:
        return (points - self._origin) * self._scale

    def _text(self, x: float, y: float, text: str, anchor: str, color: Color = _WHITE) -> None:
        self._draw.text((x, y), text, color, font(13, bold=True), anchor, stroke_width=1, stroke_fill="black")


def slice_through(view: MprView, index: int, side: int) -> Image.Image:
    """The whole axial slice of a finding, with a ring around it."""
    slice_index, *center = view.centers[index]
    canvas = _Canvas(view.picture(Plane.AXIAL, slice_index), view.pixel_mm(Plane.AXIAL), side)
    canvas.ring(view.shapes[index], np.array(center[::-1]) + 0.5)
    canvas.edges(Plane.AXIAL)
    canvas.scale_bar()
    return canvas.image


def detail(view: MprView, index: int, plane: Plane, side: int, *, marked: bool) -> Image.Image:
    """A finding close up. Unless it is `marked` with its outline and callipers, nothing is drawn on it."""
    shape = view.shapes[index]
    slice_index = view.centers[index][plane.axis]
    extents_mm = np.array(shape.mask.shape) * view.volume.spacing_mm
    field_mm = max(_DETAIL_MM, _DETAIL_PER_EXTENT * max(*extents_mm, shape.finding.long_axis_mm))
    outline = shape.outline(plane, slice_index)
    corners = np.array([np.concatenate(outline).min(axis=0), np.concatenate(outline).max(axis=0)])
    pixel_mm = view.pixel_mm(plane)
    canvas = _Canvas(view.picture(plane, slice_index), pixel_mm, side, corners.mean(axis=0), field_mm)
    if not marked:
        canvas.pointers(float((np.ptp(corners, axis=0) * pixel_mm).max()) / 2, color_of(shape.finding))
        canvas.caption(plane.capitalize())
        canvas.edges(plane)
    elif plane is Plane.AXIAL:
        canvas.lines(outline, color_of(shape.finding))
        canvas.lines(view.callipers(index), _CALLIPER_COLOR)
        canvas.caption(f"{shape.finding.long_axis_mm} x {shape.finding.short_axis_mm} mm")
    else:
        canvas.lines(outline, color_of(shape.finding))
    canvas.scale_bar()
    return canvas.image


def overview(view: MprView, side: int) -> Image.Image:
    """A coronal projection, like a radiograph, with a ring for each finding."""
    step = max(round(_OVERVIEW_STEP_MM / view.volume.spacing_mm[1]), 1)
    sums = np.array([plane[::step].clip(-1000, 1500).sum(axis=0, dtype=np.int32) for plane in view.volume.hu])
    low, high = np.percentile(sums[::2, ::2], (1, 99.5))
    gray = (255 * ((sums - low) / max(high - low, 1)).clip(0, 1) ** 1.6).astype(np.uint8)
    canvas = _Canvas(Image.fromarray(gray), view.pixel_mm(Plane.CORONAL), side)
    for shape, center in zip(view.shapes, view.centers, strict=True):
        canvas.ring(shape, center[[2, 0]].astype(float) + 0.5)
    canvas.edges(Plane.CORONAL)
    return canvas.image
