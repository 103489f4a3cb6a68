"""An excerpt is what a unit is shown of one file: all of a document, some of its pages, or a stretch of its text."""

from dataclasses import dataclass
from functools import cached_property

from haltline import documents
from haltline.planner.inputs.attached.shelf import Opened
from haltline.protocol.digest import digest_of
from haltline.protocol.messages import Media, Source


@dataclass
class Excerpt:
    file: Opened
    sources: list[Source]  # its text, page by page where it has pages
    where: str = ""  # as the model is told it; empty for a whole file
    is_cut_from_text: bool = False
    is_first: bool = True  # of the file's pieces

    @classmethod
    def whole(cls, file: Opened) -> "Excerpt":
        texts = file.document.pages
        if file.has_pages:
            return cls(file, [file.page(number, text) for number, text in enumerate(texts, 1)])
        return cls(file, [Source(file.path, text) for text in texts])

    @property
    def may_go_as_pdf(self) -> bool:
        return self.file.kind == "pdf" and not (self.is_cut_from_text or self.file.document.is_restricted)

    @property
    def page_word(self) -> str:
        return "slide" if self.file.kind == "pptx" else "page"

    @cached_property
    def pages(self) -> list[int]:
        return [source.page for source in self.sources if source.page]

    @cached_property
    def scans(self) -> list[int]:
        """These pages are mostly picture. A Word file counts as one page, which goes with its first piece."""
        if not self.file.kind:
            return []
        pages = self.pages if self.file.has_pages else [1] if self.is_first else []
        return sorted(set(pages).intersection(self.file.document.scans))

    @cached_property
    def pictures(self) -> dict[int, list[Media]]:
        """Each scanned page has its pictures here, unless they are of a type that no model takes."""
        return {page: self._pictures_of(page) for page in self.scans}

    def _pictures_of(self, page: int) -> list[Media]:
        file = self.file
        if file.kind == "pdf":
            found = [documents.pdf_picture(file.data, page, file.digest)]
        else:
            found = [each for each in file.document.enclosures if each.page == page]
        if any(not each.data or documents.kind_of(each.name) != "image" for each in found):
            return []
        pictures = []
        for each in found:
            name = f"{file.path}/{each.name}"
            image = documents.read(name, each.data)
            pictures.append(Media(name, image.media_type, each.data, width=image.width, height=image.height))
        return pictures

    @cached_property
    def text_digest(self) -> str:
        return digest_of([(source.page, source.text) for source in self.sources])

    @cached_property
    def media(self) -> Media:
        file, document = self.file, self.file.document
        data = file.data
        if len(self.pages) < len(document.pages):
            data = documents.pdf_pages(data, self.pages[0], self.pages[-1], file.digest)
        characters = sum(len(source.text) for source in self.sources)
        return Media(file.path, document.media_type, data, len(self.pages), characters, document.width, document.height)
