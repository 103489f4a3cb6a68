"""The pointers of `quoted` are compared with the brief's output_schema."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal

from haltline.briefs.plan import Brief
from haltline.protocol import strict_json
from haltline.protocol.errors import nearest
from haltline.protocol.reply.schemas.unions import constants
from haltline.protocol.reply.schemas.walk import Schema, Unfit, target, types_of
from haltline.protocol.results import Problem
from haltline.protocol.strict_json import steps_of

Kind = Literal["text", "number", "date"]

EACH = "*"
_MOST_SHAPES = 1000  # a schema may refer to itself


class NoSuchStep(Exception):
    def __init__(self, number: int, shapes: list[Schema]) -> None:
        self.number, self.shapes = number, shapes  # of the step, and of the value that lacks it


class _Unreachable(Exception):
    """A pointer can never lead to a text or a number. The arguments say why, and give a hint."""


def check_quoted(brief: Brief) -> Iterator[Problem]:
    if not brief.keys.quoted:
        return
    if brief.keys.output_schema is None:
        message = f'brief "{brief.id}" has "quoted", and no output_schema'
        yield brief.at("quoted").problem(message, "the pointers lead into the result, so give the result a schema")
    if brief.schema is None:  # one that cannot be read has been reported
        return
    for number, pointer in enumerate(brief.keys.quoted):
        try:
            _follow(brief.schema, pointer)
        except _Unreachable as error:
            why, hint = error.args
            yield brief.at("quoted", number).problem(
                f'"{pointer}" in quoted can never be a text or a number: {why}', hint
            )


def is_declared(schema: Any, pointer: str) -> bool:
    """A pointer is declared if the schema names every step. A result that lacks one left out an optional field."""
    try:
        return _follow(schema, pointer)
    except _Unreachable:
        return False


@lru_cache(maxsize=1000)
def kinds_at(brief: Brief, pointer: str) -> frozenset[Kind]:
    """The set is empty where the schema does not say what the pointer leads to."""
    try:
        return _kinds(shapes_at(brief.schema, steps_of(pointer)) or [])
    except NoSuchStep:
        return frozenset()


def _kinds(shapes: list[Schema]) -> frozenset[Kind]:
    kinds: set[Kind] = set()
    for shape in shapes:
        if may_be(shape, "string"):
            kinds.add("date" if shape.get("format") == "date" else "text")
        elif may_be(shape, "number") or may_be(shape, "integer"):
            kinds.add("number")
    return frozenset(kinds)


def shapes_at(schema: Any, steps: Sequence[str]) -> list[Schema] | None:
    """None says that the schema does not name a step, and merely allows it. NoSuchStep says that it does neither."""
    shapes = shapes_of(schema, schema)
    for number, step in enumerate(steps):
        inner = [child for shape in shapes for child in _children(shape, step)]
        if not inner:
            if all(_is_open(shape, step) for shape in shapes):
                return None
            raise NoSuchStep(number, shapes)
        shapes = [shape for child in inner for shape in shapes_of(child, schema)]
    return shapes


def _follow(schema: Any, pointer: str) -> bool:
    """The answer is True if the schema names every step, and False if it merely allows one."""
    steps = steps_of(pointer)
    try:
        shapes = shapes_at(schema, steps)
    except NoSuchStep as error:
        place = strict_json.pointer(steps[: error.number]) or "the result"
        raise _no_such_step(error.shapes, steps[error.number], place) from None
    if shapes is None:
        return False
    if _kinds(shapes):
        return True
    if any(may_be(shape, "array") for shape in shapes):
        raise _Unreachable("output_schema makes it a list", f'for each element, write "{pointer}/*"')
    if fields := fields_of(shapes):
        raise _Unreachable("output_schema makes it an object", f'name a field, as in "{pointer}/{fields[0]}"')
    raise _Unreachable(
        "output_schema gives it another type", "make it a string or a number, or add a field for the words"
    )


def _no_such_step(shapes: list[Schema], step: str, place: str) -> _Unreachable:
    fields = fields_of(shapes)
    if step == "result" and place == "the result":
        hint = 'the pointer starts inside the result, so leave out "/result"'
    elif fields:
        hint = nearest(step, fields) or f"it has: {', '.join(fields[:12])}"
    elif any(may_be(shape, "array") for shape in shapes):
        hint = "it is a list, so write * for each element"
    else:
        hint = f"end the pointer at {place}"
    return _Unreachable(f'in output_schema, {place} has no "{step}"', hint)


def shapes_of(schema: Any, root: Any) -> list[Schema]:
    """A shape is one form that a value may take. A part that only points to others by $ref or union is none."""
    shapes, waiting = [], [schema]
    for _ in range(_MOST_SHAPES):
        if not waiting:
            break
        part = waiting.pop()
        if part is False:
            continue
        if not isinstance(part, dict):
            part = {}
        others = [other for key in ("anyOf", "oneOf", "allOf") for other in part.get(key, [])]
        others += [part[key] for key in ("then", "else") if key in part]
        if "$ref" in part:
            try:
                others.append(target(root, part["$ref"]))
            except Unfit:
                others.append(True)  # it is taken to allow anything
        if not others or part.keys() & {"type", "properties", "items"}:
            shapes.append(part)
        waiting += others
    return shapes


def _children(shape: Schema, step: str) -> list[Any]:
    children = []
    if may_be(shape, "array") and _is_for_lists(step):
        items = shape.get("items", [])
        children += shape.get("prefixItems", [])
        children += items if isinstance(items, list) else [items]
    if may_be(shape, "object"):
        named = shape.get("properties", {})
        children += [child for name, child in named.items() if step in (name, EACH)]
        if step not in named:
            children += shape.get("patternProperties", {}).values()
            if isinstance(shape.get("additionalProperties"), dict):
                children.append(shape["additionalProperties"])
    return children


def _is_open(shape: Schema, step: str) -> bool:
    """An open shape says nothing of what it holds. A null beside such a shape does not close it."""
    if shape.get("properties") or shape.get("additionalProperties") is False:
        return False
    is_open_list = may_be(shape, "array") and _is_for_lists(step)
    return is_open_list or may_be(shape, "object") or shape.get("type") == "null"


def _is_for_lists(step: str) -> bool:
    return step == EACH or (step.isascii() and step.isdigit())


def may_be(shape: Schema, kind: str) -> bool:
    values = constants(shape)
    if values is not None:
        python_type = {"string": str, "array": list, "object": dict, "number": float, "integer": int}[kind]
        return any(isinstance(value, python_type) and not isinstance(value, bool) for value in values)
    if "type" not in shape and "properties" in shape:
        return kind == "object"
    return "type" not in shape or kind in types_of(shape)


def fields_of(shapes: list[Schema]) -> list[str]:
    return list(dict.fromkeys(name for shape in shapes for name in shape.get("properties", {})))
