"""The schema says which control each value of a result gets. JSON is the last resort."""

import json
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, Literal

from haltline.briefs.quoted import shapes_of
from haltline.commands.fields import kind_of, kinds_of, names_in, parts_of_element, parts_of_field
from haltline.protocol import strict_json
from haltline.protocol.forms import Answer, Control, Difference, Field
from haltline.protocol.reply.schemas.unions import constants
from haltline.protocol.reply.schemas.walk import Schema, types_of
from haltline.protocol.results import Dispute
from haltline.protocol.sheets import RESULT, with_plain_line_ends
from haltline.protocol.texts import text_of

ABSENT: Any = object()

_MOST_FIELDS = 3000  # What comes after so many is shown as JSON.
_COMPARED_CHARS = 2000


def form_of(schema: Schema, result: Any) -> Field:
    return _Builder(schema).field([schema], result, [], is_required=True, within=())


def walk(field: Field) -> Iterator[Field]:
    yield field
    for part in field.parts:
        yield from walk(part)


def field_for(form: Field, pointer: str) -> Field:
    """It is the field itself or, if that has no control of its own, the nearest one that holds it."""
    return next((field_for(part, pointer) for part in form.parts if is_within(pointer, part.pointer)), form)


def is_within(pointer: str, outer: str) -> bool:
    return pointer == outer or pointer.startswith(f"{outer}/")


def name_of(pointer: str) -> str:
    """People count the elements of a list from 1."""
    steps = strict_json.steps_of(pointer)
    return " ".join(str(int(step) + 1) if step.isdecimal() and len(step) < 10 else step for step in steps) or RESULT


def differences(schema: Schema, dispute: Dispute) -> list[Difference]:
    def compared(first: Field, second: Field) -> Iterator[Difference]:
        pointer = first.pointer
        one, other = (_json_at(result, pointer) for result in (dispute.first, dispute.second))
        if one == other:
            return
        has_same_parts = [each.pointer for each in first.parts] == [each.pointer for each in second.parts]
        has_same_layout = bool(first.columns) == bool(second.columns) and first.holds == second.holds == "value"
        if first.parts and has_same_parts and has_same_layout:
            for pair in zip(first.parts, second.parts, strict=True):
                yield from compared(*pair)
            return
        is_disputed = any(is_within(each, pointer) or is_within(pointer, each) for each in dispute.pointers)
        left, right = _runs(_in_words(first, one), _in_words(second, other))
        yield Difference(name_of(pointer), Answer(first, one, left), Answer(second, other, right), is_disputed)

    found = compared(form_of(schema, dispute.first), form_of(schema, dispute.second))
    return sorted(found, key=lambda each: not each.is_disputed)


class _Builder:
    def __init__(self, root: Schema) -> None:
        self._root, self._room = root, _MOST_FIELDS

    def field(
        self, parts: Sequence[Any], value: Any, steps: list[str], *, is_required: bool, within: tuple[int, ...]
    ) -> Field:
        """`within` identifies the shapes that it lies in, since a schema may hold itself without end."""
        self._room -= 1
        shapes = [shape for part in parts for shape in shapes_of(part, self._root)]
        kinds = kinds_of(shapes) or ({"object"} if names_in(None, shapes) else set())
        holds: Literal["value", "null", "absent"] = "absent" if value is ABSENT else "value"
        holds = "null" if value is None else holds
        when_empty: Literal["value", "null", "absent"] = "value" if is_required else "absent"
        when_empty = "null" if "null" in kinds else when_empty
        choices = _choices(shapes)
        control = "choice" if choices else _control(shapes, kinds - {"null"}, value)
        is_endless = holds != "value" and any(id(shape) in within for shape in shapes)
        is_too_large = self._room < 0 or (control == "list" and _size(value) > self._room)
        if control in ("object", "list") and (is_endless or is_too_large):
            control = "json"
        descriptions = (each.get("description") for each in (*parts, *shapes) if isinstance(each, dict))
        field = Field(strict_json.pointer(steps), steps[-1] if steps else RESULT, control, holds, when_empty)
        field.description = next((each for each in descriptions if isinstance(each, str)), "")
        within = (*within, *map(id, shapes))
        if control == "object":
            given = value if holds == "value" else {}
            objects = [shape for shape in shapes if "properties" in shape]
            for name in names_in(given, shapes):
                is_needed = all(name in shape.get("required", ()) for shape in objects)
                inner, part = parts_of_field(shapes, name), given.get(name, ABSENT)
                field.parts.append(self.field(inner, part, [*steps, name], is_required=is_needed, within=within))
        elif control == "list":
            for number, element in enumerate([*(value if holds == "value" else []), ABSENT]):
                inner = parts_of_element(shapes, number)
                field.parts.append(self.field(inner, element, [*steps, str(number)], is_required=True, within=within))
            field.blank = field.parts.pop()
        elif control == "choice":
            values = [*choices, value] if holds == "value" else choices
            field.choices = list({json.dumps(each): text_of(each) for each in values}.items())
            field.json = json.dumps(value) if holds == "value" else ""
        if holds == "value" and control not in ("object", "list"):
            text = json.dumps(value, ensure_ascii=False, indent=2) if control == "json" else text_of(value)
            field.text = with_plain_line_ends(text)
        return field


def _choices(shapes: list[Schema]) -> list[Any]:
    """The list is empty unless the schema allows nothing but certain values. Null is not among them."""
    choices: list[Any] = []
    for shape in shapes:
        kinds = set(types_of(shape))
        if (listed := constants(shape)) is not None:
            choices += [each for each in listed if each is not None]
        elif kinds - {"null"} == {"boolean"}:
            choices += [True, False]
        elif kinds != {"null"}:
            return []
    return choices


def _control(shapes: list[Schema], kinds: set[str], value: Any) -> Control:
    has_value = value is not ABSENT and value is not None
    if not kinds:
        return "text" if isinstance(value, str) else "json"
    if kinds <= {"integer", "number"}:
        return "number" if not has_value or kind_of(value) in ("integer", "number") else "json"
    if has_value and kind_of(value) not in kinds | ({"integer"} if "number" in kinds else set()):
        return "json"
    if kinds == {"object"} and names_in(None, shapes):
        return "object"
    if kinds == {"array"}:
        return "list"
    if kinds & {"object", "array"}:
        return "json"
    return "date" if any(shape.get("format") == "date" for shape in shapes) else "text"


def _size(value: Any) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_size, parts))


def _json_at(result: Any, pointer: str) -> str | None:
    try:
        return json.dumps(strict_json.follow(result, pointer))
    except LookupError:
        return None


def _in_words(field: Field, as_json: str | None) -> str:
    if as_json is None:
        return "(left out)"
    value = json.loads(as_json)
    if field.columns and value:
        return "\n".join(" · ".join(cell.text for cell in row.parts) for row in field.parts)
    if field.control == "list" and value:
        return "\n".join(map(text_of, value))
    return with_plain_line_ends(text_of(value)) or "(empty)"


def _runs(one: str, other: str) -> tuple[list[tuple[str, bool]], list[tuple[str, bool]]]:
    """Two texts that have little in common are marked whole, since scattered letters would only confuse."""
    if len(one) + len(other) <= 2 * _COMPARED_CHARS:
        matcher = SequenceMatcher(None, one, other, autojunk=False)
        if matcher.ratio() > 0.6:
            steps = matcher.get_opcodes()
            return (
                [(one[start:end], tag != "equal") for tag, start, end, _, _ in steps if end > start],
                [(other[start:end], tag != "equal") for tag, _, _, start, end in steps if end > start],
            )
    return [(one, True)], [(other, True)]
