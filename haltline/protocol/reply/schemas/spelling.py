"""Generators and drafts spell the same thing in several ways, which become one here."""

import re
from copy import deepcopy
from typing import Any

from haltline.protocol.reply.schemas import patterns
from haltline.protocol.reply.schemas.walk import Schema, subschemas, types_of, well_spelled, with_gathered_definitions


def as_meant(schema: Any) -> Any:
    """A validator reads the copy as the schema's author meant it. The schema need not be valid."""
    schema = deepcopy(schema)
    for each in subschemas(schema):
        if isinstance(each.get("$ref"), str):
            each["$ref"] = well_spelled(schema, each["$ref"])
    for each in list(subschemas(schema)):
        if isinstance(each.get("pattern"), str):
            each["pattern"] = patterns.portable(each["pattern"])
        if isinstance(keyed := each.get("patternProperties"), dict):
            respelled = {patterns.portable(key): value for key, value in keyed.items()}
            if len(respelled) == len(keyed):
                each["patternProperties"] = respelled
        if each.get("nullable") is True:
            _allow_null(each)
        if "$schema" not in schema:
            _respell_tuple(each)
    return schema


def in_current_draft(schema: Schema) -> Schema:
    """The copy is in the words of draft 2020-12, with gathered definitions. This can raise Unfit."""
    is_old = is_old_draft(schema)
    has_old_tuples = is_old or "2019-09" in str(schema.get("$schema"))
    schema = with_gathered_definitions(as_meant(schema))
    for each in subschemas(schema):
        each.pop("$schema", None)
        each.pop("$id", None)
        if is_old and "$ref" in each:  # those drafts ignore whatever is beside it
            for key in each.keys() - {"$ref", "$defs", "description"}:
                del each[key]
        if has_old_tuples:
            each.pop("prefixItems", None)
            _respell_tuple(each)
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if each.get(exclusive) is True and bound in each:  # draft 4
                each[exclusive] = each.pop(bound)
            elif isinstance(each.get(exclusive), bool):
                del each[exclusive]
    return schema


def is_old_draft(schema: Schema) -> bool:
    return bool(re.search(r"draft-0[467]", str(schema.get("$schema"))))


def _allow_null(schema: Schema) -> None:
    """JSON Schema would ignore OpenAPI's `nullable: true`."""
    del schema["nullable"]
    if "type" in schema and "null" not in types_of(schema):
        schema["type"] = [*types_of(schema), "null"]
    if "const" in schema and "enum" not in schema:
        schema["enum"] = [schema.pop("const")]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if "anyOf" not in schema and schema.keys() & {"$ref", "allOf", "oneOf"}:
        schema["anyOf"] = [{key: schema.pop(key) for key in ("$ref", "allOf", "oneOf") if key in schema}]
    if isinstance(schema.get("anyOf"), list):
        schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]


def _respell_tuple(schema: Schema) -> None:
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
