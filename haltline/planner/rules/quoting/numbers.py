"""A number is found in a text however it is spelled.

Every spelling of a number has the same significant digits, so only a run of digits with the right ones is read.
Babel says what its marks may mean. Its surroundings give its sign, or show that it is part of something else, such as
an id.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from haltline.planner.rules.quoting.dates import Dates, in_ascii_digits
from haltline.planner.rules.quoting.search import Span

_LOCALES = {".": ("en", "en_IN"), ",": ("de",)}  # by their decimal mark
_SPACES = " \xa0\u2005\u2006\u2007\u2008\u2009\u200a\u202f"
_ONLY_GROUP = f"{_SPACES}'\u2018\u2019\u02bc\xb4\u066c"
_PLAIN_MARKS = str.maketrans(dict.fromkeys(_ONLY_GROUP, " ") | dict.fromkeys("\u066b\xb7\uff0e", ".") | {"\uff0c": ","})
_MARK = "[.,'\u2018\u2019\u02bc\xb4\u066b\u066c\xb7\uff0c\uff0e]"
_UNSPACED_RUN = re.compile(rf"[0-9]+(?:{_MARK}[0-9]+)*")
_RUN = re.compile(
    rf"[0-9](?:(?<!0)(?<![0-9][:/-].)[0-9]{{0,2}}(?:[{_SPACES}][0-9]{{3}}(?![0-9]))+|[0-9]*)(?:{_MARK}[0-9]+)*"
)
_NOT_A_DIGIT = re.compile(r"[^0-9]")
_LONGEST, _AROUND = 40, 60  # characters in a number, and those that are looked at on each side of it
_LEAST_LIKENESS, _MOST_TRIED = 55, 200

_MINUS = r"\-\u2010-\u2013\u2212\ufe63\uff0d\xad"
_SYMBOL = r"[$\xa2-\xa5\u20a0-\u20c0\uffe5]"
_CURRENCY = rf"(?:[A-Z]{{0,3}}{_SYMBOL}|[A-Z]{{3}}|Rs\.?|kr\.?|Fr\.)"
_SHORT_CURRENCIES = {"R", "RM", "Rp", "Rs", "kr", "Fr", "S", "x", "X"}  # and the sign for "times"
_LETTER = r"[^\W\d_\u0e00-\u0fff\u3001-\ud7a3]"  # of a script that puts a space between a word and a number
_WORD_BEFORE = re.compile(rf"(?<!{_LETTER})({_LETTER}+)[{_MINUS}/]?\Z")
_JOINED_BEFORE = re.compile(rf"(?:\d[{_MINUS}/:\u2044\ufffe\x02]|[^\W_]_|\^|\d[eE]\+)\Z")
_JOINED_AFTER = re.compile(
    rf"[{_MINUS}/:_\u2044\ufffe\x02]\d|[\xb2\xb3\xb9\u2070-\u2079]|\^(?!\()| ?[\xbc-\xbe\u2150-\u215e]"
    rf"|(?!/?c?m[23]\b|[xX]\d)[{_MINUS}/_]?{_LETTER}+[{_MINUS}/_]?\d"
)
_EXPONENT = re.compile(r"[eE][-+]\d{1,3}(?![\w-])")
_POINT_BEFORE = re.compile(r"(?<![\w.,)\]])\.\Z")
_SIGN_BEFORE = re.compile(rf"(?<![{_MINUS}])(?P<sign>[{_MINUS}])(?P<gap>[{_SPACES}]?)(?:{_CURRENCY}[{_SPACES}]?)?\Z")
_SIGN_AFTER = re.compile(rf"(?:[{_SPACES}]?{_SYMBOL})?[{_MINUS}](?![\w{_MINUS}>]|{_SYMBOL})")
_CREDIT_AFTER = re.compile(r" ?(?:CR|Cr|DR|Dr)\b")
_OPENS = re.compile(rf"\( ?(?:{_CURRENCY}[{_SPACES}]?)?\Z")
_CLOSES = re.compile(rf"[{_SPACES}]?(?:{_CURRENCY}|%)? ?\)")
_PERCENT_AFTER = re.compile(rf"[{_SPACES}]?(?:[%\uff05\u066a]|per ?cent\b)")
_MONEY_BEFORE, _MONEY_AFTER = re.compile(rf"{_SYMBOL}[{_SPACES}]?\Z"), re.compile(rf"[{_SPACES}]?{_SYMBOL}")
_PHONE_OR_ACCOUNT = re.compile(
    r"(?<![\w.,/-])(?:\+\d{1,3}(?: ?\(\d{1,4}\))?(?:[ ./-]?\d){7,13}"
    r"|\(\d{2,5}\) ?\d{3,5}[ .-]\d{3,4}"
    r"|0\d{1,4}(?: / | )\d\d(?: ?\d){4,9}"
    r"|(?i:tel|telefon|telephone|phone|fax|mobile?)\b[.: ]{0,4}\d(?:[ ./-]?\d){6,13}"
    r"|[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?"
    r"|\d{4}(?: \d{4}){3})(?!\d|[.,]\d)"
)


class _Run(NamedTuple):
    span: Span
    is_a_part: bool = False  # It stands beside a plain space that may only group the digits of a longer number.


class _Reading(NamedTuple):
    span: Span  # with its sign
    values: tuple[Decimal, ...]


class Numbers:
    """`decimal_mark` is given for a text that is known to use it."""

    def __init__(self, text: str, decimal_mark: str | None = None) -> None:
        self._text, self._known_mark = in_ascii_digits(text), decimal_mark
        self._lines: dict[int, dict[str, list[_Run]]] = {}  # by their starts

    def spans(self, wanted: Decimal) -> Iterator[Span]:
        digits, at = _significant(f"{wanted:f}"), 0
        while found := _start_of(digits[:2]).search(self._text, at):
            if not _NOT_A_DIGIT.sub("", self._text[found.start() : found.start() + 2 * len(digits)]).startswith(digits):
                at = found.start() + 1
                continue
            start, at = self._text.rfind("\n", 0, found.start()) + 1, self._text.find("\n", found.end())
            at = len(self._text) if at < 0 else at
            if start not in self._lines:
                self._lines[start] = self._runs(start, at)
            for run in self._lines[start].get(digits, ()):
                reading = self._read(run)
                if reading and wanted in reading.values and not self._is_part_of_more(run.span):
                    yield reading.span

    def nearest(self, wanted: Decimal) -> Iterator[tuple[float, Span]]:
        """The likest come first. A number that starts with the wanted digits was probably misread."""
        from rapidfuzz import fuzz

        digits, runs = _significant(f"{wanted:f}"), self._runs(0, len(self._text))

        def likeness(other: str) -> float:
            ratio = fuzz.ratio(digits, other)
            return max(ratio, 80 + ratio / 5) if len(digits) > 1 and other.startswith(digits) else ratio

        for score, other in sorted(((likeness(other), other) for other in runs), reverse=True)[:_MOST_TRIED]:
            for run in runs[other][:_MOST_TRIED] if score >= _LEAST_LIKENESS else ():
                if (reading := self._read(run)) and not self._is_part_of_more(run.span):
                    yield score, reading.span

    def _runs(self, start: int, end: int) -> dict[str, list[_Run]]:
        """The runs come by their significant digits."""
        runs: dict[str, list[_Run]] = {}
        for run in _RUN.finditer(self._text, start, end):
            runs.setdefault(_significant(run[0]), []).append(_Run(run.span()))
            if " " in run[0]:
                for part in _UNSPACED_RUN.finditer(self._text, *run.span()):
                    runs.setdefault(_significant(part[0]), []).append(_Run(part.span(), is_a_part=True))
        return runs

    def _read(self, run: _Run) -> _Reading | None:
        start, end = run.span
        spelling, (before, after) = self._text[start:end], self._beside(run.span)
        if not self._is_one_cell(run):
            return None
        if _POINT_BEFORE.search(before[-2:]) and spelling.isdecimal():
            spelling, start, before = f"0.{spelling}", start - 1, before[:-1]
        by_mark = _sizes(spelling)
        sizes = set(by_mark.values())
        if len(sizes) > 1 and self._decimal_mark:
            sizes = {by_mark[self._decimal_mark]}
        elif len(sizes) > 1 and _is_money(before, after):
            sizes = {max(sizes)}
        if exponent := _EXPONENT.match(after):
            sizes = {size.scaleb(int(exponent[0][1:])) for size in sizes}
            end, after = end + exponent.end(), after[exponent.end() :]
        if _PERCENT_AFTER.match(after) or before.endswith("%"):
            sizes |= {size.scaleb(-2) for size in sizes}
        signs, taken_before, taken_after = _signs(before[-12:], after)
        values = tuple(size.copy_sign(sign) for size in sizes for sign in signs)
        return _Reading((start - taken_before, end + taken_after), values) if values else None

    def _beside(self, span: Span) -> tuple[str, str]:
        start, end = span
        return self._text[max(0, start - 16) : start], self._text[end : end + 16]

    def _is_one_cell(self, run: _Run) -> bool:
        """`2 380.00` is one number, unless the text marks its thousands in another way. Then it is two."""
        if " " in self._text[run.span[0] : run.span[1]]:
            return not self._groups_without_spaces
        return not run.is_a_part or self._groups_without_spaces

    def _is_part_of_more(self, span: Span) -> bool:
        """The digits belong to an id, a range, a fraction, a time, a date, or the number of a phone or an account."""
        start, end = span
        spelling, (before, after) = self._text[start:end], self._beside(span)
        if _JOINED_BEFORE.search(before[-3:]) or (_JOINED_AFTER.match(after) and not _EXPONENT.match(after)):
            return True
        if (word := _WORD_BEFORE.search(before)) and not _is_currency(word[1]):
            return True
        if spelling.isdecimal() and not _POINT_BEFORE.search(before[-2:]):
            if len(spelling) > 2 and spelling[0] == "0":
                return True
            if len(spelling) in (1, 2, 4) and Dates(self._text).covers(span):
                return True
        elif " " not in spelling:
            return False
        others = _PHONE_OR_ACCOUNT.finditer(self._text, max(0, start - _AROUND), end + _AROUND)
        return any(other.start() < end and start < other.end() and other[0].lstrip("+") != spelling for other in others)

    @cached_property
    def _groups_without_spaces(self) -> bool:
        found = re.finditer(r"(?<![\d.,])\d{1,3}(?:[.,'\u2019]\d{2,3})*[.,'\u2019]\d{3}[.,]\d\d(?![.,]?\d)", self._text)
        return any(_sizes(each[0]) for each in found)

    @cached_property
    def _decimal_mark(self) -> str | None:
        """Amounts of money and grouped numbers are believed first, since `10.30` may be a time."""
        if self._known_mark:
            return self._known_mark
        sure: set[str] = set()
        likely: set[str] = set()
        for run in _UNSPACED_RUN.finditer(self._text):
            spelling = run[0]
            has_cents = re.fullmatch(r"(?:0|[1-9]\d*)[.,]\d\d|0[.,]\d+", spelling)
            is_grouped = re.fullmatch(r"\d{1,3}(?:\D\d{2,3})*\D\d{3}[.,]\d\d?|\d{1,3}([.,])\d{3}\1\d{3}", spelling)
            if not (has_cents or is_grouped):
                continue
            marks = sure if is_grouped or _is_money(*self._beside(run.span())) else likely
            mark = (
                {",": ".", ".": ","}[is_grouped[1]] if is_grouped and is_grouped[1] else re.findall(r"\D", spelling)[-1]
            )
            if mark not in marks and mark in _sizes(spelling) and not self._is_part_of_more(run.span()):
                marks.add(mark)
        marks = sure or likely
        return marks.pop() if len(marks) == 1 else None


@cache
def _start_of(digits: str) -> re.Pattern[str]:
    """The pattern finds the lines that are worth reading. Zero has no significant digits."""
    return re.compile(r"[^\d\n]?".join(digits) or "0")


def _significant(spelling: str) -> str:
    return _NOT_A_DIGIT.sub("", spelling).strip("0")


def _sizes(spelling: str) -> dict[str, Decimal]:
    """Each decimal mark under which the spelling is sound gives it a size."""
    if len(spelling) > _LONGEST:
        return {}
    if spelling.isdecimal():
        return dict.fromkeys(_LOCALES, Decimal(spelling))
    plain, sizes = spelling.translate(_PLAIN_MARKS), {}
    for mark, locales in _LOCALES.items():
        group = "," if mark == "." else "."
        whole, _, fraction = plain.partition(mark)
        if (" " in whole and group in whole) or (fraction and not fraction.isdecimal()):
            continue
        whole = whole.replace(" ", group)
        if group not in whole or (whole[0] != "0" and _is_well_grouped(re.sub(r"\d", "1", whole), locales)):
            sizes[mark] = Decimal(f"{whole.replace(group, '')}.{fraction}")
    return sizes


@lru_cache(maxsize=256)
def _is_well_grouped(shape: str, locales: tuple[str, ...]) -> bool:
    """Babel is slow, so it is asked once for all the numbers of one shape, such as 1,111."""
    from babel.numbers import parse_decimal

    for locale in locales:
        with suppress(ValueError, ArithmeticError):
            return bool(parse_decimal(shape, locale, strict=True))
    return False


def _signs(before: str, after: str) -> tuple[tuple[int, ...], int, int]:
    """The signs that a number may have come with how many characters before and after it belong to them."""
    if sign := _SIGN_BEFORE.search(before):
        if sign["sign"] == "\u2212" or not sign["gap"]:
            return (-1,), len(sign[0]), 0
        return (1, -1), 0, 0  # A dash with a space after it may only part a label from its value.
    if sign := _SIGN_AFTER.match(after):
        return (-1,), 0, sign.end()
    if (closes := _CLOSES.match(after)) and (opens := _OPENS.search(before)):
        return (1, -1), len(opens[0]), closes.end()
    return (1, -1) if _CREDIT_AFTER.match(after) else (1,), 0, 0


def _is_money(before: str, after: str) -> bool:
    return bool(_MONEY_BEFORE.search(before) or _MONEY_AFTER.match(after))


def _is_currency(word: str) -> bool:
    if len(word) != 3 or not word.isupper():
        return word in _SHORT_CURRENCIES
    from babel.numbers import is_currency

    return is_currency(word)
