"""The validator checks a result's `format`. This file evens out its drafts, and says what each format looks like."""

import re
from collections.abc import Callable

import jsonschema_rs

# ISO 8601, as Zod and Pydantic read it. The validator's own rule refuses PT1H30S and PT1.5S.
_AMOUNT = r"[0-9]++(?:[.,][0-9]++)?"
_DURATION = re.compile(
    rf"-?P(?!$)(?:{_AMOUNT}Y)?(?:{_AMOUNT}M)?(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?"
    rf"(?:T(?!$)(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
)

# The validator knows these only from draft 2019-09 on, and Zod writes them under draft 7.
CHECKS: dict[str, Callable[[str], bool]] = {
    "duration": lambda text: _DURATION.fullmatch(text) is not None,
    "uuid": jsonschema_rs.validator_for({"format": "uuid"}, validate_formats=True).is_valid,
}

_LOOKS = {
    "date": "a day that exists, written as 2026-01-31",
    "date-time": "a day, a time and its offset, written as 2026-01-31T09:30:00Z or 2026-01-31T09:30:00+01:00",
    "time": "a time and its offset, written as 09:30:00Z or 09:30:00+01:00",
    "duration": "a length of time, written as P3D or PT1H30M",
    "email": "an address alone, written as name@example.org",
    "uri": "an address with its scheme, in ASCII and with no spaces, written as https://example.org/page",
    "uuid": "written as 123e4567-e89b-12d3-a456-426614174000",
    "ipv4": "written as 192.0.2.1",
    "ipv6": "written as 2001:db8::1",
}


def explained(message: str, name: str) -> str:
    return f"{message}, which is {_LOOKS[name]}" if name in _LOOKS else message
