"""Items and results are exported as JSON lines, or as a table that is safe to open in a spreadsheet."""

import codecs
import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfileobj
from typing import IO, Any

import msgspec

from haltline.protocol.errors import need_extra
from haltline.protocol.faults import named
from haltline.protocol.redact import visible
from haltline.protocol.results import Row, Status, Table, Unit, quote_places
from haltline.views import formats, tables
from haltline.views.formats import ExportFormat
from haltline.views.output import saving, set_aside

_WRITTEN_BY = {"xlsx": "xlsxwriter", "parquet": "pyarrow"}
_OWN_COLUMNS = ("id", "item", "state", "via", "stale", "fault", "gaps", "quoted_at")
_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def as_json(value: object, *, indent: bool = False) -> str:
    """Each character that JSON allows bare, and that a terminal might obey, is escaped."""
    data = msgspec.json.encode(value)
    encoded = (msgspec.json.format(data) if indent else data).decode()
    if encoded.isascii() and "\x7f" not in encoded:
        return encoded
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded)


class StatusDocument:
    """A status is written as `as_json` would write it, but its units wait in `spool` until the rest is known."""

    def __init__(self, spool: IO[bytes], *, indent: bool) -> None:
        self._spool, self._indent = spool, indent

    def add(self, unit: Unit) -> None:
        entry = as_json(unit, indent=self._indent)
        if self._indent:
            entry = f"\n{entry}".replace("\n", "\n    ")
        comma = "," if self._spool.tell() else ""
        self._spool.write(f"{comma}{entry}".encode())

    def write(self, status: Status, stream: IO[bytes]) -> None:
        """`status` has no units of its own."""
        opening = '"units": [' if self._indent else '"units":['  # no text can hold this, since its quotes are escaped
        before, _, after = as_json(status, indent=self._indent).partition(opening)
        if self._indent and self._spool.tell():
            after = f"\n  {after}"
        self._spool.seek(0)  # first, since it may still have to write, and fail
        stream.write(f"{before}{opening}".encode())
        copyfileobj(self._spool, stream)
        stream.write(f"{after}\n".encode())


def choose_format(asked: ExportFormat | None, file: Path | None) -> ExportFormat:
    form = formats.choose(formats.EXPORTS, asked, file)
    if form in _WRITTEN_BY:
        need_extra("tables", _WRITTEN_BY[form], f"an export as {form}")
    return form


def write(rows: Table | Iterable[Row], form: ExportFormat, file: Path | None) -> None:
    with saving(file, is_text=form not in _WRITTEN_BY) as stream:
        if isinstance(rows, Table):
            _write(rows, form, stream, is_file=file is not None)
        elif form == "jsonl":
            _write_jsonl(rows, stream)
        else:
            with _flattened(rows) as table:
                _write(table, form, stream, is_file=file is not None)


def _write(table: Table, form: ExportFormat, stream: IO[bytes], *, is_file: bool) -> None:
    if form == "jsonl":
        _write_jsonl(table.rows, stream)
    elif form == "xlsx":
        tables.write_xlsx(table, stream)
    elif form == "parquet":
        tables.write_parquet(table, stream)
    else:
        # Excel reads a CSV file as UTF-8 only after a byte order mark.
        writer = csv.writer(codecs.getwriter("utf-8-sig" if is_file else "utf-8")(stream))
        writer.writerow(map(_cell, table.columns))
        writer.writerows([_cell(row.get(column)) for column in table.columns] for row in table.rows)


def _write_jsonl(rows: Iterable[object], stream: IO[bytes]) -> None:
    for row in rows:
        stream.write(f"{as_json(row)}\n".encode())


@contextmanager
def _flattened(rows: Iterable[Row]) -> Iterator[Table]:
    """A field of the result is a column under its own name, or as result.NAME where that name is taken."""
    seen: dict[str, None] = {}

    def records() -> Iterator[dict[str, Any]]:
        for row in rows:
            record = _record(row)
            seen.update(dict.fromkeys(record))
            yield record

    with set_aside(records()) as kept:
        items = [column for column in seen if column.startswith("item.")]
        fields = [column for column in seen if column not in _OWN_COLUMNS and column not in items]
        yield Table(["id", "item", *items, *_OWN_COLUMNS[2:], *fields], kept)


def _record(row: Row) -> dict[str, Any]:
    fault, gaps = row.fault and named(row.fault), "; ".join(row.gaps) or None
    own_values = (row.id, row.item, row.state, row.via, row.stale, fault, gaps, quote_places(row.quotes))
    record = dict(zip(_OWN_COLUMNS, own_values, strict=True))
    if isinstance(row.item, dict):
        record |= {f"item.{key}": value for key, value in row.item.items()}
    if isinstance(row.result, dict):
        for key, value in row.result.items():
            is_taken = key in (*_OWN_COLUMNS, "result") or key.startswith(("item.", "result."))
            column = f"result.{key}" if is_taken else key
            record[column] = value
    elif row.result is not None:
        record["result"] = row.result
    return record


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return visible(json.dumps(value, ensure_ascii=False))
    cell = "\r".join(map(visible, value.split("\r")))
    if _FORMULA_START.match(value):  # after an apostrophe, a spreadsheet takes it as text
        return f"'{cell}"
    return cell
