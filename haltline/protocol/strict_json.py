"""JSON as RFC 8259 has it, and JSON pointers."""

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
    """One whole value: no NaN, no overflow, no duplicate keys, nothing after it."""
    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        raise NotJson("half of a surrogate pair", error.start) from None
    try:
        value = jiter.from_json(data, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError as error:
        found = _POSITION.fullmatch(str(error))
        if not found:
            raise NotJson(str(error)) from None
        reason = found[1].replace("recursion limit exceeded", f"nested deeper than the limit of {NESTING}")
        rest = data.split(b"\n", int(found[2]) - 1)[-1]
        offset = len(data[: max(0, len(data) - len(rest) + int(found[3]) - 1)].decode(errors="ignore"))
        raise NotJson(reason, len(text) if reason.startswith("EOF") else offset) from None
    _check([value], 0)
    return value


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


def follow(value: Any, path: str) -> Any:
    """What a pointer names. Raises LookupError if there is nothing."""
    for step in path.split("/")[1:]:
        if isinstance(value, list) and step.isascii() and step.isdigit():
            value = value[int(step)]
        elif isinstance(value, dict):
            value = value[step.replace("~1", "/").replace("~0", "~")]
        else:
            raise LookupError(path)
    return value


def locate(text: str, steps: Sequence[str | int]) -> int:
    """Where in a valid JSON text the value at these steps begins."""
    read = json.JSONDecoder().raw_decode

    def skip(at: int) -> int:
        return gap.end() if (gap := _BETWEEN.match(text, at)) else at

    at = skip(0)
    for step in steps:
        in_list, at = text[at] == "[", skip(at + 1)
        for _ in range(int(step) if in_list else 0):
            at = skip(read(text, at)[1])
        while not in_list:
            key, end = read(text, at)
            at = skip(end)
            if key == str(step):
                break
            at = skip(read(text, at)[1])
    return at
