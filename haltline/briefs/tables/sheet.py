"""The cells of one worksheet are read as text. Only those that hold something take time or room.

They come straight from the XML. openpyxl's rows are padded to the sheet's stated size, and tell of neither merges nor
formulas that lack their results.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

from openpyxl.cell.text import Text
from openpyxl.utils import coordinate_to_tuple, get_column_letter
from openpyxl.utils.datetime import from_ISO8601
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from haltline.briefs.source import Place, Unreadable
from haltline.briefs.tables import formats, sizes
from haltline.briefs.tables.csv_text import NumberedCells
from haltline.briefs.tables.grid import Grid
from haltline.briefs.tables.values import scalar

_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_ROW, _MERGE, _VALUE, _FORMULA, _INLINE = (f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "mergeCell", "v", "f", "is"))


class Book(NamedTuple):
    file: str
    archive: ZipFile
    grid: Grid
    number_formats: dict[int, str]  # by the number of a cell's style
    epoch: datetime
    asks_to_be_calculated: bool


class _Cell(NamedTuple):
    line: int
    column: int
    value: Any
    element: Any


def elements(source: IO[bytes], *tags: str) -> Iterator[Any]:
    """Each element with one of these tags is given whole, and nothing stays in the tree behind it."""
    parents: list[Any] = []
    wanted = None
    for event, element in iterparse(source, ("start", "end")):
        if wanted is not None and element is not wanted:
            continue
        if event == "start":
            parents.append(element)
            wanted = element if element.tag in tags else None
            continue
        if element is wanted:
            yield element
            wanted = None
        parents.pop()
        if parents:
            parents[-1].remove(element)


class Sheet:
    def __init__(self, book: Book, title: str, part: str, *, is_visible: bool) -> None:
        self.title, self.is_visible = title, is_visible
        self._book, self._part, self._file = book, part, book.file
        self._merged: list[str] = []
        self._rows = self._characters = 0

    def is_empty(self) -> bool:
        return next(self._cells(), None) is None

    def rows(self) -> Iterator[NumberedCells]:
        """Blank rows are left out. The others have one width, and start at the first column that is used."""
        grid = self._book.grid
        grid.keep_cells(self._texts())
        if not (corners := grid.corners()):
            return iter(())
        top, left, bottom, right = corners
        if (bottom - top + 1) * (right - left + 1) > sizes.CELLS:
            span = f"{get_column_letter(left)}{top}:{get_column_letter(right)}{bottom}"
            message = (
                f'the sheet "{self.title}" of {self._file} spans {span}, more than the limit of {sizes.CELLS:,} cells'
            )
            raise Unreadable(Place(self._file).problem(message, "clear the cells that lie outside the table"))
        self._fill_merged(grid)
        columns = range(left, right + 1)
        return ((line, [cells.get(column, "") for column in columns]) for line, cells in grid.lines())

    def _cells(self) -> Iterator[_Cell]:
        """A row or a cell that does not say where it is follows the one before it."""
        self._merged, self._rows, line = [], 0, 0
        with self._book.archive.open(self._part) as source:
            for element in elements(source, _ROW, _MERGE):
                if element.tag == _MERGE:
                    self._merged.append(element.get("ref"))
                    continue
                self._rows += 1
                line, column = int(float(element.get("r", line + 1))), 0
                for cell in element:
                    own_line, column = coordinate_to_tuple(name) if (name := cell.get("r")) else (line, column + 1)
                    if (value := self._value(cell)) is not None or cell.find(_FORMULA) is not None:
                        yield _Cell(own_line, column, value, cell)

    def _value(self, cell: Any) -> Any:
        """The letters for the kinds of cell are those of ECMA-376, 18.18.11."""
        kind, stored = cell.get("t", "n"), cell.findtext(_VALUE)
        if kind == "inlineStr":
            inline = cell.find(_INLINE)
            text: Any = None if inline is None else Text.from_tree(inline)
            return text and text.content
        if not stored:
            return None
        if kind == "n":
            return float(stored) if "." in stored or "e" in stored.lower() else int(stored)
        if kind == "s":
            return self._book.grid.shared_text(int(stored))
        if kind == "b":
            return bool(int(stored))
        return from_ISO8601(stored) if kind == "d" else stored

    def _texts(self) -> Iterator[tuple[int, int, str]]:
        first_formula, has_results = None, False
        for cell in self._cells():
            if cell.element.find(_FORMULA) is not None:
                kind = cell.element.get("t", "n")
                if cell.value is None and kind != "str":  # with "str", its result is an empty text
                    raise self._not_calculated(cell)
                first_formula = first_formula or cell
                has_results = has_results or cell.value != 0 or kind != "n"
            if text := self._text(cell):
                self._count(len(text))
                yield cell.line, cell.column, text
        # XlsxWriter, which pandas uses, writes 0 for each result, and leaves it to whoever opens the file.
        if first_formula and self._book.asks_to_be_calculated and not has_results:
            raise self._not_calculated(first_formula)

    def _count(self, characters: int) -> None:
        self._characters += characters
        sizes.check_bytes(self._characters, self._file, self._rows)

    def _text(self, cell: _Cell) -> str:
        value = cell.value
        if value is None:
            return ""
        if isinstance(value, str):
            text = _ESCAPED_CONTROL.sub(lambda found: chr(int(found[1], 16)), value)
            return text.replace("\r\n", "\n").replace("\r", "\n").strip()
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, int | float):
            style = int(cell.element.get("s") or 0)
            return formats.shown(value, self._book.number_formats.get(style, "General"), self._book.epoch)
        return str(scalar(value))  # a date that is stored as text

    def _fill_merged(self, grid: Grid) -> None:
        """A cell that is merged downwards stands beside each of those rows, so it belongs to each."""
        filled = 0
        for area in map(CellRange, self._merged):
            text = grid.cell(area.min_row, area.min_col)
            if not text:
                continue
            below = grid.count_lines(area.min_row + 1, area.max_row)
            filled += below
            if filled > sizes.CELLS:
                raise ValueError("its merged cells overlap")
            self._count(below * len(text))
            grid.fill(area.min_row + 1, area.max_row, area.min_col, text)

    def _not_calculated(self, cell: _Cell) -> Unreadable:
        name = f"{get_column_letter(cell.column)}{cell.line}"
        message = f'the formula in {name} of the sheet "{self.title}" was saved without its result'
        hint = f"open {self._file} in a spreadsheet program, recalculate it and save it; or write values, not formulas"
        return Unreadable(Place(self._file, cell.line).problem(message, hint))
