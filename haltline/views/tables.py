"""A table is written as a workbook or as Parquet. Both need the `tables` extra."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import IO, Any

import msgspec

from haltline.protocol.errors import Refused
from haltline.protocol.results import Table
from haltline.protocol.texts import text_of
from haltline.views.output import set_aside

# Excel's limits. Past them, the library cuts text and drops cells without raising.
EXCEL_ROWS = 1_048_576
EXCEL_COLUMNS = 16_384
EXCEL_CELL = 32_767  # in UTF-16 units
_EXCEL_DIGITS = 15
# A workbook spells a control character as _xHHHH_. The library guards text that looks like that, except in this case.
_MISREAD = re.compile(r"_x[0-9A-Fa-f]{4}(_x[0-9A-Fa-f]{4}_|[\x00-\x08\x0b-\x1f\ufffe\uffff])")

# A row group of Parquet is made in memory, so it ends at either of these.
_GROUP_ROWS = 10_000
_GROUP_BYTES = 2 * 2**20  # as JSON


def write_xlsx(table: Table, stream: IO[bytes]) -> None:
    if len(table.columns) > EXCEL_COLUMNS:
        raise _no_fit(f"there are {len(table.columns):,} columns, and a sheet holds {EXCEL_COLUMNS:,}")
    with workbook(stream) as book:
        _fill(book, table)


@contextmanager
def workbook(stream: IO[bytes]) -> Iterator[Any]:
    """The block fills the workbook, each tab from the top down, and it then goes to the stream."""
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    with TemporaryDirectory(prefix="haltline-") as folder:
        file = Path(folder, "results.xlsx")
        try:
            with xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True}) as book:
                yield book
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError inside it
        with file.open("rb") as written:
            copyfileobj(written, stream)


def is_held_exactly(value: Any) -> bool:
    """The value is a number, and loses no digit in a workbook."""
    return type(value) is float or (type(value) is int and abs(value) < 10**_EXCEL_DIGITS)


def write_parquet(table: Table, stream: IO[bytes]) -> None:
    """A column has one type. One that holds lists, objects or a mix of types is text, with JSON for what is not."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    kinds: dict[str, set[str]] = {column: set() for column in table.columns}

    def noting_kinds() -> Iterator[dict[str, Any]]:
        for row in table.rows:
            for column, value in row.items():
                if value is not None:
                    kinds[column].add(_kind(value))
            yield row

    with set_aside(noting_kinds()) as rows:
        types = {column: _parquet_type(found) for column, found in kinds.items()}
        schema = pa.schema(list(types.items()))
        with pq.ParquetWriter(stream, schema) as writer:
            for batch in _row_groups(rows):
                columns = {column: [row.get(column) for row in batch] for column in types}
                for column, values in columns.items():
                    if types[column] == "string":
                        columns[column] = [None if value is None else text_of(value) for value in values]
                writer.write_table(pa.table(columns, schema=schema))


def _row_groups(rows: Iterator[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    group, size = [], 0
    for row in rows:
        group.append(row)
        size += len(msgspec.json.encode(row))
        if len(group) == _GROUP_ROWS or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _fill(book: Any, table: Table) -> None:
    sheet = book.add_worksheet("results")
    # With the format @, a cell stays text even when a person edits it.
    text, heading = book.add_format({"num_format": "@"}), book.add_format({"num_format": "@", "bold": True})
    sheet.freeze_panes(1, 0)
    for place, column in enumerate(table.columns):
        sheet.set_column(place, place, min(max(len(column) + 2, 14), 40))
        sheet.write_string(0, place, _fitting(column, 0, column), heading)
    for number, row in enumerate(table.rows, 1):
        if number >= EXCEL_ROWS:
            raise _no_fit(f"there are more than the {EXCEL_ROWS - 1:,} rows that a sheet holds")
        for place, column in enumerate(table.columns):
            value = row.get(column)
            if isinstance(value, bool):
                sheet.write_boolean(number, place, value)
            elif is_held_exactly(value):
                sheet.write_number(number, place, value)
            elif value is not None:
                sheet.write_string(number, place, _fitting(text_of(value), number, column), text)


def _fitting(text: str, number: int, column: str) -> str:
    size = len(text.encode("utf-16-le")) // 2
    if size > EXCEL_CELL:
        trouble = f"{size:,} characters, and a cell holds {EXCEL_CELL:,}"
    elif found := _MISREAD.search(text):
        trouble = f"the text {json.dumps(found[0])}, which a spreadsheet would read as other characters"
    else:
        return text
    raise _no_fit(f'row {number + 1} of the column "{column[:60]}" has {trouble}')


def _no_fit(why: str) -> Refused:
    return Refused(f"this does not fit in a workbook: {why}. Export it as parquet, csv or jsonl")


def _kind(value: Any) -> str:
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, float):
        return "float"
    if isinstance(value, int) and abs(value) <= 2**53:  # a float holds it exactly
        return "int"
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return "long"
    return "text"


def _parquet_type(kinds: set[str]) -> str:
    if kinds == {"bool"}:
        return "bool"
    if kinds and kinds <= {"int", "long"}:
        return "int64"
    if kinds and kinds <= {"int", "float"}:
        return "float64"
    return "string"
