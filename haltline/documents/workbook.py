"""A workbook becomes text: each visible sheet under its name, as a table, with what is drawn on it."""

import io
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import groupby
from xml.etree.ElementTree import Element

from haltline.briefs.tables.book import Book, Tab
from haltline.briefs.tables.grid import Grid
from haltline.briefs.tables.sheet import NotCalculated, Sheet
from haltline.briefs.tables.true_kind import ENCRYPTED, WORKBOOK, true_kind
from haltline.documents.document import Document, check_characters, encrypted, unreadable
from haltline.documents.office import Package, paragraphs, table
from haltline.documents.sheet_layers import Layers
from haltline.protocol.wording import many

MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

_ARROWS = "An arrow points to the merged cell that covers its place."


def read(data: bytes) -> Document:
    kind = true_kind(io.BytesIO(data))
    if kind == ENCRYPTED:
        raise encrypted()
    if kind and kind != WORKBOOK:
        raise unreadable(f"is {kind.what}. {kind.advice[0].upper()}{kind.advice[1:]}.")
    package = Package(data, ".xlsx")
    package.main("workbook")
    try:
        text = _Reader(package).text()
    except NotCalculated as error:
        advice = "Open it in a spreadsheet program, recalculate it and save it."
        raise unreadable(f"cannot be shown: {error}. {advice}", "no_text") from None
    return Document("xlsx", MEDIA_TYPE, [text])


class _Reader:
    def __init__(self, package: Package) -> None:
        self._package, self._book = package, Book(package.archive)
        self._characters = 0
        self._has_words = self._has_pictures = False

    def text(self) -> str:
        sheets = [self._sheet(tab) for tab in self._book.tabs if tab.is_visible]
        if self._has_pictures and not self._has_words:
            raise unreadable("holds pictures, and no text. Save them as images, and name those.", "no_text")
        if hidden := len(self._book.tabs) - len(sheets):
            sheets.append(f"[not shown: {many(hidden, 'hidden sheet')}]")
        text = paragraphs(sheets)
        check_characters(len(text))
        return text

    def _sheet(self, tab: Tab) -> str:
        sheet, grid = Sheet(self._book, tab), Grid()
        others: list[Element] = []
        grid.keep(self._counted(sheet, others))
        for area in sheet.merged:
            grid.merge(area, sheet.visible_corner(area) or (area.top, area.left))
        layers = Layers(self._package, sheet, others)
        for line, column, text in layers.in_cells:
            grid.add(line, column, text)
        lines, columns = grid.drop(sheet.hidden_lines, sheet.hidden_columns)
        hidden = [
            many(len(found), what) for found, what in ((lines, "hidden row"), (columns, "hidden column")) if found
        ]
        cells = self._cells(sheet, grid)
        pictures = [text for text in layers.below if text.startswith("[picture")]
        self._has_pictures |= bool(pictures)
        self._has_words |= bool(cells) or len(layers.below) > len(pictures)
        mark = f"[not shown: {' and '.join(hidden)}]" if hidden else ""
        return paragraphs([f"# Sheet: {tab.title}", *layers.above, cells, mark, *layers.below])

    def _counted(self, sheet: Sheet, others: list[Element]) -> Iterator[tuple[int, int, str]]:
        for line, column, text in sheet.texts(needs_hidden=False, on_other=others.append):
            self._characters += len(text)
            check_characters(self._characters)
            yield line, column, text

    def _cells(self, sheet: Sheet, grid: Grid) -> str:
        """Blank rows and columns are left out, so one far cell adds one row. A blank line stands for blank rows."""
        rows, columns = dict(grid.lines()), grid.columns()
        self._characters += len(rows) * len(columns) * len(" | ")
        check_characters(self._characters)
        has_arrows = _point_to_merged(sheet, rows, columns)
        visible = sorted(rows.keys() | sheet.hidden_lines)  # a hidden row leaves no gap
        blocks = (
            table([rows[line].get(column, "") for column in columns] for _, line in block if line in rows)
            for _, block in groupby(enumerate(visible), lambda each: each[1] - each[0])
        )
        return paragraphs([_ARROWS if has_arrows else "", *blocks])


def _point_to_merged(sheet: Sheet, rows: dict[int, dict[int, str]], columns: list[int]) -> bool:
    """A merged value is not repeated, since one charge for three rows would then read as three."""
    lines, has_arrows = list(rows), False
    for area in sheet.merged:
        top, left = sheet.visible_corner(area) or (0, 0)
        if left not in rows.get(top, {}):
            continue
        for line in lines[bisect_left(lines, top) : bisect_right(lines, area.bottom)]:
            for column in columns[bisect_left(columns, left) : bisect_right(columns, area.right)]:
                if column not in rows[line]:
                    rows[line][column] = "←" if line == top else "↑"
                    has_arrows = True
    return has_arrows
