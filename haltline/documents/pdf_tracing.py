"""A place in a page's text is traced back to the letters that it was read from, so a repeated word is no trouble."""

import ctypes
from itertools import groupby

import pypdfium2 as pdfium
from pypdfium2 import raw
from rapidfuzz.distance import Indel

from haltline.documents import pdf_page
from haltline.documents.jobs import Area, Spans
from haltline.documents.pdf_annotations import Annotations
from haltline.documents.pdf_geometry import Box
from haltline.documents.pdf_letters import Letters

_GRID = 100_000  # PDFium gives places on a drawn page as whole numbers.

Origin = tuple[int, int] | Box | None  # a line and a letter, a form's field, or nothing that is drawn


def areas(page: pdfium.PdfPage, annotations: Annotations, wanted: Spans) -> list[list[Area]]:
    text_page = page.get_textpage()
    letters = Letters(text_page)
    pdf_page.read(page, letters, annotations)
    origins = _aligned(*_traced(letters, annotations), wanted.text)
    found = []
    for start, end in wanted.spans:
        inside = [each for each in origins[start:end] if each]
        boxes = list(dict.fromkeys(each for each in inside if isinstance(each, Box)))
        for _, line in groupby((each for each in inside if not isinstance(each, Box)), key=lambda each: each[0]):
            boxes.append(Box.around(Box(*text_page.get_charbox(int(at), loose=True)) for _, at in line))
        found.append([area for box in boxes if (area := _as_drawn(page, box))])
    return found


def _traced(letters: Letters, annotations: Annotations) -> tuple[str, list[Origin]]:
    """The page's text comes with the origin of each of its characters."""
    pieces: list[tuple[str, Origin]] = []
    for number, line in enumerate(letters.lines):
        pieces += [(f"{mark}\n", None) for mark in line.above]
        for at in range(line.runs[0].start, line.runs[-1].end):
            origin = (number, at) if letters.shown[at].strip() else None
            pieces += [(letters.opening.get(at, ""), None), (letters.shown[at], origin)]
            pieces.append((letters.closing.get(at, ""), None))
        pieces.append(("\n", None))
    text = "".join(piece for piece, _ in pieces)
    origins = [origin for piece, origin in pieces for _ in piece]
    for box, mark in sorted(annotations.fields, key=lambda each: (-each[0].top, each[0].left)):
        start = text.find(mark)
        while start >= 0 and origins[start]:
            start = text.find(mark, start + 1)
        if start < 0:  # It stands below the last line.
            start, text = len(text), f"{text}{mark}\n"
        origins[start : start + len(mark)] = [box] * len(mark)
        origins += [None] * (len(text) - len(origins))
    return text, origins


def _aligned(traced: str, origins: list[Origin], text: str) -> list[Origin]:
    """The text may be only a stretch of the page, and may have other marks for what cannot be read."""
    if (start := traced.find(text)) >= 0:
        return origins[start : start + len(text)]
    aligned: list[Origin] = [None] * len(text)
    for block in Indel.opcodes(traced, text).as_matching_blocks():
        aligned[block.b : block.b + block.size] = origins[block.a : block.a + block.size]
    return aligned


def _as_drawn(page: pdfium.PdfPage, box: Box) -> Area | None:
    """PDFium allows for the page's rotation and its crop box. What lies outside that gives None."""
    xs, ys = [], []
    for corner in ((box.left, box.bottom), (box.right, box.top)):
        x, y = ctypes.c_int(), ctypes.c_int()
        raw.FPDF_PageToDevice(page, 0, 0, _GRID, _GRID, 0, *corner, x, y)
        xs.append(min(1.0, max(0.0, x.value / _GRID)))
        ys.append(min(1.0, max(0.0, y.value / _GRID)))
    width, height = max(xs) - min(xs), max(ys) - min(ys)
    return (min(xs), min(ys), width, height) if width and height else None
