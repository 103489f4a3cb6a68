"""A whole reply's schema, once it is fitted, is counted against a provider's limits."""

from typing import Any

from haltline.protocol.dialects.schema_limits import LONG_ENUM, SchemaLimits
from haltline.protocol.reply.schemas.unions import constants
from haltline.protocol.reply.schemas.walk import Schema, followed, subschemas, types_of


def excess(root: Schema, limits: SchemaLimits) -> str | None:
    parts = list(subschemas(root))
    names = [name for each in parts for name in each.get("properties", {})]
    optional = sum(len(each.get("properties", {}).keys() - set(each.get("required", []))) for each in parts)
    values = [followed(value, root) for each in parts for value in each.get("properties", {}).values()]
    unions = sum("anyOf" in value or isinstance(value.get("type"), list) for value in values)
    enums = [each["enum"] for each in parts if "enum" in each]
    longest_enum = max((_characters(enum) for enum in enums if len(enum) > LONG_ENUM), default=0)
    words = [*names, *root.get("$defs", {}), *(value for each in parts for value in constants(each) or [])]
    counts = [
        (len(names), limits.properties, "properties"),
        (optional, limits.optional_properties, "optional properties"),
        (unions, limits.union_properties, "properties with a union type"),
        (_depth(root, root, {}), limits.depth, "levels of objects"),
        (sum(map(len, enums)), limits.enum_values, "enum values"),
        (longest_enum, limits.long_enum_characters, f"characters in an enum of more than {LONG_ENUM} values"),
        (_characters(words), limits.characters, "characters of names and constants"),
    ]
    for count, limit, what in counts:
        if limit is not None and count > limit:
            return f"more than {limit:,} {what}, and the whole reply has {count:,}"
    return None


def _characters(values: list[Any]) -> int:
    return sum(len(str(value)) for value in values)


def _depth(part: Any, root: Schema, known: dict[int, int]) -> int:
    schema = followed(part, root)
    if not schema:
        return 0
    if id(schema) not in known:
        known[id(schema)] = 0  # a way back to this part adds no level
        inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", []), schema.get("items")]
        below = max(_depth(each, root, known) for each in inner)
        known[id(schema)] = below + 1 if "object" in types_of(schema) else below
    return known[id(schema)]
