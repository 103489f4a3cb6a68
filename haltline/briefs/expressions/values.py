"""A rule computes with exact numbers, and refuses to guess what a value of the wrong type might mean.

Every number is an int or a Fraction, so 0.1 + 0.2 is 0.3, and a third times three is one. A text that is a plain
number counts as one wherever a number is needed, since every cell of a CSV file is a text.
"""

import json
import math
import operator
import re
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from jinja2 import Undefined

Number = int | Fraction

_NUMERAL = re.compile(r"\s*[-+]?(?:\d{1,400}(?:\.\d{0,400})?|\.\d{1,400})(?:[eE][-+]?\d{1,3})?\s*", re.ASCII)
_MOST_BITS = 10_000  # of a power
_MOST_PLACES = 100
_SPELLING = Context(prec=40)
_SHOWN_CHARS, _SHOWN_ELEMENTS = 80, 12
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": Fraction,
    "//": operator.floordiv,
    "%": operator.mod,
}
ARITHMETIC = frozenset([*_OPERATORS, "**"])


class Unworkable(Exception):
    """A rule cannot be worked out for these values."""


def exact(value: Any) -> Any:
    """A float becomes the decimal number that the JSON had."""
    if isinstance(value, float):
        return _from_numeral(repr(value)) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {name: exact(child) for name, child in value.items()}
    if isinstance(value, list):
        return [exact(child) for child in value]
    return value


def is_number(value: Any) -> bool:
    return type(value) in (int, Fraction)


def is_numeral(value: Any) -> bool:
    return isinstance(value, str) and _NUMERAL.fullmatch(value) is not None


def is_absent(value: Any) -> bool:
    return value is None or isinstance(value, Undefined)


def present(value: Any) -> Any:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    return value


def number(value: Any) -> Number:
    if type(value) is int or type(value) is Fraction:
        return value
    if is_numeral(value):
        return _from_numeral(value)
    raise Unworkable(f"{shown(present(value))} is not a {'plain ' if isinstance(value, str) else ''}number")


def text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if is_number(value):
        return f"{_SPELLING.divide(value.numerator, value.denominator):f}"
    raise Unworkable(f"{shown(present(value))} is not a text")


def calculate(sign: str, left: Any, right: Any) -> Any:
    if sign == "+" and isinstance(left, list) and isinstance(right, list):
        return left + right
    left, right = number(left), number(right)
    try:
        return _whole_if_possible(_power(left, right) if sign == "**" else _OPERATORS[sign](left, right))
    except ZeroDivisionError:
        raise Unworkable("it divides by zero") from None


def total(numbers: list[Number]) -> Number:
    """It is much quicker to add over one denominator than to add fractions one by one."""
    common = math.lcm(*(each.denominator for each in numbers))
    return _whole_if_possible(Fraction(sum(each.numerator * (common // each.denominator) for each in numbers), common))


def rounded(value: Any, precision: Any = 0, method: str = "common") -> Number:
    """A half goes away from zero, as it does on an invoice."""
    places = number(precision)
    if not isinstance(places, int) or abs(places) > _MOST_PLACES:
        raise Unworkable(f"round takes a whole number of places, up to {_MOST_PLACES}")
    scale = Fraction(10) ** places
    scaled = number(value) * scale
    if method == "common":
        whole = math.floor(abs(scaled) + Fraction(1, 2)) * (-1 if scaled < 0 else 1)
    elif method in ("ceil", "floor"):
        whole = math.ceil(scaled) if method == "ceil" else math.floor(scaled)
    else:
        raise Unworkable('the method of round is "common", "ceil" or "floor"')
    return _whole_if_possible(whole / scale)


def equal(left: Any, right: Any) -> bool:
    """Anything may be compared with null. To call other types unequal would let `!=` pass on a mistake."""
    if present(left) is None or present(right) is None:
        return left is present(right)
    if is_number(left) or is_number(right):
        return number(left) == number(right)
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(left[name], right[name]) for name in left)
    if type(left) is not type(right):
        raise Unworkable(f"{shown(left)} cannot be compared with {shown(right)}")
    return bool(left == right)


def comparable(values: list[Any]) -> list[Any]:
    """The values are put in order as numbers if one of them is a number, and otherwise as texts, as dates need."""
    if all(isinstance(value, str) and not is_numeral(value) for value in values):
        if len(values) > 1 and not all(map(str.strip, values)):
            raise Unworkable("an empty text is neither less nor more than another")
        return values
    return [number(value) for value in values]


def is_in(value: Any, whole: Any) -> bool:
    if isinstance(whole, str):
        return text(value) in whole
    if not isinstance(present(whole), list | tuple | dict | range):
        raise Unworkable(f"{shown(whole)} is not a list, an object or a text")
    present(value)
    mismatch = None
    for each in whole:
        try:
            if equal(value, each):
                return True
        except Unworkable as error:  # A list may mix types, and a later element may still be the one.
            mismatch = error
    if mismatch and not any(type(each) is type(value) for each in whole):
        raise mismatch
    return False


def shown(value: Any) -> str:
    """A long text is never cut, because a part of a credential would not be redacted."""
    if isinstance(value, Undefined):
        return "missing"
    if is_number(value):
        spelled = text(value)
        return spelled if len(spelled) <= _SHOWN_CHARS else f"{Decimal(spelled):.6e}"
    if isinstance(value, str) and len(value) > _SHOWN_CHARS:
        return f"a text of {len(value):,} characters"
    if isinstance(value, list | tuple | range):
        if any(isinstance(each, list | dict) for each in value):
            return f"a list of {len(value):,}"
        more = f", and {len(value) - _SHOWN_ELEMENTS:,} more" if len(value) > _SHOWN_ELEMENTS else ""
        return f"[{', '.join(map(shown, value[:_SHOWN_ELEMENTS]))}{more}]"
    if value is None or isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False)
    return "an object"


def _from_numeral(numeral: str) -> Number:
    numerator, denominator = Decimal(numeral).as_integer_ratio()
    return numerator if denominator == 1 else Fraction(numerator, denominator)


def _power(base: Number, exponent: Number) -> Number:
    if exponent.denominator != 1:
        raise Unworkable(f"a power of {shown(exponent)} has no exact value")
    if max(base.numerator.bit_length(), base.denominator.bit_length()) * abs(int(exponent)) > _MOST_BITS:
        raise Unworkable(f"{shown(base)} ** {shown(exponent)} has too many digits")
    return Fraction(base) ** int(exponent)


def _whole_if_possible(value: Number) -> Number:
    return value.numerator if value.denominator == 1 else value
