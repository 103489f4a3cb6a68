"""These patterns find the slots that a plan's texts can hold."""

import re
from collections.abc import Mapping

ITEM = re.compile(r"\{\{\s*item(?:\.(?P<field>[^{}\n]*?[^{}\s]))?\s*\}\}")
INPUT = re.compile(r"\{\{\s*inputs\.(?P<input>[^{}\s]+)\s*\}\}")
EITHER = re.compile(f"{ITEM.pattern}|{INPUT.pattern}")
RESULT = re.compile(r"\{\{\s*(?P<result>result)(?:\.(?P<result_field>[^{}\n]*?[^{}\s]))?\s*\}\}")
ANY = re.compile(f"{EITHER.pattern}|{RESULT.pattern}")


def input_of(slot: re.Match[str]) -> str | None:
    return slot.groupdict().get("input")


def fill_inputs(template: str, values: Mapping[str, str]) -> str:
    return INPUT.sub(lambda slot: values.get(slot["input"], slot[0]), template)
