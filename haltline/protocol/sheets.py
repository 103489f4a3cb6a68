"""A sheet for review is written by a view and read back by a command. Both go by what is here."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from haltline.protocol.redact import visible
from haltline.protocol.results import Problem, Verdict
from haltline.protocol.texts import text_of

UNIT, WHY, DECISION, NOTE, VERSION = "unit", "why", "decision", "note", "version"
SUMMARY, QUOTED_AT = "summary", "quoted_at"
RESULT, SECOND = "result", "second"  # Each is a column, or starts the names of several.
CUT = " [cut]"

_LONGEST = 32_000  # in UTF-16 units. Excel's cells hold little more, also when it opens a CSV file.
_TWO_ESCAPES = re.compile(r"_(?=x[0-9A-Fa-f]{4}_x[0-9A-Fa-f]{4}_|x[0-9A-Fa-f]{4}[\ufffe\uffff])")


@dataclass
class Sheet:
    """A row lacks the columns that are not for it. The rows can be read once."""

    columns: list[str]
    rows: Iterator[dict[str, Any]]
    count: int
    is_audit: bool
    choices: dict[str, list[Any]] = field(default_factory=dict)  # for the columns that take only certain values
    numeric: set[str] = field(default_factory=set)  # the columns that take numbers
    notes: list[str] = field(default_factory=list)


class ShownField(NamedTuple):
    name: str
    pointer: str
    value: Any
    choices: tuple[Any, ...]


class ShownResult(NamedTuple):
    """The terminal review shows this in place of a row."""

    item: dict[str, Any]
    fields: list[ShownField]
    quotes: list[str]  # where each stands, in words


class Touched(NamedTuple):
    """The row at this place has a verdict."""

    file: str
    line: int | None
    verdict: Verdict
    said: str  # what it comes to, for the person who confirms it

    def problem(self, message: str) -> Problem:
        return Problem(message, self.file, self.line)


@dataclass
class Reading:
    touched: list[Touched] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    already: int = 0  # rows whose units are as they ask
    untouched: int = 0
    notes: list[str] = field(default_factory=list)
    has_remarks: bool = False  # Somebody has written what no verdict takes in: a lone note, or a column of their own.


def heading(name: str) -> str:
    """Only the part of a name that is haltline's own may have changed its case."""
    first, dot, rest = " ".join(name.split()).partition(".")
    return f"{first.lower()}{dot}{rest}"


def is_under(column: str, name: str) -> bool:
    return column == name or column.startswith(f"{name}.")


def as_cell(value: Any) -> Any:
    """Numbers, truth values and None stay as they are. All else becomes text that any spreadsheet can hold."""
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list) and any(isinstance(each, dict | list) for each in value):
        value = "[" + ",\n ".join(json.dumps(each, ensure_ascii=False) for each in value) + "]"
    text = visible(with_plain_line_ends(text_of(value)))
    text = _TWO_ESCAPES.sub(r"\\x5f", text)  # A workbook would read these as other characters.
    units = text.encode("utf-16-le")
    return text if len(units) <= 2 * _LONGEST else units[: 2 * _LONGEST].decode("utf-16-le", errors="ignore") + CUT


def with_plain_line_ends(text: str) -> str:
    return re.sub(r"\r+\n|\r", "\n", text)
