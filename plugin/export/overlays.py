"""The pictures that the key images and the PDF are put together from."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pulmonode.dicom_node.objects.seg import color_of
from pulmonode.models.imaging.volume import Floats
from pulmonode.plugin.export.mpr import EDGES, MprView, Plane, Shape

_DETAIL_MM = 64
_RING_MARGIN_MM = 5
_OVERVIEW_STEP_MM = 3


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
        self, source: Image.Image, pixel_mm: Floats, side: int, center: Floats | None, field_mm: float
    ) -> None:
        size = np.array(source.size)
        self._scale = side * pixel_mm / (field_mm or (size * pixel_mm).max())
        self._origin = (size / 2 if center is None else center) - side / 2 / self._scale
        matrix = 1 / self._scale[0], 0, self._origin[0], 0, 1 / self._scale[1], self._origin[1]
        self.image = source.transform((side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR).convert(
            "RGB"
        )
        self._draw = ImageDraw.Draw(self.image)
        self._per_mm = float(self._scale[0] / pixel_mm[0])

    def outline(self, shape: Shape, plane: Plane, slice_index: int) -> None:
        for line in shape.outline(plane, slice_index):
            self._draw.line(((line - self._origin) * self._scale).ravel().tolist(), color_of(shape.finding), 2, "curve")

    def ring(self, shape: Shape, center: Floats) -> None:
        finding = shape.finding
        x, y = (center - self._origin) * self._scale
        radius = (finding.long_axis_mm / 2 + _RING_MARGIN_MM) * self._per_mm
        color = color_of(finding)
        self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), outline=color, width=2)
        self._label(x + radius + 3, y, str(finding.number), "lm", color)

    def edges(self, plane: Plane) -> None:
        side = self.image.width
        places = (4, side / 2, "lm"), (side - 4, side / 2, "rm"), (side / 2, 4, "mt"), (side / 2, side - 4, "mb")
        for letter, (x, y, anchor) in zip(EDGES[plane], places, strict=True):
            self._label(x, y, letter, anchor, (255, 255, 255))

    def _label(self, x: float, y: float, text: str, anchor: str, color: tuple[int, int, int]) -> None:
        self._draw.text((x, y), text, color, font(15, bold=True), anchor, stroke_width=1, stroke_fill="black")


def slice_through(view: MprView, index: int, side: int) -> Image.Image:
    """The whole axial slice of a finding, with a ring around it."""
    slice_index, *center = view.centers[index]
    canvas = _Canvas(view.picture(Plane.AXIAL, slice_index), view.pixel_mm(Plane.AXIAL), side, None, 0)
    canvas.ring(view.shapes[index], np.array(center[::-1]) + 0.5)
    canvas.edges(Plane.AXIAL)
    return canvas.image


def detail(view: MprView, index: int, side: int) -> Image.Image:
    shape = view.shapes[index]
    slice_index, *center = view.centers[index]
    field_mm = max(_DETAIL_MM, 2 * shape.finding.long_axis_mm)
    canvas = _Canvas(
        view.picture(Plane.AXIAL, slice_index), view.pixel_mm(Plane.AXIAL), side, np.array(center[::-1]) + 0.5, field_mm
    )
    canvas.outline(shape, Plane.AXIAL, slice_index)
    return canvas.image


def overview(view: MprView, side: int) -> Image.Image:
    """A coronal projection, like a radiograph, with a ring for each finding."""
    step = max(round(_OVERVIEW_STEP_MM / view.volume.spacing_mm[1]), 1)
    sums = np.array([plane[::step].clip(-1000, 1500).sum(axis=0, dtype=np.int32) for plane in view.volume.hu])
    low, high = np.percentile(sums[::2, ::2], (1, 99.5))
    gray = (255 * ((sums - low) / max(high - low, 1)).clip(0, 1) ** 1.6).astype(np.uint8)
    canvas = _Canvas(Image.fromarray(gray), view.pixel_mm(Plane.CORONAL), side, None, 0)
    for shape, center in zip(view.shapes, view.centers, strict=True):
        canvas.ring(shape, center[[2, 0]].astype(float) + 0.5)
    canvas.edges(Plane.CORONAL)
    return canvas.image
