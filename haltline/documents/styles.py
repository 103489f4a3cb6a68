"""The look of text in a Word file comes from its run, its run's style, its paragraph's style and the defaults."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from haltline.documents.lettering import SCRIPT
from haltline.documents.office import Package, attribute, is_set, twips

HEIGHTS = {"superscript": SCRIPT, "subscript": -SCRIPT}
TELLING = ("rStyle", "vertAlign", "position", "strike", "dstrike", "vanish", "rFonts")
Settings = dict[str, Element]  # by tag


class Look(NamedTuple):
    height: float
    is_struck: bool
    is_hidden: bool
    font: str | None


class Styles:
    def __init__(self, package: Package, part: str) -> None:
        roots = [package.xml(name) for name in package.linked(part, "styles")]
        self.styles = {attribute(style, "styleId"): style for root in roots for style in root.findall("style")}
        self.defaults = {found.tag: found for root in roots for found in root.iterfind("docDefaults/*/rPr/*")}
        self.known: dict[str | None, Settings] = {}
        self.looks: dict[object, Look] = {}

    def chain(self, name: str | None) -> Iterator[Element]:
        """The style comes first, and then each on which it is based."""
        seen = set()
        while name and name in self.styles and name not in seen:
            seen.add(name)
            yield self.styles[name]
            name = attribute(self.styles[name].find("basedOn"), "val")

    def settings(self, name: str | None) -> Settings:
        if name not in self.known:
            chain = reversed(list(self.chain(name)))
            self.known[name] = {found.tag: found for style in chain for found in style.iterfind("rPr/*")}
        return self.known[name]

    def look(self, holder: Element | None, paragraph_style: str | None) -> Look:
        """The holder is a run, or the settings of a paragraph, which give the look of its end and its number."""
        groups = [] if holder is None else holder.findall("rPr")
        own = {found.tag: found for group in groups for found in group if found.tag in TELLING}
        key = (paragraph_style, *((tag, *found.items()) for tag, found in own.items()))
        if key not in self.looks:
            self.looks[key] = self._look(own, paragraph_style)
        return self.looks[key]

    def _look(self, own: Settings, paragraph_style: str | None) -> Look:
        of_run = self.settings(attribute(own.get("rStyle"), "val"))
        of_paragraph = self.settings(paragraph_style)
        nearest = self.defaults | of_paragraph | of_run | own

        def toggle(tag: str) -> bool:
            """If both styles turn one of these on, the second turns it off again."""
            if tag not in own and is_set(of_run.get(tag)) and is_set(of_paragraph.get(tag)):
                return False
            return is_set(nearest.get(tag))

        height = HEIGHTS.get(attribute(nearest.get("vertAlign"), "val") or "")
        position = twips(attribute(nearest.get("position"), "val"), unit=10) / 10
        is_struck = toggle("strike") or is_set(nearest.get("dstrike"))
        return Look(height or position, is_struck, toggle("vanish"), attribute(nearest.get("rFonts"), "ascii"))
