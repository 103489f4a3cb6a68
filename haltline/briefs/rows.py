"""The items of a for_each, from a list or a data file, each with its line."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from haltline.briefs.plan import Brief
from haltline.briefs.schemas import parse_json, read_value
from haltline.briefs.source import Place, Seq, Unreadable, decode, plain, read_bytes
from haltline.briefs.table import read_table
from haltline.briefs.tables.frames import frame_items
from haltline.briefs.tables.values import NoJson
from haltline.protocol.errors import PlanError

Items = Iterator[tuple[Any, int | None]]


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
    if suffix not in (".jsonl", ".ndjson", ".json", ".yaml", ".yml", ".csv", ".tsv"):
        hint = "for one unit a file, write {files: GLOB}; save a spreadsheet as CSV"
        raise Unreadable(named_at.problem(f'for_each cannot read "{file}": use .jsonl, .json, .yaml or .csv', hint))
    if not (root / file).is_file():
        raise Unreadable(named_at.problem(f'the for_each file "{file}" does not exist'))
    if suffix in (".yaml", ".yml"):
        values = read_value(root, file)
    else:
        text = decode(read_bytes(root, file, None), file)
        if suffix in (".csv", ".tsv"):
            return read_table(text, file, fields)
        if suffix != ".json":
            return _lines(text, file)
        values = parse_json(text, file)
    if not isinstance(values, list):
        raise Unreadable(Place(file, 1).problem(f"{file} must hold a list of items"))
    return from_list(values)


def _lines(text: str, file: str) -> Items:
    # Not splitlines(), which also breaks at characters that a JSON string may hold.
    for number, line in enumerate(re.finditer(r"([^\r\n]*)(?:\r\n?|\n|\Z)", text), 1):
        if line[1].strip():
            yield parse_json(line[1], file, number), number
