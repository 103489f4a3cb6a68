"""A tool's schema is offered in a form that every provider takes.

It may accept more than the tool's own schema does, so arguments are judged against the tool's own.
"""

from contextlib import suppress
from typing import Any

from haltline.protocol.reply.schemas import patterns
from haltline.protocol.reply.schemas.spelling import in_current_draft
from haltline.protocol.reply.schemas.walk import Schema, Unfit, definition_name, subschemas, types_of

_REFUSED_AT_THE_TOP = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const")


def offered(schema: Schema) -> Schema:
    # Nothing has checked a server's schema. One that cannot be followed is offered nearly as it came.
    with suppress(Unfit, TypeError, AttributeError):
        schema = _loosened(in_current_draft(schema))
    kept = {key: value for key, value in schema.items() if key not in _REFUSED_AT_THE_TOP}
    return {**kept, "type": "object", "properties": schema.get("properties") or {}}


def _loosened(root: Schema) -> Schema:
    for each in subschemas(root):
        if "array" in types_of(each):
            each.setdefault("items", {})  # OpenAI refuses an array without them
        if not patterns.is_plain(each.get("pattern", "")):  # and the whole request, for one lookahead
            each["description"] = f"{each.get('description', '')} It must match {each.pop('pattern')}".strip()
    if not root.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        return root
    flat = _as_one_object(root, root.get("$defs", {}))
    return {key: root[key] for key in ("title", "description", "$defs") if key in root} | flat


def _as_one_object(schema: Any, definitions: Schema) -> Schema:
    if not isinstance(schema, dict):
        return {"properties": {}, "required": []}
    parts = [_as_one_object(each, definitions) for each in schema.get("allOf", [])]
    if "$ref" in schema:
        unused = dict(definitions)  # so that a circle of references ends
        parts.append(_as_one_object(unused.pop(definition_name(schema), None), unused))
    for keyword in ("anyOf", "oneOf"):
        if schema.get(keyword):
            parts.append(_any_of([_as_one_object(each, definitions) for each in schema[keyword]]))
    properties = dict(schema.get("properties", {}))
    required = list(schema.get("required", []))
    for part in parts:
        properties |= {key: value for key, value in part["properties"].items() if key not in properties}
        required += [key for key in part["required"] if key not in required]
    return {"properties": properties, "required": required}


def _any_of(branches: list[Schema]) -> Schema:
    forms: dict[str, dict[str, Any]] = {}
    for branch in branches:
        for key, value in branch["properties"].items():
            forms.setdefault(key, {})[repr(value)] = value
    properties = {}
    for key, distinct in forms.items():
        choices = list(distinct.values())
        properties[key] = choices[0] if len(choices) == 1 else {"anyOf": choices}
    required = [key for key in branches[0]["required"] if all(key in branch["required"] for branch in branches)]
    return {"properties": properties, "required": required}
