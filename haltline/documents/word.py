"""A Word file gives its text as it reads with every tracked change accepted."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from haltline.documents import office
from haltline.documents.document import Document, check_characters, unreadable
from haltline.documents.numbering import Numbering
from haltline.documents.office import Package, attribute, outermost

MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
REMOVED = ("del", "moveFrom")
NOT_TEXT = ("pPr", "rPr", "sdtPr", "rt", *REMOVED)  # `rt` is a pronunciation guide
NOTE_MARKS = {"footnote": "", "endnote": "e"}
MAX_COLUMNS = 64  # Word's own limit


def read(data: bytes) -> Document:
    package = Package(data, ".docx")
    part, root = package.main("document")
    if root.find(".//altChunk") is not None:  # only a word processor turns that into paragraphs
        raise unreadable("holds text in another format, such as HTML. Open it and save it again.")
    text = WordFile(package, part).text(root)
    check_characters(len(text))
    has_pictures = next(outermost(root, "drawing", "pict"), None) is not None
    return Document("docx", MEDIA_TYPE, [text], scans=[1] if has_pictures and not text else [])


class WordFile:
    def __init__(self, package: Package, part: str) -> None:
        self.package = package
        self.part = part
        self.links = package.links(part)
        self.numbering = Numbering(package, part)
        self.note_marks: dict[str, dict[str | None, str]] = {kind: {} for kind in NOTE_MARKS}  # by kind and id

    def text(self, root: Element) -> str:
        headers = self.margins(root, "headerReference")
        body = self.blocks(root)
        return office.paragraphs([*headers, body, *self.notes(), *self.margins(root, "footerReference")])

    def margins(self, root: Element, tag: str) -> list[str]:
        """A header or a footer that several sections share comes only once."""
        parts = dict.fromkeys(self.links[attribute(reference, "id") or ""].part for reference in root.iter(tag))
        return list(dict.fromkeys(self.blocks(self.package.xml(part)) for part in parts))

    def notes(self) -> Iterator[str]:
        for kind, marks in self.note_marks.items():
            for part in self.package.linked(self.part, f"{kind}s"):
                notes = {attribute(note, "id"): note for note in self.package.xml(part)}
                for note_id, mark in list(marks.items()):
                    if note_id in notes:
                        yield f"{mark}: {self.blocks(notes[note_id])}"

    def blocks(self, container: Element, in_cell: bool = False) -> str:
        texts = []
        line = ""
        boxes: list[str] = []
        for block in outermost(container, "p", "tbl", *REMOVED):
            if block.tag == "p":
                line += "".join(self.inline(block, boxes))
                if _is_removed(block.find("pPr/rPr")):  # its end was deleted, so it runs on into the next
                    continue
                line = self.numbering.label(block) + line
            texts += [line, *boxes]
            line, boxes = "", []
            if block.tag == "tbl":
                as_text = office.inner_table if in_cell else office.table
                texts.append(as_text(self.rows(block)))
        return office.paragraphs([*texts, line, *boxes])

    def inline(self, element: Element, boxes: list[str]) -> Iterator[str]:
        """A paragraph's text boxes are added to `boxes`, so that they break none of its sentences."""
        for child in element:
            if child.tag in NOT_TEXT or _is_hidden(child):
                continue
            if child.tag == "t":
                yield child.text or ""
            elif child.tag in CHARACTERS:
                yield CHARACTERS[child.tag]
            elif child.tag in ("footnoteReference", "endnoteReference"):
                yield self.note_mark(child.tag.removesuffix("Reference"), attribute(child, "id"))
            elif child.tag == "txbxContent":
                boxes.append(self.blocks(child))
            elif child.tag == "relIds" and (link := self.links.get(attribute(child, "dm") or "")):
                boxes.append(office.diagram(self.package.xml(link.part)))
            else:
                yield from self.inline(child, boxes)

    def note_mark(self, kind: str, note_id: str | None) -> str:
        marks = self.note_marks[kind]
        return marks.setdefault(note_id, f"[^{NOTE_MARKS[kind]}{len(marks) + 1}]")

    def rows(self, table: Element) -> Iterator[list[str]]:
        """A merged cell has its text in its first place, and the others are empty, so that columns line up."""
        for row in outermost(table, "tr"):
            if _is_removed(row.find("trPr")):
                continue
            cells = [""] * _columns(row.find("trPr/gridBefore"))
            for cell in outermost(row, "tc"):
                if cell.find("tcPr/cellDel") is None:
                    cells.append(self.blocks(cell, in_cell=True))
                    cells += [""] * (_columns(cell.find("tcPr/gridSpan")) - 1)
            yield cells


def _columns(setting: Element | None) -> int:
    return min(int(attribute(setting, "val") or 0), MAX_COLUMNS)


def _is_removed(properties: Element | None) -> bool:
    return properties is not None and any(child.tag in REMOVED for child in properties)


def _is_hidden(run: Element) -> bool:
    if run.tag != "r":
        return False
    setting = run.find("rPr/vanish")
    return setting is not None and attribute(setting, "val") not in ("0", "false", "off")
