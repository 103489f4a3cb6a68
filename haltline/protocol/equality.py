"""Answers are compared with labels and each other. A CSV file has only text, so text takes the type opposite it."""

import json
import re
import unicodedata
from decimal import Decimal
from typing import Any

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,4})?")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def same(one: Any, other: Any) -> bool:
    if is_blank(one) or is_blank(other):
        return _plain(one) in ("", "null") and _plain(other) in ("", "null")
    if isinstance(one, list | dict) or isinstance(other, list | dict):
        return _same_parts(_parsed(one), _parsed(other))
    if isinstance(one, bool) or isinstance(other, bool):
        return as_truth(one) == as_truth(other)
    if isinstance(one, str) and isinstance(other, str):
        return _plain(one) == _plain(other)
    return as_number(one) == as_number(other)


def as_truth(value: Any) -> bool | None:
    return _TRUTHS.get(_plain(value))


def as_number(value: Any) -> Decimal | None:
    text = _plain(value)
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _same_parts(one: Any, other: Any) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return all(same(one.get(name), other.get(name)) for name in one.keys() | other.keys())
    return False


def _parsed(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def _plain(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())
