"""Word files and presentations are both zips of linked XML parts, and their tables become text in one way."""

import io
import posixpath
import zipfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from haltline.documents import mistaken
from haltline.documents.document import MAX_UNPACKED_BYTES, broken, encrypted, too_large
from haltline.protocol.limits import MB

REMOVED = ("del", "moveFrom")
INVISIBLE = {
    *REMOVED,
    *("delText", "delInstrText", "proofErr", "lastRenderedPageBreak", "softHyphen", "pgNum", "extLst", "background"),
    *("footnoteRef", "endnoteRef", "annotationRef", "separator", "continuationSeparator", "fldData"),
}
INVISIBLE_ENDINGS = ("Pr", "RangeStart", "RangeEnd", "bookmarkStart", "bookmarkEnd", "permStart", "permEnd")
TWIPS = {"pt": 20, "pc": 240, "pi": 240, "in": 1_440, "cm": 1_440 / 2.54, "mm": 144 / 2.54}


class Link(NamedTuple):
    kind: str
    part: str


class Package:
    def __init__(self, data: bytes, extension: str) -> None:
        self.extension = extension
        self.known_links: dict[str, dict[str, Link]] = {}
        if not data.startswith(b"PK"):
            raise mistaken.not_a_zip(data, extension)
        try:
            self.archive = zipfile.ZipFile(io.BytesIO(data))
        except zipfile.BadZipFile:
            raise broken("is cut short or damaged") from None
        self.entries = {unquote(entry.filename).replace("\\", "/").lower(): entry for entry in self.archive.infolist()}
        unpacked = sum(entry.file_size for entry in self.entries.values())  # zipfile gives no more than is declared
        if unpacked > MAX_UNPACKED_BYTES:
            raise too_large(f"expands to {unpacked // MB:,} MB", f"{MAX_UNPACKED_BYTES // MB} MB")
        if any(entry.flag_bits & 1 for entry in self.entries.values()):
            raise encrypted()

    def main(self, tag: str) -> tuple[str, Element]:
        """The main part must have this tag at its root. It comes with its name."""
        for part in self.linked("", "officeDocument"):
            root = self.xml(part)
            if root.tag == tag:
                return part, root
        raise mistaken.other_zip(self.entries, self.data, self.extension)

    def data(self, part: str) -> bytes:
        return self.archive.read(self.entries[part])

    def xml(self, part: str) -> Element:
        if part not in self.entries:
            raise broken(f"lacks its part {part!r}")
        with self.archive.open(self.entries[part]) as stream:
            try:
                root = ElementTree.parse(stream).getroot()
            except ElementTree.ParseError as error:
                raise broken(f"is damaged in its part {part!r} ({error})") from None
        simplify(root)
        return root

    def links(self, part: str) -> dict[str, Link]:
        if part not in self.known_links:
            self.known_links[part] = self._read_links(part)
        return self.known_links[part]

    def target(self, part: str, reference: Element) -> str:
        link = self.links(part).get(attribute(reference, "id") or "")
        if link is None:
            raise broken(f"lacks a part to which {part!r} refers")
        return link.part

    def _read_links(self, part: str) -> dict[str, Link]:
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        if listing not in self.entries:
            return {}
        links = {}
        for link in self.xml(listing):
            target = posixpath.normpath(posixpath.join("/", folder, unquote(link.attrib["Target"])))
            links[link.attrib["Id"]] = Link(link.attrib["Type"].rpartition("/")[2], target.lstrip("/").lower())
        return links

    def linked(self, part: str, kind: str) -> list[str]:
        return [link.part for link in self.links(part).values() if link.kind == kind]


def simplify(root: Element) -> None:
    """Tags lose their namespaces, because the strict and the usual form of the standard differ in those."""
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    for choices in root.iter("AlternateContent"):  # the same content again, for older programs
        del choices[1:]


def is_on(value: str | None) -> bool:
    return value in ("1", "true", "on", "t")


def mark(kind: str, detail: str = "") -> str:
    """A mark is one line with no bracket inside, so that it can be told from the document's own words."""
    detail = " ".join(detail.replace("[", "(").replace("]", ")").split())
    return f"[{kind}: {detail}]" if detail else f"[{kind}]"


def comment(author: str | None, text: str) -> str:
    return mark("note", f"{author} comments: {text}" if author else text)


def is_set(setting: Element | None) -> bool:
    """One of Word's switches is on if it is there, unless its value says otherwise."""
    return setting is not None and is_on(attribute(setting, "val") or "1")


def is_invisible(element: Element) -> bool:
    return element.tag in INVISIBLE or element.tag.endswith(INVISIBLE_ENDINGS)


def twips(length: str | None, unit: int = 1) -> float:
    """A twip is a twentieth of a point. A length that names no unit counts in `unit` twips."""
    if length and length[-2:] in TWIPS:
        return float(length[:-2]) * TWIPS[length[-2:]]
    return float(length or 0) * unit


def attribute(element: Element | None, name: str) -> str | None:
    """The attribute must be in a namespace, but any will do."""
    if element is None:
        return None
    return next((value for key, value in element.items() if key.endswith("}" + name)), None)


def outermost(element: Element, *tags: str) -> Iterator[Element]:
    """Descendants with these tags come in order. One that lies inside another is left out."""
    for child in element:
        if child.tag in tags:
            yield child
        else:
            yield from outermost(child, *tags)


def paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(text.strip() for text in texts if text.strip())


def table(rows: Iterable[list[str]]) -> str:
    """A bar inside a cell is escaped, so that it shifts no column."""
    lines = []
    for row in rows:
        cells = [" ".join(cell.split()).replace("|", "\\|") for cell in row]
        if any(cells):
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def inner_table(rows: Iterable[list[str]]) -> str:
    """A table inside a cell has no bars, since those would shift the outer table's columns."""
    return " ".join(f"[{'; '.join(row)}]" for row in rows if any(row))
