r"""These patterns find the slots that a plan's texts can hold.

A backslash before a slot makes it plain text, so `\{{ item }}` gives `{{ item }}`. Two give a backslash and the value.
"""

import re
from collections.abc import Callable, Mapping

OPENING = r"\{\{(?:(?<!\\\{\{)|(?<=\\\\\{\{))\s*"
ITEM = re.compile(OPENING + r"item(?:\.(?P<field>[^{}\n]*?[^{}\s]))?\s*\}\}")
INPUT = re.compile(OPENING + r"inputs\.(?P<input>[^{}\s]+)\s*\}\}")
EITHER = re.compile(f"{ITEM.pattern}|{INPUT.pattern}")
RESULT = re.compile(OPENING + r"(?P<result>result)(?:\.(?P<result_field>[^{}\n]*?[^{}\s]))?\s*\}\}")
ANY = re.compile(f"{EITHER.pattern}|{RESULT.pattern}")
SHAPE = r"\{\{\s*+[A-Za-z][^{}\n]*+\}\}"  # of a slot, whether haltline's or another program's

_ESCAPE = rf"\\\\?(?={SHAPE})"


def input_of(slot: re.Match[str]) -> str | None:
    return slot.groupdict().get("input")


def fill(template: str, pattern: re.Pattern[str], value: Callable[[re.Match[str]], str]) -> str:
    """Slots and escapes are replaced in one pass, so neither is looked for in a value."""
    if "\\{{" not in template:
        return pattern.sub(value, template)
    return re.sub(
        f"{pattern.pattern}|{_ESCAPE}", lambda found: found[0][1:] if found[0][0] == "\\" else value(found), template
    )


def unescaped(text: str) -> str:
    return re.sub(_ESCAPE, lambda found: found[0][1:], text) if "\\{{" in text else text


def fill_inputs(template: str, values: Mapping[str, str]) -> str:
    """Escapes stay as they are written."""
    return INPUT.sub(lambda slot: values.get(slot["input"], slot[0]), template)
