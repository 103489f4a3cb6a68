"""The cells of one worksheet are read as the text that they show. Only those that hold something take time or room."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element

from haltline.briefs.tables import formats
from haltline.briefs.tables.book import Book, Tab, is_set
from haltline.briefs.tables.styles import Font, Run, Style, runs_of, unescaped, written
from haltline.briefs.tables.values import iso

_LAST_COLUMN = 16_384
_NAME = re.compile(r"\$?([A-Za-z]{1,3})\$?(\d+)")
_PLAIN = Style()


class Area(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int


class Cell(NamedTuple):
    text: str
    kind: Literal["text", "number", "error", "any"]  # A CSV file's cells have no kind, and a date's is of no account.


class NotCalculated(Exception):
    def __init__(self, title: str, line: int, column: int) -> None:
        name = f"{column_name(column)}{line}"
        super().__init__(f'the formula in {name} of the sheet "{title}" was saved without its result')
        self.line = line


class Sheet:
    """What is hidden or merged is known once its cells have been read."""

    def __init__(self, book: Book, tab: Tab) -> None:
        self.title, self.book, self.part = tab.title, book, tab.part
        self.hidden_lines: set[int] = set()
        self.hidden_columns: set[int] = set()
        self.merged: list[Area] = []
        self.rows_read = 0

    def is_empty(self) -> bool:
        return not any(cell.find("f") is not None or self._text(cell) for _, _, cell in self._cells(None))

    def hides(self, line: int, column: int) -> bool:
        return line in self.hidden_lines or column in self.hidden_columns

    def visible_corner(self, area: Area) -> tuple[int, int] | None:
        """A merged cell shows its value as long as any part of it can be seen."""
        line = next((each for each in range(area.top, area.bottom + 1) if each not in self.hidden_lines), None)
        column = next((each for each in range(area.left, area.right + 1) if each not in self.hidden_columns), None)
        return (line, column) if line and column else None

    def texts(
        self, *, needs_hidden: bool, on_other: Callable[[Element], None] | None = None
    ) -> Iterator[tuple[int, int, str]]:
        """Hidden cells come too, but only with `needs_hidden` must their formulas have results."""
        first_formula, has_results = None, False
        for line, column, cell in self._cells(on_other):
            if cell.find("f") is not None:
                kind, stored = cell.get("t", "n"), cell.findtext("v")
                is_calculated = stored or (kind == "str" and stored == "") or cell.find("is") is not None
                has_results = has_results or bool(is_calculated and (kind != "n" or stored != "0"))
                if needs_hidden or not self.hides(line, column):
                    if not is_calculated:
                        raise NotCalculated(self.title, line, column)
                    first_formula = first_formula or (line, column)
            if text := self._text(cell):
                yield line, column, text
        # XlsxWriter, which pandas uses, writes 0 for each result, and leaves it to whoever opens the file.
        if first_formula and self.book.asks_to_be_calculated and not has_results:
            raise NotCalculated(self.title, *first_formula)

    def stored(self) -> Iterator[tuple[int, int, Cell]]:
        """A number comes as it is stored, whatever its format shows of it. Of fonts, only striking out counts."""
        for line, column, cell in self._cells(None):
            kind, stored = cell.get("t", "n"), (cell.findtext("v") or "").strip()
            number_format, font = self.book.styles.get(int(cell.get("s") or 0), _PLAIN)
            if (runs := self._runs(cell)) is not None:
                struck = [(text, Font(is_struck=(own or font).is_struck)) for text, own in runs]
                found = Cell(written(struck, font), "text")
            elif kind == "e" or (not stored and kind != "str" and cell.find("f") is not None):
                found = Cell(stored or "#N/A", "error")
            elif not stored:
                continue
            elif kind == "n" and not formats.is_for_times(number_format):
                found = Cell(self._value(kind, stored, "General"), "number")
            else:
                found = Cell(self._value(kind, stored, number_format), "any")
            if found.text:
                yield line, column, found

    def _cells(self, on_other: Callable[[Element], None] | None) -> Iterator[tuple[int, int, Element]]:
        """A row or a cell that does not say where it is follows the one before it."""
        line = 0
        for element in self.book.elements(self.part):
            if element.tag == "row":
                self.rows_read += 1
                line, column = int(float(element.get("r", line + 1))), 0
                # A filter and a collapsed group both set "hidden". A height is in points.
                if is_set(element, "hidden") or float(element.get("ht") or 1) < 1:
                    self.hidden_lines.add(line)
                for cell in element.iterfind("c"):
                    own_line, column = place_of(name) if (name := cell.get("r")) else (line, column + 1)
                    if len(cell):
                        yield own_line, column, cell
            elif element.tag == "cols":
                self._note_hidden_columns(element)
            elif element.tag == "mergeCell":
                first, _, last = element.attrib["ref"].partition(":")
                self.merged.append(Area(*place_of(first), *place_of(last or first)))
            elif on_other:
                on_other(element)

    def _note_hidden_columns(self, spans: Element) -> None:
        for span in spans[:_LAST_COLUMN]:
            if is_set(span, "hidden") or float(span.get("width") or 1) < 0.1:  # a width is in digits
                first, last = max(int(span.attrib["min"]), 1), min(int(span.attrib["max"]), _LAST_COLUMN)
                self.hidden_columns.update(range(first, last + 1))

    def _text(self, cell: Element) -> str:
        """The letters for the kinds of cell are those of ECMA-376, 18.18.11."""
        kind, stored = cell.get("t", "n"), (cell.findtext("v") or "").strip()
        number_format, font = self.book.styles.get(int(cell.get("s") or 0), _PLAIN)
        if (runs := self._runs(cell)) is not None:
            return formats.shown_text(written(runs, font), number_format)
        if not stored:
            return ""
        if kind == "e" and cell.get("vm"):  # the error is only for programs that cannot show what is there
            return "[not shown: a picture or linked data]"
        return written([(self._value(kind, stored, number_format), None)], font)

    def _runs(self, cell: Element) -> list[Run] | None:
        """A cell that holds no text gives None."""
        if (inline := cell.find("is")) is not None:
            return runs_of(inline)
        kind = cell.get("t")
        if kind not in ("s", "str", "inlineStr") or not (stored := (cell.findtext("v") or "").strip()):
            return None
        return self.book.shared_text(int(stored)) if kind == "s" else [(unescaped(stored), None)]

    def _value(self, kind: str, stored: str, number_format: str) -> str:
        if kind == "n":
            number = float(stored) if "." in stored or "e" in stored.lower() else int(stored)
            return formats.shown(number, number_format, self.book.epoch)
        if kind == "b":
            return "TRUE" if stored in ("1", "true") else "FALSE"
        return iso(stored.removesuffix("Z")) if kind == "d" else stored


def place_of(name: str) -> tuple[int, int]:
    """B7 is in line 7 and column 2."""
    if not (found := _NAME.fullmatch(name)):
        raise ValueError(f"{name[:20]!r} is not the name of a cell")
    return int(found[2]), _column_number(found[1].upper())


@cache
def _column_number(letters: str) -> int:
    return _column_number(letters[:-1]) * 26 + ord(letters[-1]) - ord("A") + 1 if letters else 0


def column_name(number: int) -> str:
    return column_name((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""
