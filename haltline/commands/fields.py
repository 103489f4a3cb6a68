"""A person names a field of a result, and gives its value as text. The schema says how both are read."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from haltline.briefs.quoted import shapes_of
from haltline.protocol import strict_json
from haltline.protocol.equality import as_number, as_truth
from haltline.protocol.errors import nearest
from haltline.protocol.forms import EXACT, REMOVE
from haltline.protocol.reply.schemas.unions import constants
from haltline.protocol.reply.schemas.walk import Schema, types_of
from haltline.protocol.results import FieldProblem
from haltline.protocol.texts import text_of

_KINDS = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_WANTED = {
    "integer": "a whole number",
    "number": "a number such as 1234.5",
    "boolean": "true or false",
    "array": "a list in JSON",
    "object": "an object in JSON",
    "null": "null",
}
_INDEX = re.compile(r"\[(\d+)\]")
_MOST_DIGITS = 400  # A float ends before that.


class _Misfit(Exception):
    def __init__(self, steps: list[str], message: str) -> None:
        self.problem = FieldProblem(strict_json.pointer(steps), message)


class _Exact(NamedTuple):
    value: Any


def with_fields(result: Any, fields: Mapping[str, Any], schema: Schema) -> tuple[Any, list[FieldProblem]]:
    """The result is left as it is, and a copy has the fields, in their order. A value that is no text is not read."""
    result, problems = deepcopy(result), []
    shapes = shapes_of(schema, schema)
    for name, value in fields.items():
        try:
            if name.startswith(f"{REMOVE}/"):
                _remove(result, name.removeprefix(REMOVE))
            elif name == EXACT or name.startswith(f"{EXACT}/"):
                result = _put(result, shapes, [], strict_json.steps_of(name), _Exact(value), schema)
            else:
                result = _put(result, shapes, [], _steps_of(name, result, shapes), value, schema)
        except _Misfit as misfit:
            problems.append(misfit.problem)
    return result, problems


def _remove(result: Any, pointer: str) -> None:
    steps = strict_json.steps_of(pointer)
    try:
        strict_json.follow(result, pointer)
    except (LookupError, ValueError):
        raise _Misfit(steps, "there is nothing to remove") from None
    holder = strict_json.follow(result, pointer.rpartition("/")[0])
    del holder[int(steps[-1]) if isinstance(holder, list) else steps[-1]]


def _steps_of(name: str, result: Any, shapes: list[Schema]) -> list[str]:
    """A field of that very name wins over a path. A path may begin with "result", as it does in a rule."""
    known = names_in(result, shapes)
    if name in known:
        return [name]
    if name.startswith("/") or not name:
        steps = strict_json.steps_of(name)
    else:
        steps = _INDEX.sub(r".\1", name).removeprefix(".").split(".")
    return steps[1:] if steps[:1] == ["result"] and "result" not in known else steps


def _put(old: Any, shapes: list[Schema], place: list[str], steps: list[str], value: Any, root: Schema) -> Any:
    if not steps and isinstance(value, _Exact):
        return value.value
    if not steps:
        return _read(value, old, shapes, place) if isinstance(value, str) else value
    step, *rest = steps
    here, kinds = [*place, step], kinds_of(shapes)
    is_index = step.isascii() and step.isdigit() and len(step) < 10
    if old is None and (not kinds or kinds & {"array", "object"}):
        old = [] if "array" in kinds and (is_index or "object" not in kinds) else {}
    if isinstance(old, dict):
        parts = parts_of_field(shapes, step)
        if not parts and step not in old and names_in(None, shapes):
            names = names_in(old, shapes)
            raise _Misfit(here, f"there is no such field; {nearest(step, names) or _among(names)}")
        inner = [shape for part in parts for shape in shapes_of(part, root)]
        old[step] = _put(old.get(step), inner, here, rest, value, root)
    elif isinstance(old, list):
        if not is_index or int(step) > len(old):
            raise _Misfit(here, f"there is no such element; they count from 0, and {len(old)} would add one")
        index = int(step)
        inner = [shape for part in parts_of_element(shapes, index) for shape in shapes_of(part, root)]
        old[index : index + 1] = [_put(old[index] if index < len(old) else None, inner, here, rest, value, root)]
    else:
        raise _Misfit(here, f'there is no such field; name "{".".join(place) or "result"}", which is a plain value')
    return old


def _read(text: str, old: Any, shapes: list[Schema], place: list[str]) -> Any:
    """Where the schema allows several types, the one that the field has now comes first."""
    kinds, word = kinds_of(shapes), text.strip()
    for choice in (each for shape in shapes for each in constants(shape) or ()):
        if text_of(choice) == word:
            return choice
    if "null" in kinds and (word == "null" or not word):
        return None
    takes_text = not kinds or "string" in kinds
    if takes_text and isinstance(old, str):
        return text
    with suppress(strict_json.NotJson):
        value = strict_json.parse(word)
        if not isinstance(value, str) and (not kinds or kind_of(value) in kinds):
            return value
        if type(value) is int and "number" in kinds:
            return value
    if takes_text:
        return text
    number = as_number(word)
    if number is not None and number.adjusted() < _MOST_DIGITS and kinds & {"integer", "number"}:
        if number == int(number):
            return int(number)
        if "number" in kinds:
            return float(number)
    if "boolean" in kinds and (truth := as_truth(word)) is not None:
        return truth
    wanted = " or ".join(words for kind, words in _WANTED.items() if kind in kinds)
    raise _Misfit(place, f"{json.dumps(text[:80], ensure_ascii=False)} is not {wanted}")


def kinds_of(shapes: list[Schema]) -> set[str]:
    """The set is empty if the schema names no type."""
    kinds = set()
    for shape in shapes:
        kinds |= {*types_of(shape), *map(kind_of, constants(shape) or ())}
    return kinds


def kind_of(value: Any) -> str:
    return _KINDS.get(type(value), "null")


def names_in(value: Any, shapes: list[Schema]) -> list[str]:
    declared = [name for shape in shapes for name in shape.get("properties", {})]
    return list(dict.fromkeys([*declared, *(value if isinstance(value, dict) else ())]))


def _among(names: list[str]) -> str:
    return f"there are: {', '.join(names[:12])}"


def parts_of_field(shapes: list[Schema], name: str) -> list[Any]:
    if named := [shape["properties"][name] for shape in shapes if name in shape.get("properties", {})]:
        return named
    patterned = [part for shape in shapes for part in shape.get("patternProperties", {}).values()]
    return patterned + [shape["additionalProperties"] for shape in shapes if shape.get("additionalProperties")]


def parts_of_element(shapes: list[Schema], index: int) -> list[Any]:
    parts = []
    for shape in shapes:
        items = shape.get("items")
        first = items if isinstance(items, list) else shape.get("prefixItems", [])
        if index < len(first):
            parts.append(first[index])
        elif isinstance(items, dict):
            parts.append(items)
    return parts
