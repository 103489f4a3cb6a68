"""A Word file gives its text as it reads with every tracked change accepted.

Only what is known to be invisible is passed over. Anything else that gives no text leaves a mark.
"""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from haltline.documents import drawn_text, fields, office, scans, symbols
from haltline.documents.document import Document, check_characters, unreadable
from haltline.documents.drawings import Drawings, Picture
from haltline.documents.equations import Equations
from haltline.documents.lettering import SCRIPT, Span, joined
from haltline.documents.numbering import Numbering
from haltline.documents.office import REMOVED, Package, attribute, is_invisible, is_set, mark, outermost, twips
from haltline.documents.styles import Look, Styles

MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
WRAPPERS = (
    *("body", "ins", "moveTo", "hyperlink", "sdt", "sdtContent", "smartTag", "customXml", "dir", "bdo"),
    *("AlternateContent", "Choice", "oMathPara", "rubyBase", "rt"),
)
NOTE_MARKS = {"footnote": "", "endnote": "e"}
MAX_COLUMNS = 64  # Word's own limit
LETTER = (12_240, 15_840)  # in twips, the page of a file that names none
EMU_IN_A_TWIP = 635


def read(data: bytes) -> Document:
    package = Package(data, ".docx")
    part, root = package.main("document")
    if root.find(".//altChunk") is not None:  # only a word processor turns that into paragraphs
        raise unreadable("holds text in another format, such as HTML. Open it and save it again.")
    file = WordFile(package, part)
    headers = file.margins(root, "headerReference")
    story = Story(file, part, root)
    body = story.text(root)
    notes = list(file.notes())
    footers = file.margins(root, "footerReference")
    text = office.paragraphs([*headers, body, *notes, *footers])
    check_characters(len(text))

    pictures = scans.in_word_file(story.drawings.pictures, _page_area(root), body)
    if not pictures and not scans.characters(body):
        pictures = [picture for picture in file.margin_pictures if picture.area >= scans.PAGE_SIZED * _page_area(root)]
    once_each = {picture.part: picture for picture in pictures}.values()
    enclosures = [
        scans.enclosure(package, picture, f"picture {place}", 1) for place, picture in enumerate(once_each, 1)
    ]
    is_scan = pictures or (body and not scans.characters(body)) or (text and not scans.characters(text))
    return Document("docx", MEDIA_TYPE, [text], scans=[1] if is_scan else [], enclosures=enclosures)


def _page_area(root: Element) -> float:
    sizes = [(twips(attribute(size, "w")), twips(attribute(size, "h"))) for size in root.iter("pgSz")]
    return min(width * height for width, height in [size for size in sizes if all(size)] or [LETTER]) * EMU_IN_A_TWIP**2


class WordFile:
    """This holds what the body, the headers and the notes share."""

    def __init__(self, package: Package, part: str) -> None:
        self.package = package
        self.part = part
        self.styles = Styles(package, part)
        self.numbering = Numbering(package, part, self.styles)
        self.note_marks: dict[str, dict[str | None, str]] = {kind: {} for kind in NOTE_MARKS}  # by kind and id
        self.margin_pictures: list[Picture] = []
        self.comments: dict[str | None, tuple[Story, Element]] = {}
        for name in package.linked(part, "comments"):
            root = package.xml(name)
            story = Story(self, name, root)
            self.comments |= {attribute(comment, "id"): (story, comment) for comment in root}

    def margins(self, root: Element, tag: str) -> list[str]:
        """A header or a footer that several sections share comes only once, and one that is turned off not at all."""
        settings = [self.package.xml(part) for part in self.package.linked(self.part, "settings")]
        has_even = any(is_set(found.find("evenAndOddHeaders")) for found in settings)
        current: dict[str, str] = {}  # A section keeps those of the one before it, unless it has its own.
        parts = []
        former = {section for change in root.iter("sectPrChange") for section in change}
        for section in [section for section in root.iter("sectPr") if section not in former]:
            for reference in section.findall(tag):
                current[attribute(reference, "type") or "default"] = self.package.target(self.part, reference)
            is_used = {"first": is_set(section.find("titlePg")), "default": True, "even": has_even}
            parts += [current[kind] for kind in is_used if is_used[kind] and kind in current]
        texts = []
        for part in dict.fromkeys(parts):
            margin = self.package.xml(part)
            story = Story(self, part, margin)
            texts.append(story.text(margin))
            self.margin_pictures += story.drawings.pictures
        return list(dict.fromkeys(texts))

    def note_mark(self, kind: str, note_id: str | None) -> str:
        marks = self.note_marks[kind]
        return marks.setdefault(note_id, f"[^{NOTE_MARKS[kind]}{len(marks) + 1}]")

    def notes(self) -> Iterator[str]:
        for kind, marks in self.note_marks.items():
            for part in self.package.linked(self.part, f"{kind}s") if marks else []:
                root = self.package.xml(part)
                story = Story(self, part, root)
                notes = {attribute(note, "id"): note for note in root}
                for note_id, note_mark in list(marks.items()):
                    if note_id in notes:
                        yield f"{note_mark}: {story.text(notes[note_id])}"

    def comment(self, comment_id: str | None) -> str:
        """A comment comes only once, so one that refers to itself does no harm."""
        if comment_id not in self.comments:
            return ""
        story, comment = self.comments.pop(comment_id)
        return office.comment(attribute(comment, "author"), story.text(comment))


class Story:
    """A story is the text of one part: the body, a header, a footer or the notes."""

    def __init__(self, file: WordFile, part: str, root: Element) -> None:
        self.file = file
        self.fields = fields.Fields()
        self.drawings = Drawings(file.package, part, self.text_box)
        self.style: str | None = None  # of the paragraph that is being read
        self.boxes: list[str] = []  # They come after their paragraph, so that they break none of its sentences.
        fields.settle_controls(root)

    def text(self, container: Element) -> str:
        return office.paragraphs([self.blocks(container), joined(self.fields.unended())])

    def text_box(self, shape: Element) -> str:
        outer = self.style, self.boxes
        self.boxes = []
        text = office.paragraphs(self.blocks(box) for box in outermost(shape, "txbxContent"))
        self.style, self.boxes = outer
        return text or office.paragraphs(map(drawn_text.text, outermost(shape, "txBody")))

    def blocks(self, container: Element, in_cell: bool = False) -> str:
        texts = []
        line: list[Span] = []
        for block in _blocks(container):
            if block.tag == "p":
                self.style = attribute(block.find("pPr/pStyle"), "val")
                spans = list(self.inline(block))
                end = self.file.styles.look(block.find("pPr"), self.style)
                if attribute(block.find("pPr/framePr"), "dropCap") in ("drop", "margin"):
                    line += [span._replace(height=0) for span in spans]  # the first letter of the next paragraph
                    continue
                line += spans
                if _is_removed(block.find("pPr/rPr")) or (end.is_hidden and not line):  # it runs on into the next
                    continue
                line.insert(0, Span(self.file.numbering.label(block), is_struck=end.is_struck))
            elif block.tag != "tbl":
                line += self.element(block)
            texts += [joined(line), *self.boxes]
            line, self.boxes = [], []
            if block.tag == "tbl":
                as_text = office.inner_table if in_cell else office.table
                texts.append(as_text(self.rows(block)))
        boxes, self.boxes = self.boxes, []
        return office.paragraphs([*texts, joined(line), *boxes])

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

    def inline(self, holder: Element) -> Iterator[Span]:
        for child in holder:
            if not is_invisible(child):
                yield from self.element(child)

    def element(self, element: Element) -> Iterator[Span]:
        if element.tag == "r":
            yield from self.run(element)
        elif element.tag == "oMath":
            yield Span(Equations(lambda run: joined(self.run(run))).text(element), is_apart=True)
        elif element.tag in WRAPPERS:
            yield from self.inline(element)
        elif element.tag == "fldSimple":
            result = list(self.inline(element))
            yield from result if len(element) else [Span(fields.without_result(attribute(element, "instr") or ""))]
        else:
            yield from list(self.inline(element)) or [Span(mark("not shown", element.tag))]

    def run(self, run: Element) -> Iterator[Span]:
        if (inserted := run.find("ins")) is not None:  # In an equation, a tracked change lies inside its run.
            run = inserted
        look = self.file.styles.look(run, self.style)
        heading = run.get(fields.HEADING, "")
        for child in run:
            spans = []
            # A field's parts count even where they are hidden, because they must pair up.
            if child.tag == "instrText":
                self.fields.add_code(child.text or "")
            elif child.tag == "fldChar":
                spans = [self.fields.step(child)._replace(height=look.height)]
            elif not look.is_hidden and not is_invisible(child):
                spans = list(self.content(child, look))
            for span in spans:
                if look.is_struck or heading:
                    span = span._replace(is_struck=span.is_struck or look.is_struck, field=span.field or heading)
                if span.text and not look.is_hidden:
                    yield from self.fields.shown(span)

    def content(self, element: Element, look: Look) -> Iterator[Span]:
        tag = element.tag
        if tag == "t":
            yield Span(symbols.as_drawn(element.text or "", look.font), look.height)
        elif tag in CHARACTERS:
            yield Span(CHARACTERS[tag], look.height if tag == "noBreakHyphen" else 0)
        elif tag in ("sym", "symEx"):  # the second is an emoji
            character = chr(int(attribute(element, "char") or "20", 16))
            yield Span(symbols.as_drawn(character, attribute(element, "font") or look.font), look.height)
        elif tag == fields.TICK:
            yield Span(element.text or "")
        elif tag.removesuffix("Reference") in NOTE_MARKS:
            yield Span(self.file.note_mark(tag.removesuffix("Reference"), attribute(element, "id")))
        elif tag == "commentReference":
            yield Span(self.file.comment(attribute(element, "id")))
        elif tag == "ruby":  # a pronunciation guide, which stands above its word
            yield from (span for base in element.findall("rubyBase") for span in self.inline(base))
            yield Span("".join(text.text or "" for text in element.iterfind("rt//t")), SCRIPT)
        elif tag in ("drawing", "pict", "object"):
            yield from self.drawing(element)
        elif tag in ("AlternateContent", "Choice"):
            yield from (span for child in element if not is_invisible(child) for span in self.content(child, look))
        else:
            yield from self.element(element)

    def drawing(self, element: Element) -> Iterator[Span]:
        """A picture that stands in the line leaves its mark there."""
        texts = self.drawings.texts(element) if len(element) else [mark("not shown", "drawing")]
        if element.tag == "object":  # its picture is only its preview
            texts = [text for text in texts if text != mark("picture")] or texts
        floats = element.find("anchor") is not None or any("absolute" in shape.get("style", "") for shape in element)
        if floats or any(map(scans.characters, texts)):
            self.boxes += texts
        else:
            yield Span(" ".join(texts))


def _blocks(container: Element) -> Iterator[Element]:
    for child in container:
        if is_invisible(child):
            continue
        is_unknown_wrapper = child.tag not in ("p", "tbl", "r") and child.find(".//p") is not None
        if child.tag in WRAPPERS or is_unknown_wrapper:
            yield from _blocks(child)
        else:
            yield child


def _columns(setting: Element | None) -> int:
    return min(int(attribute(setting, "val") or 0), MAX_COLUMNS)


def _is_removed(properties: Element | None) -> bool:
    return properties is not None and any(child.tag in REMOVED for child in properties)
