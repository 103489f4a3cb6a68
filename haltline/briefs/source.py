"""YAML is read into values that know their file and line.

Only `true` and `false` are booleans, and only what JSON calls a number is one. Everything else stays text.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from haltline.protocol import limits
from haltline.protocol.errors import raise_if_machine_trouble
from haltline.protocol.results import Problem

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?|-?(\.[0-9]+)")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_TOO_DEEP = f"nested deeper than the limit of {limits.NESTING}"
_PROSE_KEYS = ("task", "instructions")
_AN_ITEM = "for_each[]"
# A text under one of these keys that is cut short would still be sent or run, and would mean something else.
_KEPT_WHOLE = (*_PROSE_KEYS, "verify", "run", "commit_message", "description", _AN_ITEM)
_QUOTE_IT = 'put the whole value in quotes, as in "{{ item }}"'


class Place(NamedTuple):
    file: str
    line: int | None = None
    column: int | None = None
    source: str = ""

    def problem(self, message: str, hint: str = "", *, warning: bool = False) -> Problem:
        return Problem(message, self.file, self.line, self.column, hint, self.source[:400], warning)


class Unreadable(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class Typed(float):
    """This number remembers how it was typed, for the places where `1.10` is a name."""

    text: str


class Map(dict[str, Any]):
    place: Place
    keys_at: dict[str, Place]
    values_at: dict[str, Place]


class Seq(list[Any]):
    place: Place
    values_at: list[Place]


def locate(value: Any, steps: Sequence[str | int], default: Place, *, key: bool = False) -> Place:
    """The place is that of the deepest value that exists along these steps."""
    place = getattr(value, "place", default)
    for number, step in enumerate(steps, 1):
        if isinstance(value, Map) and isinstance(step, str) and step in value:
            wants_key = key and number == len(steps)
            place = value.keys_at[step] if wants_key else value.values_at[step]
        elif isinstance(value, Seq) and isinstance(step, int) and step < len(value):
            place = value.values_at[step]
        else:
            break
        value = value[step]
    return place


def plain(value: Any, *, as_typed: bool = False) -> Any:
    """The result holds only JSON values. With `as_typed`, a number that would print differently stays text."""
    if isinstance(value, Typed):
        return value.text if as_typed and value.text != repr(float(value)) else float(value)
    if isinstance(value, dict):
        return {key: plain(item, as_typed=as_typed) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, as_typed=as_typed) for item in value]
    return value


def as_text(value: Any) -> Any:
    """A number or a boolean becomes the text that was typed."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return getattr(value, "text", str(value))
    return value


def as_yaml(text: str) -> str:
    """The text is spelled as it can be typed inside braces, for a hint that gives the line to write."""
    if re.fullmatch(r"\w[\w./-]*", text) and isinstance(_scalar(text), str):
        return text
    return json.dumps(text, ensure_ascii=False)


def read_bytes(root: Path, file: str, most: int | None = limits.PLAN_BYTES) -> bytes:
    try:
        with (root / file).open("rb") as stream:
            data = stream.read(most + 1 if most else None)
    except (OSError, ValueError) as error:
        raise_if_machine_trouble(error)
        raise cannot_read(file, error) from None
    if most and len(data) > most:
        raise Unreadable(Place(file).problem(f"{file} is larger than the limit of {most // limits.MB} MB"))
    return data


def decode(data: bytes, file: str, encoding: str | None = None, hint: str = "save it as UTF-8") -> str:
    """An unknown encoding raises LookupError."""
    try:
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise undecodable(Place(file, data.count(b"\n", 0, error.start) + 1), encoding, hint) from None
    require_plain_text(text, file, hint, has_nul="\0" in text)
    return text


def cannot_read(file: str, error: Exception) -> Unreadable:
    reason = getattr(error, "strerror", None) or str(error)
    return Unreadable(Place(file).problem(f"cannot read {file}: {reason.lower()}"))


def undecodable(place: Place, encoding: str | None, hint: str) -> Unreadable:
    expected = f"{encoding} text" if encoding else "UTF-8 text (UTF-16, or a code page?)"
    return Unreadable(place.problem(f"{place.file} is not {expected}", hint))


def require_plain_text(start: str, file: str, hint: str, *, has_nul: bool) -> None:
    if has_nul:
        raise Unreadable(Place(file).problem(f"{file} holds NUL bytes, as UTF-16 does", hint))
    if start.lstrip().startswith("```"):
        raise Unreadable(Place(file).problem(f"{file} starts with a Markdown code fence", "remove the ``` lines"))


def read_yaml(root: Path, file: str, problems: list[Problem]) -> Any:
    """Mistakes that leave the rest readable go to `problems`. Any other raises Unreadable."""
    return parse_yaml(decode(read_bytes(root, file), file), file, problems)


def parse_yaml(text: str, file: str, problems: list[Problem]) -> Any:
    parser = _Parser(text, file, problems)
    try:
        return parser.document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        if error.context_mark and ("stream" in str(error.problem) or "expected ':'" in str(error.problem)):
            mark = error.context_mark
        place = parser.place(mark)
        if "nesting depth" in str(error.problem):  # the scanner looks ahead, and can get there first
            raise Unreadable(place.problem(_TOO_DEEP)) from None
        hint = _hint(place.source, parser.above(mark))
        raise Unreadable(place.problem(f"not valid YAML: {error.problem}", hint)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise Unreadable(Place(file, line).problem(f"not valid YAML: {error.reason}", "remove it")) from None


def _hint(source: str, above: str = "") -> str:
    indent = source[: len(source) - len(source.lstrip())]
    if "\t" in indent:
        return "indent with spaces, not tabs"
    if "\N{NO-BREAK SPACE}" in source + above:
        return "this line or the one above has a no-break space; retype its spaces"
    if re.search(r'".*(?<!\\)\\\{', source):
        return "YAML reads a backslash in double quotes itself, so use single quotes"
    if "{{" in source:
        return _QUOTE_IT
    if re.search(r"[\w/.*]\{[^{}]*,|\{[^{}:]*,[^{}:]*\}[\w/.*]", source):
        return 'put a glob with braces in quotes, as in "*.{ts,tsx}"'
    if re.search(r""": [*&@`%"']|: .*: |[-,\[] ?[*&@`%]""", source):
        return "put the whole value in quotes, or write it below a |"
    return "check the indentation and the brackets here and just above"


@dataclass
class _Anchored:
    value: Any
    nodes: int
    depth: int


class _Parser:
    def __init__(self, text: str, file: str, problems: list[Problem]) -> None:
        self._file, self._problems = file, problems
        self._lines = re.split("\r\n|[\n\r\x85\u2028\u2029]", text)
        self._events: Iterator[Any] = iter(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        self._anchors: dict[str, _Anchored] = {}
        self._nodes = self._deepest = 0

    def place(self, mark: Any) -> Place:
        line = min(mark.line, len(self._lines) - 1)
        return Place(self._file, line + 1, mark.column + 1, self._lines[line])

    def above(self, mark: Any) -> str:
        return "".join(self._lines[max(0, mark.line - 1) : mark.line])

    def document(self) -> Any:
        found = None
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            value = self._value(event, 0)
            if value is None:
                continue
            if found is not None:
                hint = "remove the --- above, or list the parts under briefs:"
                raise Unreadable(self.place(event.start_mark).problem("a second YAML document starts here", hint))
            found = value
        return found

    def _value(self, event: Any, depth: int, key: str = "") -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        # An anchor keeps its value's own size and depth, so that each alias to it counts in full against the limits.
        nodes_before, deepest_before = self._nodes, self._deepest
        self._deepest = depth
        is_scalar = isinstance(event, yaml.ScalarEvent)
        self._count(event, 1, depth if is_scalar else depth + 1)
        if event.tag:
            hint = "to keep the ! as text, put the value in quotes"
            self._problems.append(self.place(event.start_mark).problem("YAML tags are not allowed", hint))
        if is_scalar:
            value = event.value if event.style else _scalar(event.value)
        else:
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            value = self._map(depth + 1) if is_mapping else self._seq(depth + 1, key)
            value.place = self.place(event.start_mark)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._nodes - nodes_before, self._deepest - depth)
        self._deepest = max(deepest_before, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        anchored = self._anchors.get(event.anchor or "")
        if not anchored:
            hint = "if the * is meant as text, put the value in quotes"
            raise Unreadable(self.place(event.start_mark).problem(f"*{event.anchor} names no anchor above", hint))
        self._count(event, anchored.nodes, depth + anchored.depth)
        return anchored.value

    def _count(self, event: Any, nodes: int, depth: int) -> None:
        self._nodes += nodes
        self._deepest = max(self._deepest, depth)
        if depth > limits.NESTING:
            raise Unreadable(self.place(event.start_mark).problem(_TOO_DEEP))
        if self._nodes > limits.YAML_NODES:
            message = f"with its aliases expanded, the file passes the limit of {limits.YAML_NODES:,} nodes"
            raise Unreadable(self.place(event.start_mark).problem(message, "keep long lists in a .jsonl or .csv file"))

    def _seq(self, depth: int, key: str) -> Seq:
        values = Seq()
        values.values_at = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            values.append(self._value(event, depth))
            values.values_at.append(self.place(event.start_mark))
            self._check_comment(f"{key}[]", event)
        return values

    def _map(self, depth: int) -> Map:
        values, merged = Map(), []
        values.keys_at, values.values_at = {}, {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            place = self.place(event.start_mark)
            if not isinstance(event, yaml.ScalarEvent):
                raise Unreadable(place.problem("YAML reads this as a mapping, not as text", _hint(place.source)))
            self._value(event, depth)  # a key counts as a node too, and may have an anchor or a tag
            key = event.value
            value_event = next(self._events)
            value = self._value(value_event, depth, key)
            self._check_comment(key, value_event)
            if key == "<<" and not event.style:
                merged += value if isinstance(value, Seq) else [value]
                if not all(isinstance(each, Map) for each in merged):
                    raise Unreadable(place.problem("<< merges a mapping, or a list of them"))
            elif key in values:
                first = values.keys_at[key].line
                self._problems.append(place.problem(f'duplicate key "{key}"', f"it is also on line {first}; keep one"))
            else:
                values[key], values.keys_at[key] = value, place
                values.values_at[key] = place if value is None else self.place(value_event.start_mark)
        for other in merged:
            for key in [key for key in other if key not in values]:
                values[key], values.keys_at[key] = other[key], other.keys_at[key]
                values.values_at[key] = other.values_at[key]
        return values

    def _check_comment(self, key: str, event: Any) -> None:
        if not isinstance(event, yaml.ScalarEvent) or event.style or not event.end_mark:
            return
        place, column = self.place(event.end_mark), event.end_mark.column
        rest = place.source[column : column + 80]
        is_cut = key in _KEPT_WHOLE and re.match(r" #[^\s#]|\s+#\d" if event.value else r"\s+#\d", rest)
        may_be_cut = event.value and re.match(r" #" if key in _PROSE_KEYS else r" #\S", rest)
        if is_cut or may_be_cut:
            message = "YAML takes the rest of this line for a comment"
            hint = "to keep it, put the value in quotes; for a comment, leave two spaces before the # and one after it"
            place = place._replace(column=column + rest.index("#") + 1)
            self._problems.append(place.problem(message, hint, warning=not is_cut))


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    number = _NUMBER.fullmatch(text)
    if not number or text == "-0" or math.isinf(float(text)):
        return text
    if not any(number.groups()):
        return int(text)
    typed = Typed(text)
    typed.text = text
    return typed
