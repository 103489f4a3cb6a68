"""One sheet of an .xlsx file is chosen, and read as a table within limits."""

import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from haltline.briefs.plan import Brief
from haltline.briefs.source import Place, Unreadable, as_yaml
from haltline.briefs.tables import sizes
from haltline.briefs.tables.book import Book, Tab
from haltline.briefs.tables.controls import Control
from haltline.briefs.tables.csv_text import NumberedCells
from haltline.briefs.tables.grid import Grid
from haltline.briefs.tables.sheet import NotCalculated, Sheet, column_name
from haltline.protocol import limits
from haltline.protocol.errors import StorageError, is_machine_trouble, nearest
from haltline.protocol.wording import many

_STREAMED = re.compile(r"xl/(worksheets/[^/]+|sharedStrings)\.xml")


def read_sheet(root: Path, brief: Brief) -> Generator[NumberedCells, None, None]:
    """Blank rows are left out. The others have one width, and start at the first column that is used."""
    file = str(brief.for_each)
    with naming_damage(file):
        with (root / file).open("rb") as stream, ZipFile(stream) as archive:
            check_size(archive, file)
            book = Book(archive)
            sheet = Sheet(book, _chosen(book, brief.sheet, file, brief.at("for_each", "sheet")))
            grid = _Table(sheet, brief).read()
        if corners := grid.corners():
            columns = range(corners.left, corners.right + 1)
            yield from ((line, [cells.get(column, "") for column in columns]) for line, cells in grid.lines())


@contextmanager
def naming_damage(file: str) -> Iterator[None]:
    """Whatever is wrong with the workbook that the block reads raises Unreadable."""
    try:
        yield
    except NotCalculated as error:
        hint = f"open {file} in a spreadsheet program, recalculate it and save it; or write values, not formulas"
        raise Unreadable(Place(file, error.line).problem(str(error), hint)) from None
    except Exception as error:  # a broken file raises errors of every type
        if isinstance(error, Unreadable | StorageError | MemoryError) or is_machine_trouble(error):
            raise
        reason = str(error).partition("\n")[0][:200] or type(error).__name__
        hint = "open it in a spreadsheet program, and save it again as an Excel Workbook (.xlsx)"
        raise Unreadable(Place(file).problem(f"cannot read {file} as a workbook: {reason}", hint)) from None


class _Table:
    def __init__(self, sheet: Sheet, brief: Brief) -> None:
        self._sheet, self._brief, self._file = sheet, brief, str(brief.for_each)
        self._grid = Grid()
        self._characters = 0
        self._controls: list[Control] = []

    def read(self) -> Grid:
        self._grid.keep(self._texts())
        self._add_tick_boxes()
        self._check_span()
        self._fill_merged()
        if not self._brief.hidden:
            lines, columns = self._grid.drop(self._sheet.hidden_lines, self._sheet.hidden_columns)
            if self._brief.hidden is None and (lines or columns):
                raise self._undecided(lines, columns)
        return self._grid

    def _texts(self) -> Iterator[tuple[int, int, str]]:
        for line, column, text in self._sheet.texts(needs_hidden=self._brief.hidden is not False, on_other=self._note):
            self._count(len(text))
            yield line, column, text

    def _note(self, element: Element) -> None:
        if element.tag == "legacyDrawing" and not self._controls:
            self._controls = self._sheet.book.controls(self._sheet.part, element)

    def _add_tick_boxes(self) -> None:
        for text, is_tick_box, cell in self._controls:
            # A box may be linked to the cell under it, which then says the same.
            if is_tick_box and cell and self._grid.cell(*cell) not in ("TRUE", "FALSE"):
                self._count(len(text))
                self._grid.add(*cell, text)

    def _count(self, characters: int) -> None:
        self._characters += characters
        sizes.check_bytes(self._characters, self._file, self._sheet.rows_read)

    def _check_span(self) -> None:
        top, left, bottom, right = self._grid.corners() or (1, 1, 1, 1)
        if (bottom - top + 1) * (right - left + 1) > sizes.CELLS:
            span = f"{column_name(left)}{top}:{column_name(right)}{bottom}"
            message = f'the sheet "{self._sheet.title}" of {self._file} spans {span}, '
            message += f"more than the limit of {sizes.CELLS:,} cells"
            raise Unreadable(Place(self._file).problem(message, "clear the cells that lie outside the table"))

    def _fill_merged(self) -> None:
        """A cell that is merged downwards stands beside each of those rows, so it belongs to each."""
        filled = 0
        for area in self._sheet.merged:
            below = self._grid.count_lines(area.top + 1, area.bottom)
            filled += below
            if filled > sizes.CELLS:
                raise ValueError("its merged cells overlap")
            corner = None if self._brief.hidden else self._sheet.visible_corner(area)
            column = corner[1] if corner else area.left
            if text := self._grid.merge(area, (area.top, column)):
                self._count(below * len(text))
                self._grid.fill(area.top + 1, area.bottom, column, text)

    def _undecided(self, lines: list[int], columns: list[int]) -> Unreadable:
        hidden = {"hidden row": [str(line) for line in lines], "hidden column": list(map(column_name, columns))}
        found = " and ".join(
            f"{many(len(names), what)} ({', '.join(names[:5])}{', ...' if names[5:] else ''})"
            for what, names in hidden.items()
            if names
        )
        sheet = "" if self._brief.sheet is None else f", sheet: {as_yaml(self._brief.sheet)}"
        line = f"for_each: {{table: {as_yaml(self._file)}{sheet}, hidden: false}}"
        hint = f"to leave out what is hidden, write {line}; to send it too, write hidden: true"
        message = f'the sheet "{self._sheet.title}" of {self._file} has {found}'
        return Unreadable(self._brief.at("for_each").problem(message, hint))


def check_size(archive: ZipFile, file: str) -> None:
    """zipfile never unpacks more than the size that a member states. Only what is streamed may grow with the rows."""
    members = archive.infolist()
    total = sum(member.file_size for member in members)
    if total <= sizes.UNPACKED_BYTES:
        return
    streamed = [member for member in members if _STREAMED.fullmatch(member.filename)]
    sizes.check_bytes(total - sum(member.file_size for member in streamed), file)
    sizes.check_bytes(total, file, limits.UNITS)
    rows = 0
    for member in streamed:
        with archive.open(member) as source:
            while block := source.read(limits.MB):
                rows += block.count(b"row>")  # near enough, and many times quicker than parsing
    sizes.check_bytes(total, file, rows)


def _chosen(book: Book, name: str | None, file: str, named_at: Place) -> Tab:
    tabs = [tab for tab in book.tabs if tab.kind == "worksheet"]
    if name is not None:
        for tab in tabs:
            if tab.title.strip().casefold() == name.strip().casefold():  # as in Excel, case tells no two apart
                return tab
        hint = nearest(name, [tab.title for tab in tabs]) or f"its sheets are: {_listed(tabs)}"
        raise Unreadable(named_at.problem(f'{file} has no sheet "{name}"', hint))
    filled = [tab for tab in tabs if not Sheet(book, tab).is_empty()]
    if not filled:
        raise Unreadable(Place(file).problem(f"{file} is empty", "it needs a header row"))
    visible = [tab for tab in filled if tab.is_visible]
    if len(visible) == 1:
        return visible[0]
    first = (visible or filled)[0]
    hint = f"name one, as in for_each: {{table: {as_yaml(file)}, sheet: {as_yaml(first.title)}}}"
    raise Unreadable(named_at.problem(f"which sheet of {file} holds the items? It has {_listed(filled)}", hint))


def _listed(tabs: list[Tab]) -> str:
    return ", ".join(f'"{tab.title}"' if tab.is_visible else f'"{tab.title}" (hidden)' for tab in tabs)
