"""PDFium extracts the text of a PDF, makes a smaller PDF of some of its pages, and draws a page."""

import io
import re
from contextlib import closing

import pypdfium2 as pdfium
from pypdfium2 import raw

from haltline.documents import pdf_annotations, pdf_page, pdf_running, pdf_tracing
from haltline.documents.document import (
    Document,
    Enclosure,
    broken,
    check_characters,
    check_pages,
    encrypted,
    unreadable,
)
from haltline.documents.jobs import Area, Spans
from haltline.documents.pdf_letters import Letters

# What PDFium writes differently each time that it saves.
CREATION_DATE = re.compile(rb"/CreationDate\(D:[^)]*\)/Creator\(PDFium\)")
FILE_ID = re.compile(rb"/ID\[<[0-9A-F]+><[0-9A-F]+>\]")
LONGEST_SIDE = 1568  # in pixels; providers scale a larger picture down


def read(data: bytes) -> Document:
    pages = []
    characters = 0
    with closing(_open(data)) as pdf:
        check_pages(len(pdf))
        is_restricted = raw.FPDF_GetSecurityHandlerRevision(pdf) != -1
        for index in range(len(pdf)):
            page, annotations = _load_page(pdf, index)
            with closing(page):
                letters = page.get_textpage()
                characters += letters.count_chars() + sum(
                    len(mark) for _, mark in annotations.fields + annotations.notes
                )
                check_characters(characters)
                pages.append(pdf_page.read(page, Letters(letters), annotations))
        texts = [page.text for page in pages]
        _require_pages_of_its_own(pdf, texts[0])
        if texts[-1]:
            names = (pdf.get_attachment(number).get_name() for number in range(pdf.count_attachments()))
            texts[-1] += "".join(f"\n[not shown: the attached file {pdf_annotations.in_mark(name)}]" for name in names)
    return Document(
        "pdf",
        "application/pdf",
        texts,
        scans=[number for number, page in enumerate(pages, 1) if page.is_scan],
        running_lines=pdf_running.running_lines([page.edges for page in pages]),
        is_restricted=is_restricted,
    )


def boxes(data: bytes, wanted: Spans) -> list[list[Area]]:
    """The PDF is opened anew, since reading a page changes what is drawn of it."""
    splitter.close()
    with closing(_open(data)) as pdf:
        page, annotations = _load_page(pdf, wanted.page - 1)
        with closing(page):
            return pdf_tracing.areas(page, annotations, wanted)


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


def _load_page(pdf: pdfium.PdfDocument, index: int) -> tuple[pdfium.PdfPage, pdf_annotations.Annotations]:
    """What was typed or stamped on top of a page is made part of it."""
    page = pdf[index]
    annotations = pdf_annotations.take(page)
    if annotations.has_drawn_ones and raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS:
        page.close()
        page = pdf[index]
    return page, annotations


def _require_pages_of_its_own(pdf: pdfium.PdfDocument, first_page: str) -> None:
    """An XFA form is laid out by Adobe's reader. Any other is given a page that asks for that reader."""
    kind = pdf.get_formtype()
    if kind == raw.FORMTYPE_XFA_FULL or (kind == raw.FORMTYPE_XFA_FOREGROUND and first_page.startswith("Please wait")):
        reason = "is an XFA form, whose pages only Adobe's reader can show. Open it there, and print it to a new PDF."
        raise unreadable(reason, "no_text")
