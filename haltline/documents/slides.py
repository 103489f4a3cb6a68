"""Each slide of a presentation gives its text and its speaker's notes."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from haltline.documents import office
from haltline.documents.document import Document, check_characters, check_pages
from haltline.documents.office import Package, attribute, outermost

MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.presentationml.presentation"
SHAPES = ("sp", "grpSp", "graphicFrame")
TITLES = ("title", "ctrTitle")
MARGINS = ("hdr", "ftr", "dt", "sldNum")


def read(data: bytes) -> Document:
    package = Package(data, ".pptx")
    main, root = package.main("presentation")
    links = package.links(main)
    parts = [links[attribute(slide, "id") or ""].part for slide in root.findall("sldIdLst/sldId")]
    check_pages(len(parts))
    pages, scans = [], []
    characters = 0
    for number, part in enumerate(parts, 1):
        slide = package.xml(part)
        text = office.paragraphs([*_shapes(package, part, slide), *_notes(package, part)])
        characters += len(text)
        check_characters(characters)
        pages.append(text)
        if not text and next(outermost(slide, "pic", "graphicFrame"), None) is not None:
            scans.append(number)
    return Document("pptx", MEDIA_TYPE, pages, scans=scans)


def _shapes(package: Package, part: str, group: Element) -> Iterator[str]:
    """The title comes first. The rest follow as a screen reader takes them, which keeps a group together."""
    for shape in sorted(outermost(group, *SHAPES), key=lambda shape: _placeholder(shape) not in TITLES):
        if shape.tag == "grpSp":
            yield from _shapes(package, part, shape)
        elif shape.tag == "sp":
            if _placeholder(shape) != "sldNum":
                yield _text(shape)
        else:
            for table in shape.iter("tbl"):
                yield office.table([_cell(cell) for cell in row.findall("tc")] for row in table.findall("tr"))
            for diagram in shape.iter("relIds"):
                yield office.diagram(package.xml(package.links(part)[attribute(diagram, "dm") or ""].part))


def _notes(package: Package, slide: str) -> Iterator[str]:
    for part in package.linked(slide, "notesSlide"):
        shapes = [shape for shape in package.xml(part).iter("sp") if _placeholder(shape) not in MARGINS]
        if text := office.paragraphs(map(_text, shapes)):
            yield f"Notes: {text}"


def _placeholder(shape: Element) -> str | None:
    placeholder = shape.find("nvSpPr/nvPr/ph")
    return None if placeholder is None else placeholder.get("type")


def _cell(cell: Element) -> str:
    is_covered = any(cell.get(merge) in ("1", "true") for merge in ("hMerge", "vMerge"))
    return "" if is_covered else _text(cell)


def _text(shape: Element) -> str:
    lines = []
    for paragraph in shape.iter("p"):
        runs = ["\n" if run.tag == "br" else run.text or "" for run in outermost(paragraph, "t", "br")]
        lines.append("".join(runs))
    return "\n".join(lines)
