"""PDFium extracts the text of a PDF, makes a smaller PDF of some of its pages, and draws a page."""

import ctypes
import io
import re
from contextlib import closing
from itertools import pairwise

import pypdfium2 as pdfium
from pypdfium2 import raw

from haltline.documents.document import (
    Document,
    Enclosure,
    broken,
    check_characters,
    check_pages,
    encrypted,
    unreadable,
)

# Where a line ends in a hyphen, PDFium drops the line's end and puts a mark in place of the hyphen.
HYPHEN_MARK = re.compile("[\x02\ufffe]\n?")
# What PDFium writes differently each time that it saves.
CREATION_DATE = re.compile(rb"/CreationDate\(D:[^)]*\)/Creator\(PDFium\)")
FILE_ID = re.compile(rb"/ID\[<[0-9A-F]+><[0-9A-F]+>\]")
LONGEST_SIDE = 1568  # in pixels; providers scale a larger picture down
SAME_BASELINE = 0.1  # in points


def read(data: bytes) -> Document:
    pages, scans = [], []
    characters = 0
    with closing(_open(data)) as pdf:
        check_pages(len(pdf))
        is_restricted = raw.FPDF_GetSecurityHandlerRevision(pdf) != -1
        for index in range(len(pdf)):
            with closing(_load_page(pdf, index)) as page:
                letters = page.get_textpage()
                characters += letters.count_chars()
                check_characters(characters)
                text = _text(letters)
                pages.append(text)
                if not text and raw.FPDFPage_CountObjects(page):
                    scans.append(index + 1)
    return Document("pdf", "application/pdf", pages, scans=scans, is_restricted=is_restricted)


class Splitter:
    """A splitter keeps its PDF open, since the pieces are asked for one after another."""

    def __init__(self) -> None:
        self._whole: pdfium.PdfDocument | None = None

    def some_pages(self, data: bytes, first: int, last: int) -> bytes:
        whole = self._opened(data)
        saved = io.BytesIO()
        with closing(pdfium.PdfDocument.new()) as part:
            part.import_pages(whole, list(range(first - 1, min(last, len(whole)))))
            part.save(saved)
        # The date gives way to as many spaces, because a PDF lists the offset of each of its objects.
        undated = CREATION_DATE.sub(lambda match: b" " * len(match[0]), saved.getvalue())
        body, keyword, trailer = undated.rpartition(b"trailer")
        return body + keyword + FILE_ID.sub(b"", trailer)

    def picture(self, data: bytes, page: int) -> Enclosure:
        """The page, counted from 1, is drawn with its form fields and annotations."""
        with closing(self._opened(data)[page - 1]) as loaded:
            # The library rounds up, so half a pixel less gives exactly the longest side.
            image = loaded.render(scale=(LONGEST_SIDE - 0.5) / max(loaded.get_size())).to_pil()
        png, jpeg = io.BytesIO(), io.BytesIO()
        image.save(png, "PNG")
        image.save(jpeg, "JPEG", quality=85)
        if png.tell() <= jpeg.tell():
            return Enclosure(f"page-{page}.png", png.getvalue())
        return Enclosure(f"page-{page}.jpg", jpeg.getvalue())

    def _opened(self, data: bytes) -> pdfium.PdfDocument:
        """Empty `data` stands for the same PDF as last time."""
        if data:
            self.close()
            self._whole = _open(data)
        assert self._whole is not None
        return self._whole

    def close(self) -> None:
        if self._whole is not None:
            self._whole.close()
        self._whole = None


splitter = Splitter()


def _text(letters: pdfium.PdfTextPage) -> str:
    """PDFium also ends a line inside a table's row, before a cell of one character. Such a row is joined again."""
    lines = letters.get_text_range(errors="replace").split("\r\n")
    parts = [lines[0]]
    start = 0  # of a line, in the UTF-16 units that PDFium counts
    for before, line in pairwise(lines):
        end = start + len(before.encode("utf-16-le")) // 2
        start = end + len("\r\n")
        (end_x, end_y), (start_x, start_y) = _origin(letters, end - 1), _origin(letters, start)
        same_row = before and line and abs(start_y - end_y) < SAME_BASELINE and start_x > end_x
        parts += [" " if same_row else "\n", line]
    return HYPHEN_MARK.sub("-\n", "".join(parts)).strip()


def _origin(letters: pdfium.PdfTextPage, offset: int) -> tuple[float, float]:
    x, y = ctypes.c_double(), ctypes.c_double()
    raw.FPDFText_GetCharOrigin(letters, raw.FPDFText_GetCharIndexFromTextIndex(letters, offset), x, y)
    return x.value, y.value


def _open(data: bytes) -> pdfium.PdfDocument:
    if b"%PDF-" not in data[:1024]:
        raise unreadable("is not a PDF, whatever its name says. Save it as one, or correct its name.")
    if b"%%EOF" not in data.rstrip(b"\0 \r\n")[-4096:]:  # PDFium would show what is left as if it were all
        raise broken("is cut short")
    try:
        pdf = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise encrypted() from None
        raise broken("is damaged, or has no pages") from None
    pdf.init_forms()
    return pdf


def _load_page(pdf: pdfium.PdfDocument, index: int) -> pdfium.PdfPage:
    """What was typed into a page's form fields, or on top of it, is made part of its text."""
    page = pdf[index]
    if raw.FPDFPage_GetAnnotCount(page) and raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS:
        page.close()
        return pdf[index]
    return page
