"""These functions walk the parts of a schema, and the references between them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any
from urllib.parse import quote, unquote

from haltline.protocol import strict_json

Schema = dict[str, Any]

_DEFS = "#/$defs/"
_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
_NESTED = (
    "items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames", "not", "if",
    "then", "else", "allOf", "anyOf", "oneOf", "unevaluatedItems", "unevaluatedProperties",
)  # fmt: skip


class Unfit(Exception):
    """A provider cannot be given this part of a schema. `rule` is the keyword or the limit that it breaks."""

    def __init__(self, what: str, rule: str | None = None) -> None:
        super().__init__(what)
        self.rule = rule


def subschemas(schema: Any) -> Iterator[Schema]:
    """The schema itself comes first. Data that only looks like a schema, under `const` say, is left out."""
    if isinstance(schema, list):
        for each in schema:
            yield from subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for key, value in schema.items():
            if key in _MAPS and isinstance(value, dict):
                yield from subschemas(list(value.values()))
            elif key in _NESTED:
                yield from subschemas(value)


def types_of(schema: Schema) -> list[str]:
    kinds = schema.get("type", [])
    return kinds if isinstance(kinds, list) else [kinds]


def closed_object(properties: Schema, required: list[str] | None = None) -> Schema:
    """The object allows no other key, and requires all of its own unless `required` names fewer."""
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def with_gathered_definitions(schema: Schema) -> Schema:
    """Each $ref in the copy names an entry of the root's $defs, and no entry is unused. This can raise Unfit."""
    if any("$id" in each for each in subschemas(schema) if each is not schema):
        raise Unfit('an "$id" inside the schema')
    names: dict[str, str] = {}
    definitions: Schema = {}
    root = deepcopy(schema)
    waiting = [root]
    while waiting:
        for each in subschemas(waiting.pop()):
            each.pop("$defs", None)
            each.pop("definitions", None)
            if "$ref" not in each:
                continue
            ref = each["$ref"]
            if ref not in names:
                names[ref] = _free_name(ref, definitions)
                definitions[names[ref]] = deepcopy(target(schema, ref))
                waiting.append(definitions[names[ref]])
            each["$ref"] = _DEFS + names[ref]
    return {**root, "$defs": definitions} if definitions else root


def target(root: Schema, ref: str) -> Any:
    if ref != "#" and not ref.startswith("#/"):
        raise Unfit("a $ref that is not a JSON pointer")
    try:
        return strict_json.follow(root, _pointer_in(root, ref))
    except LookupError:
        raise Unfit("a $ref that leads nowhere") from None


def well_spelled(root: Any, ref: str) -> str:
    """The reference is escaped as a URI must be. One that is no pointer into the root stays as it is."""
    try:
        return "#" + quote(_pointer_in(root, ref), safe="/$") if ref.startswith("#/") else ref
    except LookupError:
        return ref


def _pointer_in(root: Any, ref: str) -> str:
    """Zod 4 escapes only ~ and / in a name, and zod-to-json-schema nothing. The standard's reading is tried first."""
    for pointer in (unquote(ref[1:]), ref[1:]):
        with suppress(LookupError):
            strict_json.follow(root, pointer)
            return pointer
    for steps in _unescaped_steps(root, ref[1:]):
        return strict_json.pointer(steps)
    raise LookupError(ref)


def _unescaped_steps(value: Any, path: str) -> Iterator[list[str]]:
    if not path:
        yield []
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if f"{path}/".startswith(f"/{key}/"):
                yield from ([str(key), *rest] for rest in _unescaped_steps(inner, path.removeprefix(f"/{key}")))


def _free_name(ref: str, taken: Schema) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "", unquote(ref.rpartition("/")[2])) or "root"
    while name in taken:
        name += "_"
    return name


def definition_name(schema: Schema) -> str:
    return str(schema["$ref"]).removeprefix(_DEFS)


def followed(schema: Any, root: Schema) -> Schema:
    """References are followed in a root with gathered definitions. The result is empty if it is no object."""
    seen = set()
    while isinstance(schema, dict) and "$ref" in schema and schema["$ref"] not in seen:
        seen.add(schema["$ref"])
        schema = root["$defs"][definition_name(schema)]
    return schema if isinstance(schema, dict) else {}
