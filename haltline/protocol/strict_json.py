"""JSON is read strictly as RFC 8259 has it. JSON pointers are written and followed here too."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import jiter

from haltline.protocol.limits import NESTING

_POSITION = re.compile(r"(.*) at line (\d+) column (\d+)", re.DOTALL)
_BETWEEN = re.compile(r"[\s,:]*")


class NotJson(ValueError):
    def __init__(self, reason: str, offset: int | None = None) -> None:
        super().__init__(reason)
        self.reason, self.offset = reason, offset


def parse(text: str) -> Any:
    """The text must be one whole value, with no NaN, no overflow, no duplicate keys and nothing after it."""
    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        raise NotJson("half of a surrogate pair", error.start) from None
    try:
        value = jiter.from_json(data, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        raise _not_json(str(error), text, data) from None
    _check([value], 0)
    return value


def _not_json(message: str, text: str, data: bytes) -> NotJson:
    """The parser gives a line and a column in bytes, which become an offset in characters."""
    found = _POSITION.fullmatch(message)
    if not found:
        return NotJson(message)
    reason = found[1].replace("recursion limit exceeded", f"nested deeper than the limit of {NESTING}")
    if reason.startswith("EOF"):
        return NotJson(reason, len(text))
    line, column = int(found[2]), int(found[3])
    line_start = len(data) - len(data.split(b"\n", line - 1)[-1])
    before = data[: max(0, line_start + column - 1)]
    return NotJson(reason, len(before.decode(errors="ignore")))


def _check(values: Iterable[Any], depth: int) -> None:
    if depth > NESTING:
        raise NotJson(f"nested deeper than the limit of {NESTING}")
    for value in values:
        if type(value) is dict:
            _check(value.values(), depth + 1)
        elif type(value) is list:
            _check(value, depth + 1)
        elif type(value) is float and math.isinf(value):
            raise NotJson("number out of range")


def pointer(steps: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


def steps_of(path: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in path.split("/")[1:]]


def follow(value: Any, path: str) -> Any:
    """A pointer that names nothing raises LookupError."""
    for step in steps_of(path):
        if isinstance(value, list) and step.isascii() and step.isdigit():
            value = value[int(step)]
        elif isinstance(value, dict):
            value = value[step]
        else:
            raise LookupError(path)
    return value


def at(value: Any, path: str) -> Any:
    """A path that leads nowhere gives None."""
    try:
        return follow(value, path)
    except LookupError:
        return None


def locate(text: str, steps: Sequence[str | int]) -> int:
    """The offset is where the value at these steps begins. The text must be valid JSON."""
    read = json.JSONDecoder().raw_decode

    def skip_gap(at: int) -> int:
        gap = _BETWEEN.match(text, at)
        return gap.end() if gap else at

    def skip_value(at: int) -> int:
        _, end = read(text, at)
        return skip_gap(end)

    at = skip_gap(0)
    for step in steps:
        in_list = text[at] == "["
        at = skip_gap(at + 1)
        if in_list:
            for _ in range(int(step)):
                at = skip_value(at)
        else:
            while read(text, at)[0] != str(step):
                at = skip_value(skip_value(at))  # another key, and its value
            at = skip_value(at)
    return at
