"""A result is laid out as columns. An object gives one for each of its fields, and a list stays whole, as JSON."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from haltline.protocol.reply.schemas.walk import Schema, Unfit, followed, types_of, with_gathered_definitions
from haltline.protocol.sheets import RESULT, as_cell

_DEEPEST = 3  # objects inside each other, below which the rest is JSON
_KINDS = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


@dataclass(frozen=True)
class Field:
    steps: tuple[str, ...]
    kinds: frozenset[str] = frozenset()  # as JSON Schema names them. It is empty if any kind will do.
    choices: tuple[Any, ...] = ()
    format: str | None = None
    is_required: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.steps) or RESULT

    def column(self, under: str = RESULT) -> str:
        return str(as_cell(".".join((under, *self.steps))))

    def value_in(self, result: Any) -> Any:
        for step in self.steps:
            result = result.get(step) if isinstance(result, dict) else None
        return result


class Layout:
    def __init__(self, schema: Any) -> None:
        self._root: Schema = {}
        with suppress(Unfit):
            self._root = with_gathered_definitions(schema) if isinstance(schema, dict) else {}
        top = followed(self._root, self._root)
        self._is_object = types_of(top) == ["object"] or ("properties" in top and not types_of(top))
        self._declared = list(self._fields(top, ())) if self._is_object else []
        self._names = {field.steps[0] for field in self._declared}

    def fields(self, result: Any) -> list[Field]:
        """The schema's fields come first, and then any others that the result has."""
        if not self._is_object or not (self._declared or result):
            return [self._field(self._root, (), is_required=True)]
        others = [name for name in result if name not in self._names] if isinstance(result, dict) else []
        return [*self._declared, *(Field((name,)) for name in others)]

    def _fields(self, schema: Schema, steps: tuple[str, ...]) -> Iterator[Field]:
        properties = schema.get("properties", {})
        for name, declared in properties.items():
            inner = followed(declared, self._root)
            would_clash = any(other.startswith(f"{name}.") for other in properties)
            if types_of(inner) == ["object"] and inner.get("properties") and len(steps) < _DEEPEST and not would_clash:
                yield from self._fields(inner, (*steps, name))
            else:
                yield self._field(inner, (*steps, name), is_required=name in schema.get("required", ()))

    def _field(self, schema: Schema, steps: tuple[str, ...], *, is_required: bool) -> Field:
        schema = followed(schema, self._root)
        branches = [followed(each, self._root) for each in schema.get("anyOf") or schema.get("oneOf") or [schema]]
        kinds: set[str] = set()
        choices: list[Any] = []
        is_free = False
        for branch in branches:
            listed = [branch["const"]] if "const" in branch else branch.get("enum", [])
            kinds.update(types_of(branch) or map(kind_of, listed))
            choices += [each for each in listed if each is not None]
            if not listed and types_of(branch) == ["boolean"]:
                choices += [True, False]
            elif not listed and types_of(branch) != ["null"]:
                is_free = True
        form = next((branch["format"] for branch in branches if "format" in branch), None)
        return Field(steps, frozenset(kinds), () if is_free else tuple(choices), form, is_required)


def kind_of(value: Any) -> str:
    return _KINDS.get(type(value), "null")
