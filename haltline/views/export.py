"""Every unit's item and result, as JSON lines or as CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from haltline.protocol.faults import named
from haltline.protocol.redact import visible
from haltline.protocol.results import Row

_OWN_COLUMNS = ("id", "item", "state", "via", "stale", "fault", "gaps")
_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def as_json(value: object, *, indent: bool = False) -> str:
    """With an escape for each character that JSON allows bare and a terminal might obey."""
    data = msgspec.json.encode(value)
    encoded = (msgspec.json.format(data) if indent else data).decode()
    if encoded.isascii() and "\x7f" not in encoded:
        return encoded
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded)


def as_jsonl(rows: Sequence[Row]) -> str:
    return "".join(f"{as_json(row)}\n" for row in rows)


def as_csv(rows: Sequence[Row]) -> str:
    """A field of the result is a column under its own name, or as result.NAME where that name is taken."""
    records = [_record(row) for row in rows]
    columns = list(dict.fromkeys(key for record in records for key in record if key not in _OWN_COLUMNS))
    items = [column for column in columns if column.startswith("item.")]
    header = ["id", "item", *items, *_OWN_COLUMNS[2:], *(column for column in columns if column not in items)]
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(map(_cell, header))
    writer.writerows([_cell(record.get(column)) for column in header] for record in records)
    return out.getvalue()


def _record(row: Row) -> dict[str, Any]:
    fault = row.fault and named(row.fault)
    own_values = (row.id, row.item, row.state, row.via, row.stale, fault, "; ".join(row.gaps))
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
