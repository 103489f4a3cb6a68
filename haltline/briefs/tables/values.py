"""The values of typed tables become JSON values. What JSON has no type for becomes text that loses nothing."""

import base64
import math
import re
from collections.abc import Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

_EXACT = 2**53  # past this, a float's last digits mean nothing


class NoJson(Exception):
    """Something in a table cannot become an item."""

    def __init__(self, message: str, hint: str) -> None:
        self.message, self.hint = message, hint


def scalar(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return number(value)
    if isinstance(value, Decimal):
        return None if value.is_nan() else f"{value:f}"
    if isinstance(value, date | time):
        return iso(value.isoformat())
    if isinstance(value, timedelta):
        return duration(value // timedelta(microseconds=1) * 1000)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, UUID):
        return str(value)
    raise NoJson(f"a value of the type {type(value).__name__}, which JSON cannot hold", "turn it into text, or drop it")


def number(value: float) -> int | float | str | None:
    """One missing value turns a column of integers into floats. Whole ones go back, so that no other item changes."""
    if math.isnan(value):
        return None
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    if value.is_integer() and abs(value) <= _EXACT:
        return int(value)
    return value


def iso(text: str) -> str:
    """A date or time gets one spelling, whichever library wrote it. pandas keeps a date as its midnight."""
    text = text.replace(" ", "T").replace("Z", "+00:00")
    text = re.sub(r"\.\d+", lambda fraction: fraction[0].rstrip("0").rstrip("."), text)
    text = re.sub(r"(T.*[-+]\d\d)(\d\d)$", r"\1:\2", text)
    return text.removesuffix("T00:00:00")


def duration(nanoseconds: int) -> str:
    """A duration is written as a spreadsheet shows it, in hours, minutes and seconds: 36:30:00."""
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    sign = "-" if nanoseconds < 0 else ""
    return sign + iso(f"{hours:02}:{minutes:02}:{seconds:02}.{fraction:09}")


def distinct(names: Iterable[Any], what: str) -> list[str]:
    """Names become the keys of an object, so they must still differ as text."""
    texts: dict[str, None] = {}
    for name in map(str, names):
        if name in texts:
            raise NoJson(f'the {what} "{name}" twice', "rename one")
        texts[name] = None
    return list(texts)
