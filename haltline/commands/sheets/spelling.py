"""A spreadsheet spells numbers, dates and truth values in its own way. These functions say what a spelling can mean."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from typing import TypeVar

T = TypeVar("T")

_TRUE = "true yes y 1 wahr ja vrai oui verdadero sí vero verdadeiro waar sant sand sann tosi prawda pravda igaz истина"
_FALSE = "false no n 0 falsch nein faux non falso onwaar falskt falsk usann epätosi fałsz nepravda hamis ложь"
_TRUTHS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)

_SYMBOLS = " \xa0\u202f$€£¥₹"
_GROUPING = " \xa0\u202f'\u2019"
_NUMBERS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}{_GROUPING}])(?:\d{{2,3}}\2)*\d{{3}})(?:[{mark}](\d*))?([eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}

DAY_FIRST, MONTH_FIRST, ANY_ORDER = "day first", "month first", "any"
_DATES = {
    ANY_ORDER: (
        "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y",
        "%b %d, %Y", "%B %d, %Y", "%A, %B %d, %Y",
    ),
    DAY_FIRST: ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y"),
    MONTH_FIRST: ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y"),
}  # fmt: skip
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_DAY_AND_CLOCK = re.compile(r"(.*?)(?:[T ](\d\d?:\d\d[:.\d]*(?: [AP]M)?))?", re.DOTALL)
_LONGEST = 100  # characters of a number or a date


def truth(text: str) -> bool | None:
    return _TRUTHS.get(text.casefold())


def numbers(text: str) -> dict[str, Decimal]:
    """Each decimal mark with which the text is a number comes with that number."""
    text = text.replace("\N{MINUS SIGN}", "-").strip(_SYMBOLS)
    if text.startswith("(") and text.endswith(")"):  # as in accounts
        text = f"-{text[1:-1]}"
    sign = text[:1] if text.startswith(("-", "+")) else ""
    digits = text.removeprefix(sign).removesuffix("%").strip(_SYMBOLS)
    found = {}
    for mark, pattern in _NUMBERS.items() if len(text) <= _LONGEST else ():
        if (parts := pattern.fullmatch(digits)) and (parts[1] or parts[3]):
            whole = re.sub(r"\D", "", parts[1])
            number = Decimal(f"{sign}{whole}.{parts[3] or ''}{parts[4] or ''}")
            found[mark] = number.scaleb(-2) if text.endswith("%") else number
    return found


def moments(text: str) -> dict[str, datetime]:
    """Each order of day and month in which the text is a date comes with that date."""
    if len(text) > _LONGEST or len(re.findall(r"\d+", text)) < 2 or not (parts := _DAY_AND_CLOCK.fullmatch(text)):
        return {}
    at = clock(parts[2]) if parts[2] else time()
    if at is None:
        return {}
    with suppress(ValueError):
        if "-" in parts[1]:  # the usual case, and many times quicker
            return {ANY_ORDER: datetime.combine(date.fromisoformat(parts[1]), at)}
    days = {order: _parsed(parts[1], forms) for order, forms in _DATES.items()}
    return {order: datetime.combine(day, at) for order, day in days.items() if day}


def clock(text: str) -> time | None:
    found = _parsed(text, _CLOCKS) if ":" in text[:3] else None
    return found.time() if found else None


def _parsed(text: str, forms: tuple[str, ...]) -> datetime | None:
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    return None


@dataclass
class Habit:
    """The cells of one sheet show which of two readings it uses, such as which mark is its decimal one."""

    _sure: set[str] = field(default_factory=set)
    _likely: Counter[str] = field(default_factory=Counter)

    def learn(self, readings: dict[str, T], written: T | None) -> None:
        """A cell with one reading is proof. One with two is a hint, if one of them is what was written there."""
        if len(readings) == 1 and ANY_ORDER not in readings:
            self._sure |= readings.keys()
        elif len(set(readings.values())) > 1:
            self._likely.update(way for way, value in readings.items() if value == written)

    @property
    def way(self) -> str | None:
        ways = self._sure or (self._likely.keys() if self._likely.total() > 1 else set())
        return next(iter(ways)) if len(ways) == 1 else None

    def meanings(self, readings: dict[str, T], written: T | None) -> set[T]:
        """More than one is left if the sheet does not decide."""
        if self.way in readings:
            return {readings[self.way]}
        is_mixed = len(self._sure or self._likely) > 1
        if written is not None and written in readings.values() and not is_mixed:
            return {written}
        return set(readings.values())
