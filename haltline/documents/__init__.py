"""This package reads PDFs, images, Word files and presentations, and finds where to cut a long text."""

from haltline.documents.cutting import cut
from haltline.documents.document import Document, Kind, kind_of
from haltline.documents.reading import missing, pdf_pages, read

__all__ = ["Document", "Kind", "cut", "kind_of", "missing", "pdf_pages", "read"]
