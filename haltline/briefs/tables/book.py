"""The XML parts of an .xlsx file are opened here, for a table of items and for a document alike.

No library does this for us. openpyxl holds every shared text in memory, pads rows to the sheet's stated size, and
when it streams, tells of neither merges, hidden rows nor formulas that lack their results.
"""

import json
import posixpath
from collections.abc import Iterator
from datetime import datetime
from typing import IO, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, iterparse
from xml.parsers import expat
from zipfile import ZipFile

from haltline.briefs.tables.controls import Control, read_controls
from haltline.briefs.tables.styles import Font, Run, Style, read_styles, runs_of
from haltline.system.spill import SpillDatabase

EPOCH_1900, EPOCH_1904 = datetime(1899, 12, 30), datetime(1904, 1, 1)

_LONG_LISTS = ("sheetData", "mergeCells")


class Tab(NamedTuple):
    title: str
    part: str
    kind: str  # "worksheet", "chartsheet", or one that holds dialogs or macros
    is_visible: bool


class Book:
    """A damaged file raises an error of any type."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._entries = {unquote(entry.filename).replace("\\", "/").lower(): entry for entry in archive.infolist()}
        main = dict(self._links("").values()).get("officeDocument", "xl/workbook.xml")
        links = self._links(main)
        self.tabs: list[Tab] = []
        self.epoch, self.asks_to_be_calculated = EPOCH_1900, False
        for element in self.elements(main):
            if is_set(element, "date1904"):
                self.epoch = EPOCH_1904
            self.asks_to_be_calculated |= is_set(element, "fullCalcOnLoad")
            for sheet in element.iterfind("sheet"):
                if link := _link_of(sheet):
                    kind, part = links[link]
                    self.tabs.append(Tab(sheet.attrib["name"], part, kind, sheet.get("state", "visible") == "visible"))
        parts = {kind: part for kind, part in links.values() if part in self._entries}
        sections = {each.tag: each for each in self.elements(parts["styles"])} if "styles" in parts else {}
        self.styles: dict[int, Style] = read_styles(sections)
        self.conditional_styles = list(sections.get("dxfs", ()))
        self._texts = SpillDatabase("CREATE TABLE texts (number INTEGER PRIMARY KEY, runs TEXT)")
        if "sharedStrings" in parts:
            texts = (json.dumps(runs_of(text), ensure_ascii=False) for text in self.elements(parts["sharedStrings"]))
            self._texts.run_for_each("INSERT INTO texts VALUES (?, ?)", enumerate(texts))

    def shared_text(self, number: int) -> list[Run]:
        found = self._texts.run("SELECT runs FROM texts WHERE number = ?", number)
        if found is None:
            raise ValueError("a cell names a text that is not there")
        return [(text, font and Font(*font)) for text, font in json.loads(found[0])]

    def elements(self, part: str) -> Iterator[Element]:
        """The root's children come whole, and are then forgotten. Rows and merges come one by one.

        Tags lose their namespaces, because the strict and the usual form of the standard differ in those.
        """
        if part not in self._entries:
            raise ValueError(f"it lacks its part {part}")
        parents: list[Element] = []
        wanted: Element | None = None
        with self._archive.open(self._entries[part]) as source:
            _refuse_doctype(source)
            for event, element in iterparse(source, ("start", "end")):
                if event == "start":
                    element.tag = element.tag.rpartition("}")[2]
                    if wanted is None and parents and element.tag not in _LONG_LISTS:
                        wanted = element
                    elif wanted is None:
                        parents.append(element)
                elif wanted is None:
                    parents.pop()
                elif element is wanted:
                    yield wanted
                    parents[-1].remove(wanted)
                    wanted = None

    def target(self, part: str, reference: Element) -> str | None:
        """Some libraries refer to a part that they never write."""
        _, target = self._links(part).get(_link_of(reference), ("", ""))
        return target if target in self._entries else None

    def controls(self, part: str, reference: Element) -> list[Control]:
        target = self.target(part, reference)
        return list(read_controls(self._archive.read(self._entries[target]))) if target else []

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """Each link has a kind, and the name of the part that it leads to."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        links = {}
        for link in self.elements(listing) if listing in self._entries else ():
            target = posixpath.normpath(posixpath.join("/", folder, unquote(link.attrib["Target"])))
            links[link.attrib["Id"]] = link.attrib["Type"].rpartition("/")[2], target.lstrip("/").lower()
        return links


def _link_of(element: Element) -> str:
    return next((value for key, value in element.items() if key.endswith("}id")), "")


def is_set(element: Element, name: str) -> bool:
    return element.get(name) in ("1", "true")


def _refuse_doctype(source: IO[bytes]) -> None:
    """No workbook has one, and its entities could expand to more than the limits allow."""

    def refuse(*_: object) -> None:
        raise ValueError("it has a DOCTYPE")

    tags: list[str] = []
    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = refuse
    parser.StartElementHandler = lambda tag, _: tags.append(tag)
    while not tags and (block := source.read(4096)):
        parser.Parse(block)
    source.seek(0)
