"""The rows of a sheet are found in a file as somebody saved it.

A table of items is read as it is shown, and one mistake refuses it. Here a number counts as it is stored, a hidden row
counts like any other, and a mistake belongs to its row.
"""

import codecs
import io
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from zipfile import ZipFile

from haltline.briefs.source import Place, Unreadable, decode, read_bytes
from haltline.briefs.tables.book import Book
from haltline.briefs.tables.csv_text import CsvText
from haltline.briefs.tables.sheet import Cell, Sheet
from haltline.briefs.tables.true_kind import WORKBOOK, true_kind
from haltline.briefs.tables.workbook import check_size, naming_damage
from haltline.protocol import limits
from haltline.protocol.sheets import DECISION, NOTE, RESULT, UNIT, VERSION, heading, is_under
from haltline.protocol.texts import as_text

_DELIMITERS = ",;\t|"
_HEAD = 30  # rows that are looked at to find the header
_MOST_BYTES = 500 * limits.MB
_EMPTY = Cell("", "text")
_Lines = Iterator[tuple[int, dict[int, Cell]]]


@dataclass
class SavedRow:
    place: Place
    cells: dict[str, Cell]  # by the column's name, as `heading` spells it
    mistake: str | None = None

    def text(self, column: str) -> str:
        return self.cells.get(column, _EMPTY).text


@dataclass
class Saved:
    rows: list[SavedRow]
    delimiter: str | None = None  # of a text file
    is_in_a_code_page: bool = False  # It was not Unicode, and has been read as Windows-1252.


def read_saved(path: Path) -> Saved:
    """A file that is no sheet for review raises Unreadable."""
    file = str(path)
    data = read_bytes(Path(), file, _MOST_BYTES)
    kind = true_kind(io.BytesIO(data))
    if kind and kind != WORKBOOK:
        raise Unreadable(Place(file).problem(f"cannot read {file}: it is {kind.what}", kind.advice))
    if saved := _workbook(data, file) if kind else _text_file(data, file):
        return saved
    message = f'{file} has no header with the columns "{UNIT}" and "{VERSION}"'
    raise Unreadable(Place(file).problem(message, "keep both in a sheet that was written by review --output"))


def _workbook(data: bytes, file: str) -> Saved | None:
    """People move rows to tabs of their own, so each tab that has the header is read."""
    found: dict[str, list[SavedRow]] = {}
    with naming_damage(file), ZipFile(io.BytesIO(data)) as archive:
        check_size(archive, file)
        book = Book(archive)
        for tab in (each for each in book.tabs if each.kind == "worksheet"):
            by_line = groupby(Sheet(book, tab).stored(), itemgetter(0))
            lines = ((line, {column: cell for _, column, cell in cells}) for line, cells in by_line)
            if header := _header(lines, file):
                found[tab.title] = list(_rows(lines, header, f"{file}[{tab.title}]" if found else file))
    return Saved([row for rows in found.values() for row in rows]) if found else None


def _text_file(data: bytes, file: str) -> Saved | None:
    is_utf_16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    is_in_a_code_page = not (b"\0" in data or data.startswith(codecs.BOM_UTF8)) and as_text(data) is None
    if is_in_a_code_page:  # as Excel's plain "CSV" is in the West
        text = data.decode("cp1252", errors="replace")
    else:
        text = decode(data, file, "utf-16" if is_utf_16 else None)

    def text_lines() -> Generator[str, None, None]:
        yield from io.StringIO(text, newline=None)

    table = CsvText(text_lines, file)
    for delimiter in table.stated_delimiter or _DELIMITERS:
        with closing(table.rows(delimiter)) as rows:
            lines = ((line, {at: Cell(cell.strip(), "any") for at, cell in enumerate(row)}) for line, row in rows)
            header = None
            if _may_be_cut_by(table, delimiter):
                header = _header(lines, file)
            if header:
                return Saved(list(_rows(lines, header, file, delimiter)), delimiter, is_in_a_code_page)
    return None


def _may_be_cut_by(table: CsvText, delimiter: str) -> bool:
    """With the wrong delimiter, quotes stand in the wrong places, which is no mistake of the file's."""
    with suppress(Unreadable), closing(table.rows(delimiter)) as rows:
        return any({UNIT, VERSION} <= set(map(heading, cells)) for _, cells in islice(rows, _HEAD))
    return False


def _header(lines: _Lines, file: str) -> dict[int, str] | None:
    for line, cells in islice(lines, _HEAD):
        header = {column: heading(cell.text) for column, cell in cells.items()}
        names = list(header.values())
        if UNIT in names and VERSION in names:
            for name in names:
                if names.count(name) > 1 and (name in (UNIT, VERSION, DECISION, NOTE) or is_under(name, RESULT)):
                    raise Unreadable(Place(file, line).problem(f'the header has "{name}" twice', "rename one column"))
            return header
    return None


def _rows(lines: _Lines, header: dict[int, str], file: str, delimiter: str | None = None) -> Iterator[SavedRow]:
    for line, cells in lines:
        row = SavedRow(Place(file, line), {name: cells.get(column, _EMPTY) for column, name in header.items() if name})
        for column, cell in cells.items():
            if cell.text and not header.get(column):
                row.cells[f"column {column}"] = cell
        if delimiter and any(name and column not in cells for column, name in header.items()):
            row.mistake = f"it has {len(cells)} fields, and the header has {len(header)}"
        elif delimiter and any(cell.text and column not in header for column, cell in cells.items()):
            row.mistake = f"it has more fields than the header; put quotes around a value with {delimiter!r}"
        if heading(row.text(UNIT)) != UNIT:  # A header is repeated where two sheets were joined.
            yield row
