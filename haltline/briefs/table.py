"""CSV as spreadsheets and people save it. Values stay text, and what is ambiguous is refused by line."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from haltline.briefs.source import Place, Unreadable

_DELIMITERS = ",;\t|"
_HEAD = 30  # rows that are looked at to find the header

Row = tuple[int, list[str]]


def read_table(text: str, file: str, fields: Sequence[str]) -> Iterator[tuple[dict[str, str], int]]:
    """The header is the first row that has all of `fields`; failing that, the first that is clearly not a title."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    stated = re.match(r'"?sep=(.)"?\r?\n', text)
    text = "\n" + text[stated.end() :] if stated else text
    layouts = [_layout(text, file, delimiter, fields) for delimiter in (stated[1] if stated else _DELIMITERS)]
    _, delimiter, first = max(layouts, key=lambda layout: layout[0])
    rows = (row for row in _rows(text, file, delimiter) if row[0] >= first)
    if not (head := next(rows, None)):
        raise Unreadable(Place(file).problem(f"{file} is empty", "it needs a header row"))
    header, as_typed = _named(head[1], fields), [cell.strip() for cell in head[1]]
    named = [name for name in header if name]
    if twice := next((name for name in named if named.count(name) > 1), None):
        raise Unreadable(Place(file, head[0]).problem(f'the header has "{twice}" twice', "rename one column"))
    width = _width(header)
    for line, cells in rows:
        cells = [cell.strip() for cell in cells]
        if len(cells) < width or _width(cells) > width:
            message = (
                f"this row has {len(cells)} field{'s' * (len(cells) > 1)}, and the header on line {head[0]} has {width}"
            )
            hint = (
                "remove it if it is a note" if len(cells) < width else f"put quotes around a value with {delimiter!r}"
            )
            hint += f"; if line {head[0]} is a title, remove it" * (width == 1)
            raise Unreadable(Place(file, line).problem(message, hint))
        if cells == as_typed:
            raise Unreadable(Place(file, line).problem("this row repeats the header", "remove it"))
        item = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        if not fields and any(cell and not name for name, cell in zip(header, cells, strict=False)):
            raise Unreadable(Place(file, head[0]).problem("a column with values has no name", "name it in the header"))
        yield item, line


def _rows(text: str, file: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not blank, each with the line that it starts on."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, strict=True, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        hint = 'close the quote at the end of its value, and write a quote inside a value as ""'
        raise Unreadable(Place(file, line).problem(f"not valid CSV: {error}", hint)) from None


def _layout(text: str, file: str, delimiter: str, fields: Sequence[str]) -> tuple[tuple[int, ...], str, int]:
    """How well this delimiter fits, and the line of the header under it."""
    rows: list[Row] = []
    try:
        for row in islice(_rows(text, file, delimiter), _HEAD):
            rows.append(row)
    except Unreadable:
        pass  # reported when the table is read, if this delimiter still fits best
    if not rows:
        return (0, 0, 0), delimiter, 1
    widths = [_width(cells) for _, cells in rows]
    wanted = [n for n, (_, cells) in enumerate(rows) if fields and set(fields) <= set(_named(cells, fields))]
    # A lone cell may also head a table of one column. It is a title only if padded, or set off by a blank row.
    wide = next((n for n, width in enumerate(widths) if width > 1), 0)
    titled = wide and (len(rows[0][1]) > 1 or rows[wide][0] > rows[wide - 1][0] + 1)
    at = wanted[0] if wanted else wide if titled else 0
    even = all(len(cells) >= widths[at] >= _width(cells) for _, cells in rows[at:])
    return (
        (bool(wanted), widths[at] > 1 and even, widths[at] > 1, -at, even if wanted else widths[wide]),
        delimiter,
        rows[at][0],
    )


def _named(cells: list[str], fields: Sequence[str]) -> list[str]:
    """A header. A name that differs from a field of the brief only by case is that field, unless both are there."""
    names = [cell.strip() for cell in cells]
    missing = {field.casefold(): field for field in fields if field not in names}
    return [name if name in fields else missing.get(name.casefold(), name) for name in names]


def _width(cells: list[str]) -> int:
    """Without the empty cells that spreadsheets add at the end."""
    return max(number for number, cell in enumerate(cells, 1) if cell.strip())
