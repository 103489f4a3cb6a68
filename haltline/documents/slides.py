"""Each slide of a presentation gives what it shows, and then its speaker's notes and its comments."""

from collections.abc import Iterator
from functools import cache
from xml.etree.ElementTree import Element

from haltline.documents import drawn_text, office, scans
from haltline.documents.document import Document, Enclosure, check_characters, check_pages
from haltline.documents.drawings import Drawings, Picture, Place, area
from haltline.documents.office import Package, is_on

MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.presentationml.presentation"
TITLES = ("title", "ctrTitle")
MARGINS = ("hdr", "ftr", "dt", "sldNum")
USUAL_AREA = 9_144_000 * 6_858_000
HIDDEN = "[note: this slide is hidden in the show]"


def read(data: bytes) -> Document:
    package = Package(data, ".pptx")
    main, root = package.main("presentation")
    parts = [package.target(main, slide) for slide in root.findall("sldIdLst/sldId")]
    check_pages(len(parts))
    deck = Deck(package, main, root)
    pages, scanned = [], []
    enclosures: list[Enclosure] = []
    characters = 0
    for number, part in enumerate(parts, 1):
        slide = Slide(deck, part, number)
        pages.append(slide.text)
        characters += len(slide.text)
        check_characters(characters)
        if pictures := slide.scanned_pictures():
            scanned.append(number)
            for place, picture in enumerate(pictures, 1):
                name = f"slide {number}" if len(pictures) == 1 else f"slide {number}, picture {place}"
                enclosures.append(scans.enclosure(package, picture, name, number))
    return Document("pptx", MEDIA_TYPE, pages, scans=scanned, enclosures=enclosures)


class Deck:
    def __init__(self, package: Package, main: str, root: Element) -> None:
        self.package = package
        self.slide_area = area(root.find("sldSz")) or USUAL_AREA
        self.first_number = int(root.get("firstSlideNum", 1))
        self.shared_xml = cache(package.xml)  # for layouts and masters
        lists = [*package.linked(main, "commentAuthors"), *package.linked(main, "authors")]
        self.authors = {author.get("id"): author.get("name") for part in lists for author in package.xml(part)}


class Slide:
    def __init__(self, deck: Deck, part: str, number: int) -> None:
        self.deck = deck
        self.package = deck.package
        self.part = part
        self.number = number
        self.root = self.package.xml(part)
        layouts = self.package.linked(part, "slideLayout")
        masters = [master for layout in layouts for master in self.package.linked(layout, "slideMaster")]
        self.templates = {name: deck.shared_xml(name) for name in [*layouts, *masters]}
        self.drawings = Drawings(self.package, part, self.shape_text)
        self.texts: dict[str | None, list[str]] = {}  # of its own shapes, by the type of their placeholder
        self.own = office.paragraphs(self.shapes())
        hidden = "" if is_on(self.root.get("show", "1")) else HIDDEN
        self.text = office.paragraphs([hidden, self.own, *self.from_templates(), *self.notes(), *self.comments()])

    def shapes(self) -> Iterator[str]:
        """The title comes first. The rest follow as a screen reader takes them, which keeps a group together."""
        for picture in self.root.iter("pic"):
            if picture.find("spPr/xfrm") is None:  # it has the size of its placeholder
                picture.extend([size for model in self.models(picture) for size in model.findall("spPr/xfrm")][:1])
        for tree in [*self.root.iter("spTree"), *self.root.iter("grpSp")]:
            tree[:] = sorted(tree, key=lambda shape: _placeholder(shape) not in TITLES)
        for holder in [*self.root.findall("cSld/spTree"), *self.root.findall("cSld/controls")]:
            yield from self.drawings.texts(holder)

    def shape_text(self, shape: Element) -> str:
        for field in shape.iterfind(".//fld[@type='slidenum']/t"):
            field.text = str(self.deck.first_number + self.number - 1)
        styles = [style for model in self.models(shape) for style in model.iter("lstStyle")]
        text = drawn_text.text(shape, styles)
        if text.strip() == str(self.number) and shape.find(".//fld[@type='slidenum']") is not None:
            return ""  # the model is told each slide's number anyway
        self.texts.setdefault(_placeholder(shape), []).append(text)
        return text

    def models(self, shape: Element) -> Iterator[Element]:
        """A placeholder takes what it does not set from its like on the layout, and then from that on the master."""
        own = shape.find("*/nvPr/ph")
        if own is None:
            return
        for template in self.templates.values():
            key, default = ("idx", "0") if template.tag == "sldLayout" else ("type", "body")
            for model in template.iterfind("cSld/spTree/*"):
                other = model.find("*/nvPr/ph")
                if other is not None and other.get(key, default) == own.get(key, default):
                    yield model

    def from_templates(self) -> Iterator[str]:
        """Their placeholders do not show. Their logos and ornaments would leave the same marks on every slide."""
        above = self.root
        for part, template in self.templates.items():
            if not is_on(above.get("showMasterSp", "1")):
                return
            drawings = Drawings(self.package, part, self.fixed_text)
            for tree in template.findall("cSld/spTree"):
                yield from filter(scans.characters, drawings.texts(tree))
            above = template

    def fixed_text(self, shape: Element) -> str:
        return self.shape_text(shape) if shape.find("*/nvPr/ph") is None else ""

    def notes(self) -> Iterator[str]:
        for part in self.package.linked(self.part, "notesSlide"):
            shapes = [shape for shape in self.package.xml(part).iter("sp") if _placeholder(shape) not in MARGINS]
            if text := office.paragraphs(map(drawn_text.text, shapes)):
                yield f"Notes: {text}"

    def comments(self) -> Iterator[str]:
        for part in self.package.linked(self.part, "comments"):
            for first in self.package.xml(part).iter("cm"):
                for comment in [first, *first.iter("reply")]:
                    text = comment.findtext("text") or "".join(map(drawn_text.text, comment.findall("txBody")))
                    yield office.comment(self.deck.authors.get(comment.get("authorId")), text)

    def scanned_pictures(self) -> list[Picture]:
        whole = self.deck.slide_area
        title = "".join(text for kind in TITLES for text in self.texts.get(kind, []))
        margins = "".join(text for kind in MARGINS for text in self.texts.get(kind, []))
        body = scans.characters(self.own) - scans.characters(title + margins)
        has_title = bool(title.strip())
        if not has_title:  # some programs save each slide as one picture, which they make its background
            for background in self.root.findall("cSld/bg/bgPr/blipFill/blip"):
                self.drawings.picture(background, Place(area=whole))
        is_opening = has_title and ("ctrTitle" in self.texts or "subTitle" in self.texts)
        pictures = scans.on_slide(self.drawings.pictures, whole, has_title, body, is_opening)
        return list({picture.part: picture for picture in pictures}.values())


def _placeholder(shape: Element) -> str | None:
    placeholder = shape.find("nvSpPr/nvPr/ph")
    return None if placeholder is None else placeholder.get("type")
