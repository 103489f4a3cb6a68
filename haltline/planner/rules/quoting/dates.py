"""A date is found in a text however it is spelled. The names of the months are those of Unicode's CLDR, from Babel."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from haltline.planner.rules.quoting.search import Span

# Each takes some milliseconds to load, and is loaded only if those before it do not know a word.
# Croatian is left out, because its "listopad" and "srpanj" are a month earlier than those of its neighbours.
_LANGUAGES = (
    *("en", "de", "fr", "es", "it", "nl", "pt", "pl", "en_GB", "de_AT", "sv", "da", "nb", "fi", "cs", "sk", "hu"),
    *("ro", "tr", "ru", "uk", "bg", "el", "sl", "sr", "sr_Latn", "et", "lv", "lt", "ca", "id", "ms", "ar"),
    *("he", "hi"),
)
_OTHER_SHORT_NAMES = {"mrz": 3, "maerz": 3, "setiembre": 9}
_LONGEST = 40  # characters in a date
_MAY_BE_A_DIGIT = re.compile("[\u0660-\u1fff\ua620-\U0001ffff]")
_DASH = r"\-\u2010\u2011\u2013"
_ORDINAL = r"(?:\^\()?(?:st|nd|rd|th|er|\.?[º°]|ᵉʳ|ˢᵗ|ⁿᵈ|ʳᵈ|ᵗʰ)?(?:(?<=\D)\))?"
_DAY = rf"(?P<day>\d\d?){_ORDINAL}"
_FIRST_DAY = rf"(?P<day>[0-9](?<!\d.)(?<!\d[.,].)\d?){_ORDINAL}"  # A search is quicker if a digit leads its pattern.
_MONTH = r"(?P<name>(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963]){2,14}+)"
_GAP = rf"[\s.,/{_DASH}]{{0,4}}"
_START, _END = r"(?<!\d)(?<!\d[.,])", r"(?!\d|[.,]\d\d?(?!\d))"
_SHORT_YEAR = r"\d\d(?!,?\s\d{4}(?![\d.,])|:\d|\s?%)"
_NUMERIC = re.compile(
    rf"(?P<first>[0-9](?<![\dA-Za-z].)(?:\d{{3}}|\d?)) ?(?P<mark>[./{_DASH}]) ?(?P<second>\d\d?) ?(?P=mark) ?"
    rf"(?P<third>\d{{4}}|\d\d?)(?!\d|(?P=mark)\d|,\d\d?(?![\d./{_DASH}]))"
)
_IN_ONE_ORDER = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_FIRST_DAY}{_GAP}(?:(?:day\s+)?of\s+|de\s+|d['\u2019])?{_MONTH}{_GAP}(?:(?:del?|of)\s+|['\u2019])?"
        rf"(?P<year>\d{{4}}|{_SHORT_YEAR}){_END}",
        rf"\b{_MONTH}{_GAP}{_DAY}(?!\d){_GAP}(?P<year>\d{{4}}|(?<=[/{_DASH}])\d\d|(?<=, )\d\d|['\u2019]\d\d){_END}",
        rf"{_START}(?P<year>\d{{4}})(?: m\.)?{_GAP}{_MONTH}{_GAP}(?P<day>\d\d?)(?!,?\s\d{{4}}){_END}",
        r"(?<!\d)(?P<year>\d{4})\s?[年년]\s?(?P<month>\d\d?)\s?[月월]\s?(?P<day>\d\d?)\s?[日일号]",
        r"(?<!\d)(?P<day>\d\d?)\s+tháng\s+(?P<month>\d\d?),?\s+(?:năm\s+)?(?P<year>\d{4})(?!\d)",
        rf"(?<![\w./{_DASH}])(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)(?![^\WT]|[.,/{_DASH}]\d)",
    )
]
_PATTERNS = (_NUMERIC, *_IN_ONE_ORDER)


class Spelled(NamedTuple):
    span: Span
    readings: tuple[date, ...]  # If there are two, the one with the day first comes first.
    has_century: bool
    mark: str = ""  # what parts its numbers, if the year comes last
    is_day_first: bool | None = None  # if its own numbers show that


class Dates:
    def __init__(self, text: str) -> None:
        self._text = in_ascii_digits(text)
        self._by_year: dict[int, set[date]] = {}

    def spans(self, wanted: date) -> Iterator[Span]:
        for spelled in self._of_year(wanted.year):
            if _is_among(wanted, spelled.readings, spelled) and _is_among(wanted, self._meant(spelled), spelled):
                yield spelled.span

    def covers(self, span: Span) -> bool:
        return any(map(_spelled, self._candidates_over(span[0])))

    def nearest(self, wanted: date, reach: int) -> tuple[float, Span] | None:
        """The likeness is at most 100, which a date has whose day and month are the other way round."""

        def likeness(day: date) -> float:
            if (day.year, day.month, day.day) == (wanted.year, wanted.day, wanted.month):
                return 100
            same = (day.year == wanted.year) + (day.month == wanted.month) + (day.day == wanted.day)
            return 20 * same + 10 / (1 + abs((day - wanted).days))

        dates = filter(None, map(_spelled, self._candidates(0, reach)))
        found = ((likeness(day), each.span) for each in dates for day in self._meant(each))
        return max(found, key=lambda pair: pair[0], default=None)

    def _meant(self, spelled: Spelled) -> tuple[date, ...]:
        """The rest of the text decides between two readings, if it can."""
        if len(spelled.readings) == 1:
            return spelled.readings
        day_first, month_first = spelled.readings
        orders = self._orders.get(spelled.mark, set())
        if len(orders) == 1:
            return (day_first,) if True in orders else (month_first,)
        if spelled.mark == "." and not orders:
            return (day_first,)
        beyond_doubt = self._beyond_doubt(day_first.year)
        return tuple(day for day in spelled.readings if day in beyond_doubt) or spelled.readings

    @cached_property
    def _orders(self) -> dict[str, set[bool]]:
        orders: dict[str, set[bool]] = {}
        for spelled in filter(None, map(_numeric, _NUMERIC.finditer(self._text))):
            if spelled.is_day_first is not None:
                orders.setdefault(spelled.mark, set()).add(spelled.is_day_first)
        return orders

    def _beyond_doubt(self, year: int) -> set[date]:
        if year not in self._by_year:
            self._by_year[year] = {each.readings[0] for each in self._of_year(year) if len(each.readings) == 1}
        return self._by_year[year]

    def _of_year(self, year: int) -> Iterator[Spelled]:
        """To look only around the year's last digits is much quicker than to read every date."""
        for digits in _ends_of_year(year).finditer(self._text):
            for found in self._candidates_over(digits.start()):
                if found.re is _NUMERIC or found.end("year") == digits.end():
                    yield from filter(None, [_spelled(found)])

    def _candidates_over(self, at: int) -> Iterator[re.Match[str]]:
        return (found for found in self._candidates(max(0, at - _LONGEST), at) if at < found.end())

    def _candidates(self, first: int, last: int) -> Iterator[re.Match[str]]:
        """These look like dates, and start between the two places."""
        for pattern in _PATTERNS:
            at = first
            while (found := pattern.search(self._text, at, last + _LONGEST)) and found.start() <= last:
                at = found.start() + 1  # What only looks like a date may overlap a real one.
                yield found


def in_ascii_digits(text: str) -> str:
    """The digits of other scripts are replaced, and every character keeps its place."""
    if text.isascii() or not _MAY_BE_A_DIGIT.search(text):
        return text
    return re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)


@lru_cache(maxsize=200)
def _ends_of_year(year: int) -> re.Pattern[str]:
    short, whole = f"{year % 100:02}", f"{year:04}"
    return re.compile(rf"{short}(?:(?<=(?<!\d){whole})|(?<!\d{short})(?!\d))")


def _spelled(found: re.Match[str]) -> Spelled | None:
    return _numeric(found) if found.re is _NUMERIC else _in_one_order(found)


def _numeric(found: re.Match[str]) -> Spelled | None:
    first, mark, second, third = found.groups()
    before = found.string[max(0, found.start() - 2) : found.start()]
    if before[1:] == mark and (before[0].isdecimal() or (mark != "." and before[0].isalpha())):
        return None  # It is the end of an id, as in INV-2024-05-07.
    if len(first) == 4:
        days = _days(first, [(int(second), int(third))])
        return Spelled(found.span(), days, True) if days else None
    days = _days(third, [(int(second), int(first)), (int(first), int(second))])
    if not days:
        return None
    is_day_first = int(first) > 12 if max(int(first), int(second)) > 12 else None
    return Spelled(found.span(), days, len(third) == 4, mark, is_day_first)


def _in_one_order(found: re.Match[str]) -> Spelled | None:
    parts = found.groupdict()
    year, day = parts["year"].lstrip("'\u2019"), int(parts["day"])
    if not 1 <= day <= 31:
        return None
    month = int(parts["month"]) if "month" in parts else _month_named(parts["name"])
    days = _days(year, [(month, day)]) if month else ()
    return Spelled(found.span(), days, len(year) == 4) if days else None


def _days(year: str, months_and_days: list[tuple[int, int]]) -> tuple[date, ...]:
    days = []
    for month, day in dict.fromkeys(months_and_days):
        with suppress(ValueError):
            days.append(date(int(year) + (0 if len(year) == 4 else 2000), month, day))
    return tuple(days)


def _is_among(wanted: date, days: tuple[date, ...], spelled: Spelled) -> bool:
    if spelled.has_century:
        return wanted in days
    return any((day.year % 100, day.month, day.day) == (wanted.year % 100, wanted.month, wanted.day) for day in days)


@lru_cache(maxsize=4096)
def _month_named(word: str) -> int | None:
    word = _bare(word)
    if word in _OTHER_SHORT_NAMES:
        return _OTHER_SHORT_NAMES[word]
    return next((_months(language)[word] for language in _LANGUAGES if word in _months(language)), None)


@cache
def _months(language: str) -> dict[str, int]:
    from babel.dates import get_month_names

    return {
        _bare(name.split()[-1].split("\u2019")[-1]): month  # Catalan has "de maig" and "d'abril".
        for width in ("abbreviated", "wide")
        for context in ("format", "stand-alone")
        for month, name in get_month_names(width, context, language).items()
    }


def _bare(word: str) -> str:
    """Capitals and old printers drop accents."""
    letters = unicodedata.normalize("NFD", word.replace("\u0131", "i").casefold())
    return "".join(letter for letter in letters if letter != "." and not "\u0300" <= letter <= "\u036f")
