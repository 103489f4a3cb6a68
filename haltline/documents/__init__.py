"""This package reads PDFs, images, Office files, mail and web pages, and finds where to cut a long text."""

from haltline.documents.cutting import cut
from haltline.documents.document import MARKUP, Document, Enclosure, Kind, kind_of
from haltline.documents.jobs import Spans
from haltline.documents.reading import missing, pdf_boxes, pdf_pages, pdf_picture, read

__all__ = [
    "MARKUP",
    "Document",
    "Enclosure",
    "Kind",
    "Spans",
    "cut",
    "kind_of",
    "missing",
    "pdf_boxes",
    "pdf_pages",
    "pdf_picture",
    "read",
]
