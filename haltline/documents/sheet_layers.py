"""A sheet shows more than its cells: notes, tick boxes, text boxes, charts, pictures, a header and a footer.

Whatever is neither read here nor known to show nothing leaves a mark.
"""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element

from haltline.briefs.tables.book import is_set
from haltline.briefs.tables.sheet import Area, Sheet, place_of
from haltline.briefs.tables.styles import Font, Run, font_of, runs_of, written
from haltline.documents import drawn_text
from haltline.documents.drawings import Drawings
from haltline.documents.office import Package, outermost

# These are settings, or say again what the cells or the old drawing (VML) hold.
_SILENT = re.compile(
    r"sheet(Pr|Views|FormatPr|CalcPr|Protection)|dimension|protectedRanges|scenarios|autoFilter|sortState|"
    r"dataConsolidate|customSheetViews|phoneticPr|dataValidations|hyperlinks|printOptions|page(Margins|Setup)|"
    r"(row|col)Breaks|customProperties|cellWatches|ignoredErrors|smartTags|(legacyD|d)rawingHF|webPublishItems|"
    r"tableParts|controls|oleObjects|conditionalFormattings|slicerList|timelineRefs|PLV"
)
_HEADER_CODE = re.compile(r'&(?:"[^"]*"|K\w\w[-+\w]\w{3}|\d+|.)|[^&]+', re.DOTALL)
_HEADER_FIELDS = {"&&": "&", "&G": "[picture]", "&L": " ", "&C": " ", "&R": " "}
_HEADER_FIELDS |= {"&P": "(page)", "&N": "(pages)", "&D": "(date)", "&T": "(time)", "&F": "(file)", "&Z": "(folder)"}


class Layers:
    def __init__(self, package: Package, sheet: Sheet, elements: list[Element]) -> None:
        """`elements` are those of the sheet's own part, other than its cells."""
        self._package, self._book, self._sheet, self._part = package, sheet.book, sheet, sheet.part
        self.above: list[str] = []
        self.below: list[str] = []
        self.in_cells: list[tuple[int, int, str]] = []
        for element in elements:
            self._read(element)
        self._read_notes()

    def _read(self, element: Element) -> None:
        if element.tag == "drawing":
            if part := self._book.target(self._part, element):
                self._read_drawing(part)
        elif element.tag == "legacyDrawing":
            for text, _, cell in self._book.controls(self._part, element):
                if cell:
                    self.in_cells.append((*cell, text))
                else:
                    self.below.append(text)
        elif element.tag == "headerFooter":
            self._read_margins(element)
        elif element.tag == "conditionalFormatting":
            self._read_conditions(element)
        elif element.tag == "picture":
            self.below.append("[picture: the sheet's background]")
        elif element.tag == "sparklineGroups":
            self.below.append("[not shown: small charts inside cells]")
        elif element.tag in ("extLst", "ext", "AlternateContent", "Choice"):
            for child in element[:1] if element.tag == "AlternateContent" else element:
                self._read(child)
        elif not _SILENT.fullmatch(element.tag):
            self.below.append(f"[not shown: {element.tag}]")

    def _read_margins(self, margins: Element) -> None:
        is_used = {"first": is_set(margins, "differentFirst"), "even": is_set(margins, "differentOddEven"), "odd": True}
        for name, texts in (("Header", self.above), ("Footer", self.below)):
            codes = (margins.findtext(pages + name, "") for pages in is_used if is_used[pages])
            texts += [f"{name}: {text}" for text in dict.fromkeys(map(self._margin, codes)) if text]

    def _margin(self, codes: str) -> str:
        """The codes are those of ECMA-376, 18.3.1.39."""
        runs: list[Run] = []
        font = Font()
        for code in _HEADER_CODE.findall(codes):
            if code in ("&L", "&C", "&R"):
                font = Font()
            elif code == "&S":
                font = font._replace(is_struck=not font.is_struck)
            elif position := {"&X": "superscript", "&Y": "subscript"}.get(code):
                font = font._replace(position="" if font.position == position else position)
            text = self._sheet.title if code == "&A" else _HEADER_FIELDS.get(code, "" if code[0] == "&" else code)
            runs.append((text, font))
        return written(runs, Font())

    def _read_conditions(self, rules: Element) -> None:
        """Only a spreadsheet program can tell which cells a rule applies to."""
        styles = dict(enumerate(self._book.conditional_styles))
        for rule in rules:
            style = styles.get(int(rule.get("dxfId", -1)), Element("dxf"))
            if any(font_of(font).is_struck for font in style.iter("font")):
                self.below.append(f"[not shown: which cells of {rules.get('sqref')} a rule strikes out]")
            if any(each.get("formatCode") != "General" for each in style.iter("numFmt")):
                self.below.append(f"[not shown: which cells of {rules.get('sqref')} a rule gives another format]")

    def _read_notes(self) -> None:
        notes: dict[str, list[str]] = defaultdict(list)
        for part in self._package.linked(self._part, "threadedComment"):
            for comment in self._package.xml(part).iter("threadedComment"):
                notes[comment.attrib["ref"]].append(comment.findtext("text", ""))
        for part in self._package.linked(self._part, "comments"):
            for note in self._package.xml(part).iter("comment"):  # each thread is here again, for older programs
                notes.setdefault(note.attrib["ref"], [written(runs_of(text), Font()) for text in note.iter("text")])
        for name, texts in notes.items():
            place = place_of(name.partition(":")[0])
            self.in_cells += [(*place, f"(note: {text})") for text in texts if text]

    def _read_drawing(self, part: str) -> None:
        drawings, placed = Drawings(self._package, part, drawn_text.text), []
        for anchor in outermost(self._package.xml(part), "twoCellAnchor", "oneCellAnchor", "absoluteAnchor"):
            top, left = (int(anchor.findtext(f"from/{tag}", "0")) + 1 for tag in ("row", "col"))
            bottom, right = (int(anchor.findtext(f"to/{tag}", "-1")) + 1 for tag in ("row", "col"))
            shrinks = bottom >= top and right >= left and anchor.get("editAs", "twoCell") == "twoCell"
            if not shrinks or self._sheet.visible_corner(Area(top, left, bottom, right)):
                anchor[:] = [child for child in anchor if child.tag not in ("from", "to", "pos", "ext", "clientData")]
                placed.append(((top, left), drawings.texts(anchor)))
        self.below += [text for _, texts in sorted(placed, key=lambda each: each[0]) for text in texts if text]
