"""The items of a for_each come from a list, a DataFrame or a data file, each with its line if it has one."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from haltline.briefs.plan import Brief
from haltline.briefs.schemas import parse_json, parse_value
from haltline.briefs.source import Place, Seq, Unreadable, cannot_read, decode, plain, read_bytes
from haltline.briefs.tables.frames import frame_items
from haltline.briefs.tables.table import read_cells, read_table
from haltline.briefs.tables.text import TextFile
from haltline.briefs.tables.true_kind import EMPTY, PARQUET, WORKBOOK, true_kind
from haltline.briefs.tables.values import NoJson
from haltline.protocol import limits
from haltline.protocol.errors import PlanError, missing_extra, raise_if_machine_trouble

Items = Iterator[tuple[Any, int | None]]

_TEXTS = (".jsonl", ".ndjson", ".json", ".yaml", ".yml", ".csv", ".tsv")
_WORKBOOKS = (".xlsx", ".xlsm")
_BINARY = {".xlsx": WORKBOOK, ".xlsm": WORKBOOK, ".parquet": PARQUET}
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
_OTHER_TABLES = (".arrow", ".feather", ".sqlite", ".db", ".gz", ".zip")


def from_list(values: list[Any]) -> Items:
    for number, value in enumerate(values):
        line = values.values_at[number].line if isinstance(values, Seq) else None
        yield plain(value, as_typed=True), line


def from_frame(value: Any) -> list[Any] | None:
    """Anything but a DataFrame gives None. A value that cannot become an item raises PlanError."""
    try:
        return frame_items(value)
    except NoJson as error:
        message = f"the DataFrame in for_each has {error.message}"
        raise PlanError([Place("<plan>").problem(message, error.hint)]) from None


def from_file(root: Path, brief: Brief, fields: Sequence[str]) -> Items:
    """`fields` are those that the brief uses. A mistake raises Unreadable, at once or after some of the items.

    Only a .json or YAML list is held whole. Any other file is open until its items end, fail or are dropped.
    """
    file, named_at = str(brief.for_each), brief.at("for_each")
    suffix = Path(file).suffix.lower()
    if suffix in (*_TEXTS, *_BINARY, *_OTHER_SPREADSHEETS, *_OTHER_TABLES):
        _check_content(root, file, suffix)
    _check_format(brief, file, suffix)
    if not (root / file).is_file():
        raise Unreadable(named_at.problem(f'the for_each file "{file}" does not exist'))
    if suffix in _WORKBOOKS:
        return _sheet(root, brief, file, fields)
    if suffix == ".parquet":
        from haltline.briefs.tables.parquet import read_parquet

        return read_parquet(root, file)
    if suffix in (".csv", ".tsv"):
        return read_table(TextFile(root, brief).lines, file, fields)
    if suffix in (".jsonl", ".ndjson"):
        return _json_lines(TextFile(root, brief), file)
    return _whole_list(root, brief, file, suffix)


def _check_content(root: Path, file: str, suffix: str) -> None:
    try:
        if not (root / file).is_file():
            return
        with (root / file).open("rb") as stream:
            kind = true_kind(stream)
    except OSError as error:
        raise_if_machine_trouble(error)
        raise cannot_read(file, error) from None
    if kind is None and suffix in (*_WORKBOOKS, ".xls"):
        hint = "if it is text, give it a name that ends in .csv; if not, open it and save it as .xlsx"
        raise Unreadable(Place(file).problem(f"{file} is not a workbook, whatever its name says", hint))
    if kind and kind != _BINARY.get(suffix) and (kind != EMPTY or suffix in _BINARY):
        raise Unreadable(Place(file).problem(f"cannot read {file}: it is {kind.what}", kind.advice))


def _check_format(brief: Brief, file: str, suffix: str) -> None:
    named_at = brief.at("for_each")
    if suffix in _OTHER_SPREADSHEETS:
        raise Unreadable(named_at.problem(f'for_each cannot read "{file}"', "save it as .xlsx or .csv"))
    if suffix not in _TEXTS and suffix not in _BINARY:
        message = f'for_each cannot read "{file}": use .jsonl, .json, .yaml, .csv, .xlsx or .parquet'
        raise Unreadable(named_at.problem(message, "for one unit a file, write {files: GLOB}"))
    if brief.sheet is not None and suffix not in _WORKBOOKS:
        message = f'"sheet" is for a workbook, and {file} has no sheets'
        raise Unreadable(brief.at("for_each", "sheet").problem(message, 'remove "sheet"'))
    if brief.hidden is not None and suffix not in _WORKBOOKS:
        message = f'"hidden" is for a workbook, and {file} hides nothing'
        raise Unreadable(brief.at("for_each", "hidden").problem(message, 'remove "hidden"'))
    if brief.encoding is not None and suffix not in _TEXTS:
        message = f'"encoding" is for a text file, and {file} is not one'
        raise Unreadable(brief.at("for_each", "encoding").problem(message, 'remove "encoding"'))
    if suffix == ".parquet" and (missing := missing_extra("tables", "pyarrow", f"reading {file}")):
        raise Unreadable(named_at.problem(*missing))


def _json_lines(text: TextFile, file: str) -> Items:
    with closing(text.lines()) as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield parse_json(line.removesuffix("\n"), file, number), number


def _sheet(root: Path, brief: Brief, file: str, fields: Sequence[str]) -> Items:
    from haltline.briefs.tables.workbook import read_sheet

    with closing(read_sheet(root, brief)) as rows:
        yield from read_cells(rows, file, fields)


def _whole_list(root: Path, brief: Brief, file: str, suffix: str) -> Items:
    data = read_bytes(root, file, None if suffix == ".json" else limits.PLAN_BYTES)
    TextFile(root, brief)  # for its messages, which know of "encoding"
    values = parse_value(decode(data, file, brief.encoding), file)
    if not isinstance(values, list):
        raise Unreadable(Place(file, 1).problem(f"{file} must hold a list of items"))
    return from_list(values)
