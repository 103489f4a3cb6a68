"""Word works out the numbers of lists and clauses, so they are not in the text and must be counted here."""

import re
from xml.etree.ElementTree import Element

from haltline.documents import symbols
from haltline.documents.office import Package, attribute
from haltline.documents.styles import Styles

ROMAN = {
    "m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40,
    "x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1,
}  # fmt: skip


class Numbering:
    def __init__(self, package: Package, part: str, styles: Styles) -> None:
        roots = [package.xml(name) for name in package.linked(part, "numbering")]
        self.styles = styles
        self.lists = {attribute(entry, "numId"): entry for root in roots for entry in root.findall("num")}
        self.designs = {
            attribute(design, "abstractNumId"): design for root in roots for design in root.findall("abstractNum")
        }
        self.counts: dict[Element, dict[int, int]] = {}  # by design and level: lists of one design count together
        self.begun: set[tuple[Element, int]] = set()

    def label(self, paragraph: Element) -> str:
        """A label is what stands before a paragraph. Each paragraph must be asked about once, in order."""
        entry = self.lists.get(self._setting(paragraph, "numId"))
        if entry is None or (design := self._design(entry)) is None:
            return ""
        depth = int(self._setting(paragraph, "ilvl") or 0)
        levels = {int(attribute(level, "ilvl") or 0): level for level in [*design.iter("lvl"), *entry.iter("lvl")]}
        if depth not in levels:
            return ""
        if _value(levels[depth], "numFmt") == "bullet":
            font = attribute(levels[depth].find("rPr/rFonts"), "ascii")
            return symbols.bullet(_value(levels[depth], "lvlText") or "", font)
        counts = self._count(entry, design, levels, depth)
        all_decimal = levels[depth].find("isLgl") is not None

        def number(place: re.Match[str]) -> str:
            level = int(place[1]) - 1
            if level not in counts or level not in levels:
                return ""
            return spelled(counts[level], "decimal" if all_decimal else _value(levels[level], "numFmt"))

        label = re.sub(r"%(\d)", number, _value(levels[depth], "lvlText") or "")
        return f"{label} " if label else ""

    def _count(self, entry: Element, design: Element, levels: dict[int, Element], depth: int) -> dict[int, int]:
        starts = {level: int(_value(settings, "start") or 0) for level, settings in levels.items()}
        counts = {level: count for level, count in self.counts.get(design, {}).items() if level <= depth}
        for override in entry.findall("lvlOverride"):
            if attribute(override, "ilvl") == str(depth) and (start := _value(override, "startOverride")):
                starts[depth] = int(start)
                if (entry, depth) not in self.begun:
                    counts.pop(depth, None)
        self.begun.add((entry, depth))
        if depth in counts:
            counts[depth] += 1
        self.counts[design] = {level: counts.get(level, start) for level, start in starts.items() if level <= depth}
        return self.counts[design]

    def _design(self, entry: Element) -> Element | None:
        design = self.designs.get(_value(entry, "abstractNumId"))
        if design is not None and (style := _value(design, "numStyleLink")):
            return next((other for other in self.designs.values() if _value(other, "styleLink") == style), None)
        return design

    def _setting(self, paragraph: Element, name: str) -> str | None:
        """The paragraph's own setting wins, then its style's, then that of each style on which that one is based."""
        for holder in [paragraph, *self.styles.chain(_value(paragraph, "pPr/pStyle"))]:
            if (value := _value(holder, f"pPr/numPr/{name}")) is not None:
                return value
        return None


def _value(element: Element, path: str) -> str | None:
    return attribute(element.find(path), "val")


def spelled(number: int, form: str | None) -> str:
    if form == "decimalZero":
        return f"{number:02}"
    if form in ("lowerLetter", "upperLetter") and number > 0:
        rounds, place = divmod(number - 1, 26)
        text = chr(ord("a") + place) * (rounds + 1)  # after z come aa and bb
    elif form in ("lowerRoman", "upperRoman"):
        text = ""
        for letters, worth in ROMAN.items():
            times, number = divmod(number, worth)
            text += letters * times
    else:
        return "" if form == "none" else str(number)
    return text.upper() if form.startswith("upper") else text
