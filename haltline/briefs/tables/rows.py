"""The items of a for_each, from a list, a DataFrame or a data file, each with its line."""

import codecs
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from haltline.briefs.plan import Brief
from haltline.briefs.schemas import parse_json, parse_value
from haltline.briefs.source import Place, Seq, Unreadable, as_yaml, decode, plain, read_bytes
from haltline.briefs.tables.frames import frame_items
from haltline.briefs.tables.table import read_cells, read_table
from haltline.briefs.tables.values import NoJson
from haltline.protocol import limits
from haltline.protocol.errors import PlanError, missing_extra, nearest

Items = Iterator[tuple[Any, int | None]]

_TEXTS = (".jsonl", ".ndjson", ".json", ".yaml", ".yml", ".csv", ".tsv")
_WORKBOOKS = (".xlsx", ".xlsm")
_LIBRARIES = {".xlsx": "openpyxl", ".xlsm": "openpyxl", ".parquet": "pyarrow"}
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
_ENCODINGS = ("cp1252", "cp1250", "cp1251", "latin-1", "mac-roman", "utf-16", "cp932", "gb18030")


def from_list(values: list[Any]) -> Items:
    for number, value in enumerate(values):
        line = values.values_at[number].line if isinstance(values, Seq) else None
        yield plain(value, as_typed=True), line


def from_frame(value: Any) -> list[Any] | None:
    """The rows of a DataFrame, or None if this is none. Raises PlanError."""
    try:
        return frame_items(value)
    except NoJson as error:
        message = f"the DataFrame in for_each has {error.message}"
        raise PlanError([Place("<plan>").problem(message, error.hint)]) from None


def from_file(root: Path, brief: Brief, fields: Sequence[str]) -> Items:
    """`fields` are those that the brief uses. Raises Unreadable."""
    file, named_at = str(brief.for_each), brief.at("for_each")
    suffix = Path(file).suffix.lower()
    _check_format(brief, file, suffix)
    if not (root / file).is_file():
        raise Unreadable(named_at.problem(f'the for_each file "{file}" does not exist'))
    if suffix in _WORKBOOKS:
        from haltline.briefs.tables.workbook import read_sheet

        return read_cells(read_sheet(root, file, brief.sheet, brief.at("for_each", "sheet")), file, fields)
    if suffix == ".parquet":
        from haltline.briefs.tables.parquet import read_parquet

        return read_parquet(root, file)
    text = _text(read_bytes(root, file, limits.PLAN_BYTES if suffix in (".yaml", ".yml") else None), file, brief)
    if suffix in (".csv", ".tsv"):
        return read_table(text, file, fields)
    if suffix in (".jsonl", ".ndjson"):
        return _lines(text, file)
    values = parse_value(text, file)
    if not isinstance(values, list):
        raise Unreadable(Place(file, 1).problem(f"{file} must hold a list of items"))
    return from_list(values)


def _check_format(brief: Brief, file: str, suffix: str) -> None:
    named_at = brief.at("for_each")
    if suffix in _OTHER_SPREADSHEETS:
        raise Unreadable(named_at.problem(f'for_each cannot read "{file}"', "save it as .xlsx or .csv"))
    if suffix not in _TEXTS and suffix not in _LIBRARIES:
        message = f'for_each cannot read "{file}": use .jsonl, .json, .yaml, .csv, .xlsx or .parquet'
        raise Unreadable(named_at.problem(message, "for one unit a file, write {files: GLOB}"))
    if brief.sheet is not None and suffix not in _WORKBOOKS:
        message = f'"sheet" is for a workbook, and {file} has no sheets'
        raise Unreadable(brief.at("for_each", "sheet").problem(message, 'remove "sheet"'))
    if brief.encoding is not None and suffix not in _TEXTS:
        message = f'"encoding" is for a text file, and {file} is not one'
        raise Unreadable(brief.at("for_each", "encoding").problem(message, 'remove "encoding"'))
    if suffix in _LIBRARIES and (missing := missing_extra("tables", _LIBRARIES[suffix], f"reading {file}")):
        raise Unreadable(named_at.problem(*missing))


def _text(data: bytes, file: str, brief: Brief) -> str:
    example = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "cp1252"
    line = f"for_each: {{table: {as_yaml(file)}, encoding: {example}}}"
    hint = f"save it as UTF-8, or name its encoding, as in {line}"
    if brief.encoding is None:
        return decode(data, file, hint=hint)
    named_at = brief.at("for_each", "encoding")
    try:
        text = decode(data, file, brief.encoding, 'save it as UTF-8 and remove "encoding", or name the right one')
    except (LookupError, ValueError):
        hint = nearest(brief.encoding, _ENCODINGS) or f"some common ones are: {', '.join(_ENCODINGS)}"
        raise Unreadable(named_at.problem(f'unknown encoding "{brief.encoding}"', hint)) from None
    if data.startswith(codecs.BOM_UTF8) and not codecs.lookup(brief.encoding).name.startswith("utf-8"):
        raise Unreadable(named_at.problem(f"{file} is marked as UTF-8, not {brief.encoding}", 'remove "encoding"'))
    return text


def _lines(text: str, file: str) -> Items:
    # Not splitlines(), which also breaks at characters that a JSON string may hold.
    for number, line in enumerate(re.finditer(r"([^\r\n]*)(?:\r\n?|\n|\Z)", text), 1):
        if line[1].strip():
            yield parse_json(line[1], file, number), number
