"""The cells of one worksheet, as text. Only those that hold something take time or memory."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from haltline.briefs.source import Place, Unreadable
from haltline.briefs.tables import formats, sizes
from haltline.briefs.tables.table import Row
from haltline.briefs.tables.values import scalar

# Built in for East Asian locales, and unknown to openpyxl (ECMA-376, 18.8.30).
_BUILT_IN = dict.fromkeys([*range(27, 32), *range(34, 37), *range(50, 59)], "yyyy-mm-dd")
_BUILT_IN |= {32: "h:mm", 33: "h:mm:ss", **BUILTIN_FORMATS}
_BUILT_IN[44] = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'  # openpyxl's lacks the semicolons
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")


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
        self._merged: list[Any] = []
        book = worksheet.parent
        self._epoch = book.epoch
        known = _BUILT_IN | dict(enumerate(book._number_formats, BUILTIN_FORMATS_MAX_SIZE))
        self._formats = {number: known.get(style.numFmtId, "General") for number, style in enumerate(book._cell_styles)}

    def is_empty(self) -> bool:
        return next(self._cells(), None) is None

    def rows(self) -> Iterator[Row]:
        """The rows that are not blank, all of one width, from the first column that is used."""
        grid = self._grid()
        if not grid:
            return iter(())
        lines = sorted(grid)
        left, right = min(map(min, grid.values())), max(map(max, grid.values()))
        if (lines[-1] - lines[0] + 1) * (right - left + 1) > sizes.CELLS:
            span = f"{get_column_letter(left)}{lines[0]}:{get_column_letter(right)}{lines[-1]}"
            message = (
                f'the sheet "{self.title}" of {self._file} spans {span}, more than the limit of {sizes.CELLS:,} cells'
            )
            raise Unreadable(Place(self._file).problem(message, "clear the cells that lie outside the table"))
        self._fill_merged(grid, lines)
        sizes.check_bytes(sum(len(text) for cells in grid.values() for text in cells.values()), self._file)
        return ((line, [grid[line].get(column, "") for column in range(left, right + 1)]) for line in lines)

    def _cells(self) -> Iterator[Any]:
        with self._worksheet._get_source() as source:
            parser: Any = _Parser(source, self._worksheet._shared_strings, data_only=True)
            for _, cells in parser.parse():
                yield from (cell for cell in cells if cell["value"] is not None or cell["is_formula"])
                parser.row_dimensions.clear()
            self._merged = parser.merged_cells.mergeCell if parser.merged_cells else []

    def _grid(self) -> dict[int, dict[int, str]]:
        grid: dict[int, dict[int, str]] = {}
        first_formula, has_results, characters = None, False, 0
        for cell in self._cells():
            if cell["is_formula"]:
                if cell["value"] is None and cell["data_type"] != "str":  # with "str", its result is an empty text
                    raise self._not_calculated(cell)
                first_formula = first_formula or cell
                has_results = has_results or cell["value"] != 0 or cell["data_type"] != "n"
            text = self._text(cell)
            characters += len(text)
            sizes.check_bytes(characters, self._file)
            if text:
                grid.setdefault(cell["row"], {})[cell["column"]] = text
        # XlsxWriter, which pandas uses, writes 0 for each result, and leaves it to whoever opens the file.
        if first_formula and self._asks_to_be_calculated and not has_results:
            raise self._not_calculated(first_formula)
        return grid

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

    def _fill_merged(self, grid: dict[int, dict[int, str]], lines: list[int]) -> None:
        """A cell that is merged downwards stands beside each of those rows, so it belongs to each."""
        filled = 0
        for area in self._merged:
            text = grid.get(area.min_row, {}).get(area.min_col)
            if not text:
                continue
            below = lines[bisect_right(lines, area.min_row) : bisect_right(lines, area.max_row)]
            filled += len(below)
            if filled > sizes.CELLS:
                raise ValueError("its merged cells overlap")
            for line in below:
                grid[line][area.min_col] = text

    def _not_calculated(self, cell: Any) -> Unreadable:
        name = f"{get_column_letter(cell['column'])}{cell['row']}"
        message = f'the formula in {name} of the sheet "{self.title}" was saved without its result'
        hint = f"open {self._file} in a spreadsheet program, recalculate it and save it; or write values, not formulas"
        return Unreadable(Place(self._file, cell["row"]).problem(message, hint))
