"""What a PDF's page draws beside its letters is sorted into pictures, rules, rectangles and other shapes."""

import ctypes
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import pypdfium2 as pdfium
from PIL import Image
from pypdfium2 import raw

from haltline.documents.pdf_geometry import TURNS, Bands, Box, Matrix, then

_THIN = 3.5  # in points; a rule's bounds include the width of its pen
_BLACK, _WHITE = 20, 250
_MOST_CORNERS = 16  # that are looked at, to tell a frame from a shape
_RENDERED_SIDE = 1000  # in pixels
_COLOUR = [ctypes.c_uint() for _ in range(4)]
_TO_COLOUR = [ctypes.pointer(part) for part in _COLOUR]  # made once, since that takes longer than the call


class Paint(NamedTuple):
    box: Box
    order: int  # what has a higher one is drawn over it
    is_white: bool = False


class Shape(NamedTuple):
    box: Box
    segments: int
    is_filled: bool


class Drawing:
    def __init__(self, page: pdfium.PdfPage, turns: int) -> None:
        self._page, self._turns = page, turns
        self.page_box = Box(*page.get_bbox()).moved(TURNS[turns])
        self.text_order: dict[int, int] = {}  # by the address of the text object
        self.in_layers: set[int] = set()  # the text objects in optional layers, which may be switched off
        self.pictures: list[Box] = []
        self.blocks: list[Box] = []  # rectangles that are filled with a colour
        self.black_blocks: list[Box] = []
        self.rules: list[Box] = []
        self.frames: list[Box] = []  # rectangles that are drawn with a pen
        self.shapes: list[Shape] = []  # whatever else is drawn
        self._paints: list[Paint] = []
        self._order = 0
        self._is_layer: dict[int, bool] = {}  # by the address of a mark, which many objects share
        self._edges = [ctypes.c_float() for _ in range(4)]
        self._walk(page.raw, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject, TURNS[turns])
        self.last_paint = self._paints[-1].order if self._paints else 0
        self.paints = Bands(self.page_box, ((paint.box, paint) for paint in self._paints))

    @property
    def is_blank(self) -> bool:
        return not (self.pictures or self.shapes or self.rules or self.frames) and all(
            paint.is_white for paint in self._paints
        )

    @cached_property
    def rendered(self) -> Image.Image:
        """This is slow, so it only settles what the objects leave in doubt."""
        rotation = (90 * self._turns - self._page.get_rotation()) % 360
        scale = _RENDERED_SIDE / max(self._page.get_size())
        image: Image.Image = self._page.render(scale, rotation, grayscale=True, may_draw_forms=False).to_pil()
        return image

    def pixels(self, box: Box) -> tuple[int, int, int, int]:
        page = self.page_box
        scale = self.rendered.width / page.width
        left, top = round((box.left - page.left) * scale), round((page.top - box.top) * scale)
        return left, top, left + max(1, round(box.width * scale)), top + max(1, round(box.height * scale))

    def is_plain_at(self, box: Box) -> bool:
        shades = [shade for shade, count in enumerate(self.rendered.crop(self.pixels(box)).histogram()) if count]
        return shades[-1] - shades[0] < 8

    def _walk(self, parent: Any, count: Callable[..., int], child: Callable[..., Any], matrix: Matrix) -> None:
        for number in range(count(parent)):
            thing = child(parent, number)
            kind = raw.FPDFPageObj_GetType(thing)
            self._order += 1
            if kind == raw.FPDF_PAGEOBJ_TEXT:
                self.text_order[address(thing)] = self._order
                if self._is_in_a_layer(thing):
                    self.in_layers.add(address(thing))
                continue
            if kind == raw.FPDF_PAGEOBJ_FORM:
                own = raw.FS_MATRIX()
                raw.FPDFPageObj_GetMatrix(thing, own)
                inner = then((own.a, own.b, own.c, own.d, own.e, own.f), matrix)
                self._walk(thing, raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject, inner)
                continue
            left, bottom, right, top = self._edges
            raw.FPDFPageObj_GetBounds(thing, left, bottom, right, top)
            box = Box(left.value, bottom.value, right.value, top.value).moved(matrix)
            if not box.meets(self.page_box):
                continue
            if kind == raw.FPDF_PAGEOBJ_PATH:
                self._add_path(thing, box)
                continue
            self._paints.append(Paint(box, self._order))
            if kind != raw.FPDF_PAGEOBJ_SHADING:
                self.pictures.append(box.within(self.page_box))

    def _is_in_a_layer(self, thing: Any) -> bool:
        for number in range(raw.FPDFPageObj_CountMarks(thing)):
            mark = raw.FPDFPageObj_GetMark(thing, number)
            if (key := address(mark)) not in self._is_layer:
                name = (raw.FPDF_WCHAR * 3)()
                raw.FPDFPageObjMark_GetName(mark, name, ctypes.sizeof(name), ctypes.c_ulong())
                self._is_layer[key] = bytes(name) == "OC\0".encode("utf-16-le")
            if self._is_layer[key]:
                return True
        return False

    def _add_path(self, path: Any, box: Box) -> None:
        segments = raw.FPDFPath_CountSegments(path)
        if min(box.width, box.height) <= _THIN and segments <= 5:
            if box.width > box.height:
                self.rules.append(box)
            return
        fill, pen = ctypes.c_int(), ctypes.c_int()
        raw.FPDFPath_GetDrawMode(path, fill, pen)
        lightness = _lightness(path) if fill.value else 0
        is_white = lightness > _WHITE
        if fill.value:
            self._paints.append(Paint(box, self._order, is_white))
        if not _has_only_right_angles(path, segments):
            if pen.value or not is_white:
                self.shapes.append(Shape(box, segments, bool(fill.value)))
        elif pen.value and (is_white or not fill.value):
            self.frames.append(box)
        elif fill.value and not is_white:
            self.blocks.append(box)
            if lightness < _BLACK:
                self.black_blocks.append(box)


def address(thing: Any) -> int:
    return ctypes.addressof(thing.contents) if thing else 0


def is_pale(thing: Any) -> bool:
    """The object is filled with white, or with nothing."""
    return _lightness(thing) > _WHITE


def _lightness(thing: Any) -> float:
    if not raw.FPDFPageObj_GetFillColor(thing, *_TO_COLOUR):  # a pattern
        return 128
    red, green, blue, alpha = _COLOUR
    return (red.value + green.value + blue.value) / 3 if alpha.value else 255


def _has_only_right_angles(path: Any, segments: int) -> bool:
    x, y = ctypes.c_float(), ctypes.c_float()
    last_x = last_y = 0.0
    for number in range(min(segments, _MOST_CORNERS)):
        segment = raw.FPDFPath_GetPathSegment(path, number)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        kind = raw.FPDFPathSegment_GetType(segment)
        is_slanted = abs(x.value - last_x) > 0.01 and abs(y.value - last_y) > 0.01
        if kind == raw.FPDF_SEGMENT_BEZIERTO or (kind == raw.FPDF_SEGMENT_LINETO and is_slanted):
            return False
        last_x, last_y = x.value, y.value
    return True
