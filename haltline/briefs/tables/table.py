"""CSV files and sheets are read as people save them. Values stay text, and what is ambiguous is refused by line."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from hashlib import sha256
from itertools import chain, dropwhile, islice
from typing import NamedTuple

from haltline.briefs.source import Place, Unreadable
from haltline.briefs.tables.csv_text import CsvText, Lines, NumberedCells
from haltline.protocol.wording import many

_DELIMITERS = ",;\t|"
_HEAD = 30  # rows that are looked at to find the header
_BUCKETS = 4096


class _Layout(NamedTuple):
    delimiter: str
    header_line: int
    fit: tuple[int, ...]  # compared in order; the greatest is the best


class _Shapes:
    """This set keeps eight bytes of each text, since a column of prose has as many shapes as it has rows."""

    def __init__(self, shapes: Iterable[str]) -> None:
        self._buckets = [bytearray() for _ in range(_BUCKETS)]
        for shape in shapes:
            bucket, digest = self._place(shape)
            if digest not in bucket:
                bucket += digest

    def __contains__(self, shape: str) -> bool:
        bucket, digest = self._place(shape)
        return digest in bucket

    def _place(self, shape: str) -> tuple[bytearray, bytes]:
        digest = sha256(shape.encode(errors="surrogatepass")).digest()
        return self._buckets[int.from_bytes(digest[-2:]) % _BUCKETS], digest[:8]


def read_table(lines: Lines, file: str, fields: Sequence[str]) -> Iterator[tuple[dict[str, str], int]]:
    """The header is the first row that has all of `fields`; failing that, the first that is clearly not a title."""
    text = CsvText(lines, file)
    layouts = [_layout(text, delimiter, fields) for delimiter in text.stated_delimiter or _DELIMITERS]
    delimiter, first_line, _ = max(layouts, key=lambda layout: layout.fit)

    @cache
    def values_in(column: int) -> _Shapes:
        plain = (cells for _, cells in text.rows(delimiter) if not any("\n" in cell for cell in cells))
        return _Shapes(_shape(cells[column]) for cells in plain if column < len(cells))

    def check_row(cells: list[str], line: int, header_line: int, width: int) -> None:
        if "\n" in "".join(cells):
            _refuse_swallowed_rows(cells, Place(file, line), delimiter, width, values_in)
        if len(cells) < width or (len(cells) > width and _width(cells) > width):
            raise _wrong_width(Place(file, line), len(cells), header_line, width, delimiter)

    with closing(text.rows(delimiter)) as rows:
        yield from _items(dropwhile(lambda row: row[0] < first_line, rows), file, fields, check_row)


def read_cells(rows: Iterator[NumberedCells], file: str, fields: Sequence[str]) -> Iterator[tuple[dict[str, str], int]]:
    """A sheet follows the rules for CSV. No row of it is blank, and all have one length, as if it were saved as CSV."""

    def check_row(cells: list[str], line: int, header_line: int, width: int) -> None:
        if stray := next(filter(None, cells[width:]), None):
            message = f'"{stray[:40]}" lies to the right of the header, which is in row {header_line}'
            hint = f"name its column, or remove it if it is a note; if row {header_line} is a title, remove that"
            raise Unreadable(Place(file, line).problem(message, hint))

    head = list(islice(rows, _HEAD))
    return _items(chain(head[_header_index(head, fields) :], rows), file, fields, check_row)


def _items(
    rows: Iterator[NumberedCells],
    file: str,
    fields: Sequence[str],
    check_row: Callable[[list[str], int, int, int], None],
) -> Iterator[tuple[dict[str, str], int]]:
    """`rows` start with the header. `check_row` gets each later one, its line, and the header's line and width."""
    first_row = next(rows, None)
    if first_row is None:
        raise Unreadable(Place(file).problem(f"{file} is empty", "it needs a header row"))
    header_line, header_cells = first_row
    header_place = Place(file, header_line)
    header = _column_names(header_cells, fields)
    _refuse_repeated_names(header, header_place)
    header_as_typed = [cell.strip() for cell in header_cells]
    width = _width(header)
    for line, cells in rows:
        check_row(cells, line, header_line, width)
        cells = list(map(str.strip, cells))
        if cells == header_as_typed:
            raise Unreadable(Place(file, line).problem("this row repeats the header", "remove it"))
        item = dict(zip(header, cells, strict=False))
        has_unnamed = item.pop("", None) is not None
        if has_unnamed and not fields and any(cell and not name for name, cell in zip(header, cells, strict=False)):
            raise Unreadable(header_place.problem("a column with values has no name", "name it in the header"))
        yield item, line


def _refuse_repeated_names(header: list[str], place: Place) -> None:
    for name in header:
        if name and header.count(name) > 1:
            raise Unreadable(place.problem(f'the header has "{name}" twice', "rename one column"))


def _refuse_swallowed_rows(
    cells: list[str], place: Place, delimiter: str, width: int, values_in: Callable[[int], _Shapes]
) -> None:
    """A value that begins with a bare quote runs on to the next quote, and takes in the rows on its way.

    That is also how a value of several lines is written. It is refused only if its lines could as well be rows.
    """
    for column, cell in enumerate(cells):
        if "\n" not in cell or delimiter not in cell:
            continue
        lines = [line.split(delimiter) for line in cell.split("\n")]
        lines[0] = cells[:column] + lines[0]
        lines[-1] = lines[-1] + cells[column + 1 :]
        rows = [row for row in lines if any(each.strip() for each in row)]
        if len(rows) < 2 or not all(len(row) >= width >= _width(row) for row in rows):
            continue
        if delimiter == "\t":  # text holds a tab only to indent
            are_rows = any(row[0].strip() for row in rows[1:])
        else:
            others = (other for other in range(width) if other != column)
            are_rows = any(_are_alike([row[other] for row in rows], values_in(other)) for other in others)
        if are_rows:
            raise Unreadable(
                place.problem(
                    f"a quote on this line makes one value of {len(lines)} lines that look like rows of their own",
                    'if they are, put quotes around each value that holds a quote, and write that one as ""; '
                    "if they are one value, save the table as .jsonl",
                )
            )


def _are_alike(cells: list[str], known: _Shapes) -> bool:
    """Cells could be one column's if they share a shape, or have only the shapes that it is `known` to have."""
    shapes = set(map(_shape, cells))
    return any(shapes) and (len(shapes) == 1 or all(shape in known for shape in shapes))


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell.strip())


def _wrong_width(place: Place, found: int, header_line: int, width: int, delimiter: str) -> Unreadable:
    message = f"this row has {many(found, 'field')}, and the header on line {header_line} has {width}"
    hint = "remove it if it is a note" if found < width else f"put quotes around a value with {delimiter!r}"
    if width == 1:
        hint += f"; if line {header_line} is a title, remove it"
    return Unreadable(place.problem(message, hint))


def _layout(text: CsvText, delimiter: str, fields: Sequence[str]) -> _Layout:
    """Each delimiter puts the header somewhere, and is scored by how well the first rows fit that header."""
    rows: list[NumberedCells] = []
    # A mistake is reported when the table is read, if this delimiter still fits best.
    with suppress(Unreadable), closing(text.rows(delimiter)) as found:
        for row in islice(found, _HEAD):
            rows.append(row)
    if not rows:
        return _Layout(delimiter, header_line=1, fit=(0, 0, 0))
    widths = [_width(cells) for _, cells in rows]
    header = _header_index(rows, fields)
    has_fields = _first_with_fields(rows, fields) is not None
    has_columns = widths[header] > 1
    is_even = all(len(cells) >= widths[header] >= _width(cells) for _, cells in rows[header:])
    tie_break = is_even if has_fields else widths[_first_wide(rows)]
    header_line, _ = rows[header]
    return _Layout(delimiter, header_line, fit=(has_fields, has_columns and is_even, has_columns, -header, tie_break))


def _header_index(rows: list[NumberedCells], fields: Sequence[str]) -> int:
    with_fields = _first_with_fields(rows, fields)
    if with_fields is not None:
        return with_fields
    first_wide = _first_wide(rows)
    return first_wide if _is_below_a_title(rows, first_wide) else 0


def _first_wide(rows: list[NumberedCells]) -> int:
    return next((index for index, (_, cells) in enumerate(rows) if _width(cells) > 1), 0)


def _first_with_fields(rows: list[NumberedCells], fields: Sequence[str]) -> int | None:
    if not fields:
        return None
    for index, (_, cells) in enumerate(rows):
        if set(fields) <= set(_column_names(cells, fields)):
            return index
    return None


def _is_below_a_title(rows: list[NumberedCells], index: int) -> bool:
    """A lone cell may also head a table of one column. It is a title only if padded, or set off by a blank row."""
    if index == 0:
        return False
    _, top_cells = rows[0]
    line, _ = rows[index]
    line_above, _ = rows[index - 1]
    return len(top_cells) > 1 or line > line_above + 1


def _column_names(cells: list[str], fields: Sequence[str]) -> list[str]:
    """A name that differs from a field of the brief only by case is that field, unless both are there."""
    names = [cell.strip() for cell in cells]
    missing = {field.casefold(): field for field in fields if field not in names}
    return [name if name in fields else missing.get(name.casefold(), name) for name in names]


def _width(cells: list[str]) -> int:
    """The empty cells that spreadsheets add at the end do not count."""
    return max(number for number, cell in enumerate(cells, 1) if cell.strip())
