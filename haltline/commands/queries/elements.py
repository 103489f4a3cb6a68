"""`export --each` gives each element of a result's list a row of its own."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from haltline.briefs.quoted import shapes_of
from haltline.protocol import strict_json
from haltline.protocol.events import Quote
from haltline.protocol.reply.schemas.walk import Schema, types_of

_DEEPEST = 4  # a schema may refer to itself


@dataclass(frozen=True)
class ListField:
    """A ListField is the place of a list in a brief's results. With no steps, the whole result is the list."""

    steps: tuple[str, ...]

    def elements(self, result: Any) -> list[Any]:
        """A value that stands where the list should be is its one element, so that it is not lost."""
        for step in self.steps:
            result = result.get(step) if isinstance(result, dict) else None
        if isinstance(result, list):
            return result
        return [] if result is None else [result]

    def declared(self, schema: Any) -> list[str | None]:
        """These are the fields that the schema gives an element. None stands for an element that is no object."""
        shapes = shapes_of(schema, schema)
        for step in self.steps:
            shapes = _shapes_of_field(shapes, step, schema)
        inner = [each for shape in shapes if "items" in shape for each in shapes_of(shape["items"], schema)]
        names: list[str | None] = [name for shape in inner for name in shape.get("properties", {})]
        has_plain_values = any("enum" in shape or set(types_of(shape)) - {"object", "null"} for shape in inner)
        return [None, *names] if has_plain_values else names

    def share_out(self, quotes: Sequence[Quote], count: int) -> list[list[Quote]]:
        """Each of `count` elements gets its own quotes, after those of the fields outside the list."""
        prefix = strict_json.pointer(self.steps) + "/"
        own: dict[str, list[Quote]] = {str(number): [] for number in range(count)}
        shared: list[Quote] = []
        for quote in quotes:
            number = quote.pointer[len(prefix) :].partition("/")[0] if quote.pointer.startswith(prefix) else ""
            own.get(number, shared).append(quote)
        return [[*shared, *each] for each in own.values()]


def lists_declared(schema: Any) -> Iterator[ListField]:
    def below(shapes: list[Schema], steps: tuple[str, ...]) -> Iterator[ListField]:
        if any("array" in types_of(shape) or "items" in shape for shape in shapes):
            yield ListField(steps)
        if len(steps) < _DEEPEST:
            for name in dict.fromkeys(name for shape in shapes for name in shape.get("properties", {})):
                yield from below(_shapes_of_field(shapes, name, schema), (*steps, name))

    return below(shapes_of(schema, schema), ())


def lists_in(value: Any, steps: tuple[str, ...] = ()) -> Iterator[ListField]:
    if isinstance(value, list):
        yield ListField(steps)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from lists_in(inner, (*steps, name))


def _shapes_of_field(shapes: Iterable[Schema], name: str, root: Any) -> list[Schema]:
    declared = [shape["properties"][name] for shape in shapes if name in shape.get("properties", {})]
    return [shape for each in declared for shape in shapes_of(each, root)]
