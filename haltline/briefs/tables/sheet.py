"""The cells of one worksheet, as text. Only those that hold something take time or room."""

import re
from collections.abc import Iterator
from typing import IO, Any

from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, ROW_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from haltline.briefs.source import Place, Unreadable
from haltline.briefs.tables import formats, sizes
from haltline.briefs.tables.csv_text import Row
from haltline.briefs.tables.scratch import Scratch
from haltline.briefs.tables.values import scalar

# Built in for East Asian locales, and unknown to openpyxl (ECMA-376, 18.8.30).
_BUILT_IN = dict.fromkeys([*range(27, 32), *range(34, 37), *range(50, 59)], "yyyy-mm-dd")
_BUILT_IN |= {32: "h:mm", 33: "h:mm:ss", **BUILTIN_FORMATS}
_BUILT_IN[44] = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'  # openpyxl's lacks the semicolons
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_MERGE_TAG = f"{{{SHEET_MAIN_NS}}}mergeCell"


def elements(source: IO[bytes], *tags: str) -> Iterator[Any]:
    """Those with these tags. Unlike openpyxl's own walks, it leaves nothing in the tree behind it."""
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


class _Parser(WorkSheetParser):
    """openpyxl's own rows are padded to the sheet's stated size, and tell of neither merges nor missing results."""

    def parse_cell(self, element: Any) -> Any:
        cell: Any = super().parse_cell(element)
        cell["is_formula"] = element.find(FORMULA_TAG) is not None
        return cell


class Sheet:
    def __init__(self, worksheet: Any, file: str, *, asks_to_be_calculated: bool) -> None:
        self.title: str = worksheet.title
        self.is_visible: bool = worksheet.sheet_state == "visible"
        self._worksheet, self._file, self._asks_to_be_calculated = worksheet, file, asks_to_be_calculated
        self._merged: list[str] = []
        self._rows = self._characters = 0
        book = worksheet.parent
        self._epoch = book.epoch
        known = _BUILT_IN | dict(enumerate(book._number_formats, BUILTIN_FORMATS_MAX_SIZE))
        self._formats = {number: known.get(style.numFmtId, "General") for number, style in enumerate(book._cell_styles)}

    def is_empty(self) -> bool:
        return next(self._cells(), None) is None

    def rows(self, scratch: Scratch) -> Iterator[Row]:
        """The rows that are not blank, all of one width, from the first column that is used."""
        scratch.keep_cells(self._texts())
        if not (corners := scratch.corners()):
            return iter(())
        top, left, bottom, right = corners
        if (bottom - top + 1) * (right - left + 1) > sizes.CELLS:
            span = f"{get_column_letter(left)}{top}:{get_column_letter(right)}{bottom}"
            message = (
                f'the sheet "{self.title}" of {self._file} spans {span}, more than the limit of {sizes.CELLS:,} cells'
            )
            raise Unreadable(Place(self._file).problem(message, "clear the cells that lie outside the table"))
        self._fill_merged(scratch)
        columns = range(left, right + 1)
        return ((line, [cells.get(column, "") for column in columns]) for line, cells in scratch.lines())

    def _cells(self) -> Iterator[Any]:
        self._merged, self._rows = [], 0
        with self._worksheet._get_source() as source:
            parser: Any = _Parser(source, self._worksheet._shared_strings, data_only=True)
            for element in elements(source, ROW_TAG, _MERGE_TAG):
                if element.tag == _MERGE_TAG:
                    self._merged.append(element.get("ref"))
                    continue
                self._rows += 1
                _, cells = parser.parse_row(element)
                yield from (cell for cell in cells if cell["value"] is not None or cell["is_formula"])
                parser.row_dimensions.clear()

    def _texts(self) -> Iterator[tuple[int, int, str]]:
        first_formula, has_results = None, False
        for cell in self._cells():
            if cell["is_formula"]:
                if cell["value"] is None and cell["data_type"] != "str":  # with "str", its result is an empty text
                    raise self._not_calculated(cell)
                first_formula = first_formula or cell
                has_results = has_results or cell["value"] != 0 or cell["data_type"] != "n"
            if text := self._text(cell):
                self._count(len(text))
                yield cell["row"], cell["column"], text
        # XlsxWriter, which pandas uses, writes 0 for each result, and leaves it to whoever opens the file.
        if first_formula and self._asks_to_be_calculated and not has_results:
            raise self._not_calculated(first_formula)

    def _count(self, characters: int) -> None:
        self._characters += characters
        sizes.check_bytes(self._characters, self._file, self._rows)

    def _text(self, cell: Any) -> str:
        value = cell["value"]
        if value is None:
            return ""
        if isinstance(value, str):
            text = _ESCAPED_CONTROL.sub(lambda found: chr(int(found[1], 16)), value)
            return text.replace("\r\n", "\n").replace("\r", "\n").strip()
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, int | float):
            return formats.shown(value, self._formats.get(cell["style_id"], "General"), self._epoch)
        return str(scalar(value))  # a date that is stored as text

    def _fill_merged(self, scratch: Scratch) -> None:
        """A cell that is merged downwards stands beside each of those rows, so it belongs to each."""
        filled = 0
        for area in map(CellRange, self._merged):
            text = scratch.cell(area.min_row, area.min_col)
            if not text:
                continue
            below = scratch.count_lines(area.min_row + 1, area.max_row)
            filled += below
            if filled > sizes.CELLS:
                raise ValueError("its merged cells overlap")
            self._count(below * len(text))
            scratch.fill(area.min_row + 1, area.max_row, area.min_col, text)

    def _not_calculated(self, cell: Any) -> Unreadable:
        name = f"{get_column_letter(cell['column'])}{cell['row']}"
        message = f'the formula in {name} of the sheet "{self.title}" was saved without its result'
        hint = f"open {self._file} in a spreadsheet program, recalculate it and save it; or write values, not formulas"
        return Unreadable(Place(self._file, cell["row"]).problem(message, hint))
