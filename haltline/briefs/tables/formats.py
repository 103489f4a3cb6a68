"""A number in a workbook is written as its format shows it (ECMA-376, 18.8.31). Dates and times become ISO text."""

import operator
import re
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from typing import NamedTuple

from haltline.briefs.tables.values import duration, iso

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|am/pm|e[-+]|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+(?:\.\d+)?)\]")
_COMPARE = {
    "<=": operator.le,
    ">=": operator.ge,
    "<>": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_PADDING = {"0": "0", "#": "", "?": ""}  # what each place for a digit shows when there is none
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
)
_DURATION_CODES = {"[h]", "[hh]", "[m]", "[mm]", "[s]", "[ss]"}
_MOMENT_CODES = {"y", "m", "d", "h", "s"}
_LONGEST_FORMAT = 255  # as in Excel
_ROUNDING = Context(prec=1000, rounding=ROUND_HALF_UP)


class _Section(NamedTuple):
    """A format has up to three sections for numbers: positive, negative and zero, unless they have conditions."""

    tokens: list[str]
    codes: set[str]  # the same, in lower case
    condition: tuple[str, Decimal] | None


def shown(value: int | float, number_format: str, epoch: datetime) -> str:
    # Spreadsheets show 15 digits, which hides the noise in 0.1 + 0.2.
    number = Decimal(value) if isinstance(value, int) else Decimal(f"{value:.15g}")
    sections = _sections(number_format)
    section = _section_for(number, sections)
    if section.codes & _DURATION_CODES:
        return duration(round(number * 86_400_000) * 10**6)
    if section.codes & _MOMENT_CODES:
        return _moment(value, section, epoch) or _plain(number)
    if "@" in section.codes:
        return _plain(number)
    is_fraction = "/" in section.codes and "?" in section.codes
    if is_fraction or section.codes & {"e+", "e-"}:
        text = _with_units(abs(number), section.tokens).strip()
    else:
        text = _filled(abs(number), section.tokens).strip()
    # Where only its colour marks a number as negative, it still gets a sign.
    has_own_sign = section is not sections[0] and any(sign in text for sign in "-(\N{MINUS SIGN}")
    if number < 0 and not has_own_sign and re.search("[1-9]", text):
        return "-" + text
    return text


def is_for_times(number_format: str) -> bool:
    """The format shows a date, a time of day or a duration."""
    return bool(_sections(number_format)[0].codes & (_DURATION_CODES | _MOMENT_CODES))


def shown_text(text: str, number_format: str) -> str:
    """A format's last section may put words around a text, or hide it."""
    parts = _parts(number_format)
    if not text or (len(parts) < 4 and "@" not in parts[-1]):
        return text
    return "".join(text if token.lower() in ("@", "general") else _literal(token) for token in parts[-1]).strip()


@lru_cache(maxsize=1024)
def _parts(number_format: str) -> list[list[str]]:
    if not 0 < len(number_format) <= _LONGEST_FORMAT:
        number_format = "General"
    parts: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


@lru_cache(maxsize=1024)
def _sections(number_format: str) -> list[_Section]:
    parts = _parts(number_format)
    if len(parts) > 1 and "@" in parts[-1]:  # that one is for text
        parts = parts[:-1]
    sections = []
    for tokens in parts[:3]:
        conditions = ((found[1], Decimal(found[2])) for found in map(_CONDITION.fullmatch, tokens) if found)
        sections.append(_Section(tokens, {token.lower() for token in tokens}, next(conditions, None)))
    return sections


def _section_for(number: Decimal, sections: list[_Section]) -> _Section:
    if any(section.condition for section in sections):
        for section in sections:
            if section.condition is None:
                return section
            comparison, bound = section.condition
            if _COMPARE[comparison](number, bound):
                return section
        return _sections("General")[0]
    if number < 0 and len(sections) > 1:
        return sections[1]
    if number == 0 and len(sections) > 2:
        return sections[2]
    return sections[0]


def _moment(value: float, section: _Section, epoch: datetime) -> str | None:
    """The format decides whether the date, the time or both are shown. A number that no calendar has gives None."""
    codes = section.codes
    if value < 0 and codes & {"h", "s"} and not codes & {"y", "d"}:  # as in a timesheet's balance
        return duration(round(value * 86_400) * 10**9) if value > -1e9 else None
    if value < 0:
        return None
    letters = "".join(token for token in map(str.lower, section.tokens) if token in ("y", "m", "d", "h", "s"))
    days, fraction = divmod(value, 1)
    if epoch.year < 1904 and 1 <= days < 60 and letters not in ("ddd", "dddd"):  # Excel's 1900 has a leap day
        days += 1
    try:
        moment = epoch + timedelta(days=days, milliseconds=round(fraction * 86_400_000))
    except OverflowError:
        return None
    if letters in ("ddd", "dddd"):  # the number under a name is often no real date
        return _WEEKDAYS[moment.weekday()]
    if letters in ("mmm", "mmmm"):
        return _MONTHS[moment.month - 1]
    if not codes & {"h", "s"}:
        return moment.date().isoformat()
    clock = iso(moment.time().isoformat())
    if not codes & {"y", "d"}:
        return clock
    return f"{moment.date().isoformat()}T{clock}"


def _plain(number: Decimal) -> str:
    if number and not -20 < number.adjusted() < 21:
        return f"{number:E}"
    return f"{number:f}" if number else "0"


def _with_units(number: Decimal, tokens: list[str]) -> str:
    """The plain number takes the place of a fraction or a power of ten. What stands around that is kept."""
    places = [index for index, token in enumerate(tokens) if token.isdigit() or token in ("#", "?", ".")]
    if not places:
        return _plain(number)
    before, after = ("".join(map(_literal, side)) for side in (tokens[: places[0]], tokens[places[-1] + 1 :]))
    return before + _plain((number * 100).normalize() if "%" in tokens else number) + after


def _filled(number: Decimal, tokens: list[str]) -> str:
    places = [index for index, token in enumerate(tokens) if token in _PADDING]
    if not places:
        return "".join(_plain(number) if token.lower() == "general" else _literal(token) for token in tokens)
    point = tokens.index(".") if "." in tokens else len(tokens)
    whole_places = [index for index in places if index < point]
    decimal_places = [index for index in places if index > point]
    commas = [index for index, token in enumerate(tokens) if token == "," and index > places[0]]
    grouping = [index for index in commas if whole_places and index < whole_places[-1]]
    number = number.scaleb(2 * tokens.count("%") - 3 * (len(commas) - len(grouping)))  # other commas mean thousands
    rounded = _ROUNDING.quantize(number, Decimal(1).scaleb(-len(decimal_places)))
    whole, _, decimals = f"{rounded:f}".partition(".")
    whole, decimals = whole.lstrip("0"), decimals.rstrip("0")

    texts = ["" if index in commas or token in _PADDING else _literal(token) for index, token in enumerate(tokens)]
    for position, index in enumerate(reversed(whole_places)):
        texts[index] = whole[-1:] or _PADDING[tokens[index]]
        whole = whole[:-1]
        if position == len(whole_places) - 1:  # the first place takes all the digits that are left
            texts[index] = whole + texts[index]
    if grouping:
        digits = "".join(texts[index] for index in whole_places)
        for index in whole_places:
            texts[index] = ""
        texts[whole_places[0]] = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", digits)
    for index in decimal_places:
        texts[index] = decimals[:1] or _PADDING[tokens[index]]
        decimals = decimals[1:]
    if point < len(tokens):
        if not any(texts[index] for index in decimal_places):
            texts[point] = ""
        if not whole_places:
            texts[point] = whole + texts[point]
    return "".join(texts)


def _literal(token: str) -> str:
    if len(token) == 1:
        return token
    if token.startswith("[$"):  # a currency, then its locale: [$€-407]
        return token[2:-1].partition("-")[0]
    if token.startswith('"'):
        return token[1:-1]
    if token.startswith("\\"):
        return token[1]
    return ""  # a colour, a condition, or room that is left for alignment
