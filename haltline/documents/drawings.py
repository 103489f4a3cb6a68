"""Shapes, pictures, charts and diagrams give their text, and what has none leaves a mark.

Word files and slides share them. Word also has an older kind of drawing (VML), which it still uses for watermarks.
"""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from haltline.documents import charts, drawn_text, office
from haltline.documents.office import Package, attribute, is_invisible, is_on, mark

GROUPS = ("grpSp", "wgp", "wpc", "lockedCanvas")
WRAPPERS = ("drawing", "pict", "object", "spTree", "controls", "graphic", "graphicData", "AlternateContent", "Choice")
FRAMES = ("inline", "anchor", "graphicFrame")
SHAPES = ("sp", "wsp", "cxnSp")
OLD_SHAPES = ("shape", "rect", "roundrect", "line", "oval", "polyline", "curve", "arc", "image")
PLACING = re.compile(r"xfrm|extent|effectExtent|simplePos|position[HV]|wrap\w*|sizeRel[HV]|bg|whole|shapetype|\w*lock")
RULES_AND_PANELS = ("rect", "roundRect", "roundrect", "line", "straightConnector1")
MEDIA = {"videoFile": "video", "quickTimeFile": "video", "audioFile": "sound", "wavAudioFile": "sound"}
NAMES = {"contentPart": "handwriting", "model3d": "3D model"}
EMU = {"pt": 12_700, "in": 914_400, "cm": 360_000, "mm": 36_000, "pc": 152_400, "px": 9_525}


class Picture(NamedTuple):
    part: str | None  # It has none if the file only links to it.
    area: float  # in EMU squared, or 0 if that is unknown


class Place(NamedTuple):
    """A frame or a group tells this to what is inside it."""

    scale: float = 1  # of areas
    area: float = 0
    description: str = ""
    is_decorative: bool = False


class Drawings:
    def __init__(self, package: Package, part: str, text_of: Callable[[Element], str]) -> None:
        self.package = package
        self.part = part
        self.text_of = text_of  # gives the text of a shape, which Word and slides store differently
        self.pictures: list[Picture] = []
        self.bare_shapes = 0

    def texts(self, drawing: Element) -> list[str]:
        """All of its shapes that have no text share one mark, so that a diagram is not littered."""
        outer, self.bare_shapes = self.bare_shapes, 0  # a text box can hold a drawing of its own
        texts = [text for text in self.inside(drawing, Place()) if text.strip()]
        if self.bare_shapes:
            texts.append(mark("not shown", "a shape" if self.bare_shapes == 1 else f"{self.bare_shapes} shapes"))
        self.bare_shapes = outer
        return texts

    def inside(self, holder: Element, place: Place) -> Iterator[str]:
        for child in holder:
            if not (is_invisible(child) or PLACING.fullmatch(child.tag) or _is_hidden(child)):
                yield from self.one(child, place)

    def one(self, element: Element, place: Place) -> Iterator[str]:
        tag = element.tag
        if tag in WRAPPERS:
            yield from self.inside(element, place)
        elif tag in FRAMES:
            yield from self.inside(element, _placed(element, place))
        elif tag in GROUPS:
            outer, inner = area(element.find("grpSpPr/xfrm/ext")), area(element.find("grpSpPr/xfrm/chExt"))
            group = _placed(element, place)
            yield from self.inside(element, Place(place.scale * (outer / inner if outer and inner else 1)))
            yield mark("picture", group.description) if group.description else ""
        elif tag in SHAPES:
            yield from self.shape(element, _placed(element, place))
        elif tag == "pic":
            kind = next((MEDIA[child.tag] for child in element.iterfind("*/nvPr/*") if child.tag in MEDIA), None)
            place = _placed(element, place)
            yield _missing(kind, place.description) if kind else self.picture(element.find(".//blip"), place)
        elif tag == "tbl":
            yield office.table([_cell(cell) for cell in row.findall("tc")] for row in element.findall("tr"))
        elif tag == "chart":
            yield from self.chart(element, place)
        elif tag == "relIds":
            part = self.linked(element, "dm")
            text = office.paragraphs(drawn_text.text(self.package.xml(part)).split("\n")) if part else ""
            yield text or _missing("diagram", place.description)
        elif tag in ("oleObj", "OLEObject", "objectEmbed", "objectLink"):
            program = element.get("progId") or element.get("ProgID") or attribute(element, "progId")
            if tag == "oleObj":  # A reader sees its preview. In Word that is a shape beside it.
                self.picture(element.find("pic//blip"), place)
            yield _missing("embedded object", program, place.description)
        elif tag == "control":
            yield _missing("ActiveX control and its value", element.get("name") or attribute(element, "name"))
        elif tag == "group":
            units = math.prod(float(size or 0) for size in element.get("coordsize", "1000,1000").split(","))
            yield from self.inside(element, Place(_old_area(element, place) / (units or 1)))
        elif tag in OLD_SHAPES:
            yield from self.old_shape(element, place)
        else:
            yield _missing(NAMES.get(tag, tag), place.description)

    def shape(self, shape: Element, place: Place) -> Iterator[str]:
        text = self.text_of(shape)
        fill = shape.find("spPr/blipFill/blip")
        if fill is not None and shape.find("spPr/blipFill/tile") is None:
            yield self.picture(fill, place)
        elif not text.strip() and not place.is_decorative and not _is_plain(shape):
            if place.description:
                yield mark("picture", place.description)
            else:
                self.bare_shapes += 1
        yield text

    def old_shape(self, shape: Element, place: Place) -> Iterator[str]:
        texts = [self.text_of(shape), *(path.get("string", "") for path in shape.findall("textpath"))]
        images = [*shape.findall("imagedata"), *shape.findall("fill[@type='frame']")]
        if shape.tag == "image":
            images = [shape]
        for image in images:
            yield self.picture(image, Place(area=_old_area(shape, place), description=shape.get("alt", "")))
        is_plain = shape.tag in RULES_AND_PANELS or shape.find("textbox") is not None
        has_arrow = any("arrow" in name for stroke in shape.findall("stroke") for name in stroke.attrib)
        if not images and not any(texts) and (has_arrow or not is_plain):
            self.bare_shapes += 1
        yield from texts

    def picture(self, image: Element | None, place: Place) -> str:
        self.pictures.append(Picture(self.linked(image, "embed") or self.linked(image, "id"), place.area))
        return "" if place.is_decorative else mark("picture", place.description)

    def chart(self, chart: Element, place: Place) -> Iterator[str]:
        part = self.linked(chart, "id")
        if part is None:
            yield _missing("chart", place.description)
            return
        yield charts.describe(self.package.xml(part))
        for added in self.package.linked(part, "chartUserShapes"):  # text boxes that lie on the chart
            yield drawn_text.text(self.package.xml(added))

    def linked(self, element: Element | None, name: str) -> str | None:
        link = self.package.links(self.part).get(attribute(element, name) or "")
        return link.part if link and link.part in self.package.entries else None


def area(size: Element | None) -> float:
    return 0 if size is None else abs(float(size.get("cx", 0)) * float(size.get("cy", 0)))


def _missing(*details: str | None) -> str:
    return mark("not shown", ", ".join(filter(None, details)))


def _properties(element: Element) -> Element:
    """A shape's name and description lie in the shape, or in the child that has its non-visual (`nv`) settings."""
    holders = [element, *(child for child in element if child.tag.startswith("nv"))]
    return next((child for holder in holders for child in holder if child.tag in ("docPr", "cNvPr")), Element("none"))


def _is_hidden(element: Element) -> bool:
    return is_on(_properties(element).get("hidden")) or "visibility:hidden" in element.get("style", "")


def _placed(element: Element, outer: Place) -> Place:
    """What a frame says of its one picture wins over what the picture says of itself."""
    properties = _properties(element)
    sizes = [area(element.find(path)) for path in ("extent", "xfrm/ext", "spPr/xfrm/ext")]
    return Place(
        outer.scale,
        outer.area or max(sizes) * outer.scale,
        outer.description or properties.get("descr") or properties.get("title") or "",
        outer.is_decorative or any(is_on(flag.get("val")) for flag in properties.iter("decorative")),
    )


def _is_plain(shape: Element) -> bool:
    """Rules, panels and empty placeholders tell a reader nothing, as an arrow or a ring around a word does."""
    if any(end.get("type", "none") != "none" for end in shape.iterfind("spPr/ln/*") if end.tag.endswith("End")):
        return False
    if shape.find("nvSpPr/nvPr/ph") is not None:
        return True
    form = shape.find("spPr/prstGeom")
    return shape.find("spPr/custGeom") is None if form is None else form.get("prst") in RULES_AND_PANELS


def _old_area(shape: Element, place: Place) -> float:
    """Inside a group, sizes have no unit, and the group gives their scale."""
    sizes = re.findall(r"(?:^|;)\s*(?:width|height):\s*(\d*\.?\d+)([a-z]*)", shape.get("style", ""))
    if len(sizes) != 2:
        return 0
    scale = place.scale if not sizes[0][1] else 1
    return scale * math.prod(float(size) * EMU.get(unit, 1) for size, unit in sizes)


def _cell(cell: Element) -> str:
    if is_on(cell.get("hMerge")) or is_on(cell.get("vMerge")):
        return ""
    return drawn_text.text(cell) + ("" if cell.find("tcPr/blipFill") is None else mark("picture"))
