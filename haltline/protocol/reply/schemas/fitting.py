"""An output schema is reworded for a provider so that it accepts the same values. If it cannot be, it is Unfit."""

from typing import Any

from haltline.protocol.dialects.schema_limits import SchemaLimits
from haltline.protocol.reply.schemas import patterns, unions
from haltline.protocol.reply.schemas.spelling import in_current_draft, is_old_draft
from haltline.protocol.reply.schemas.walk import Schema, Unfit, definition_name, subschemas, types_of

# The keywords that can make a value invalid. Any other is a note, which a provider need not be sent.
_CONSTRAINTS = {
    "type", "enum", "const", "$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf", "not", "if", "then",
    "else", "properties", "required", "additionalProperties", "patternProperties", "propertyNames", "minProperties",
    "maxProperties", "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties", "items",
    "prefixItems", "minItems", "maxItems", "uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern",
}  # fmt: skip
# Drafts 4 to 7 check these too. Later drafts take them as notes.
_OLD_CONSTRAINTS = {"contentEncoding", "contentMediaType"}
_OLD_FORMATS = {
    "date-time", "date", "time", "email", "idn-email", "hostname", "idn-hostname", "ipv4", "ipv6", "uri",
    "uri-reference", "iri", "iri-reference", "uri-template", "json-pointer", "relative-json-pointer", "regex",
}  # fmt: skip
# Zod bounds every integer by what JavaScript can hold. That is not worth losing constrained output for, and the
# reply is still judged against those bounds.
_SAFE_INTEGER = 2**53 - 1
_IDLE = {"minItems": 0, "minLength": 0, "uniqueItems": False, "minimum": -_SAFE_INTEGER, "maximum": _SAFE_INTEGER}


def fitted(schema: Any, limits: SchemaLimits) -> Schema:
    if not isinstance(schema, dict):
        raise Unfit("a schema that is only true or false")
    root = in_current_draft(schema)
    for each in subschemas(root):
        _unwrap_single_branch(each)
        _reword_tuple(each, limits)
        _reword_constants(each, limits)
        _drop_notes(each, limits, is_old=is_old_draft(schema))
    for each in list(subschemas(root)):
        if "oneOf" in each and "anyOf" not in each and unions.are_exclusive(each["oneOf"], root):
            each["anyOf"] = each.pop("oneOf")
    for each in subschemas(root):
        _check_keywords(each, limits)
        if limits.typed:
            _check_shape(each, limits)
    if limits.distinct_first_keys:
        unions.give_distinct_first_keys(root)
    _check_recursion(root.get("$defs", {}), limits)
    return root


def _constraints(schema: Schema) -> set[str]:
    return schema.keys() & _CONSTRAINTS


def _unwrap_single_branch(schema: Schema) -> None:
    """Generators wrap a $ref in allOf to give it a description."""
    while _constraints(schema) == {"allOf"} and len(schema["allOf"]) == 1 and isinstance(schema["allOf"][0], dict):
        schema.update(schema.pop("allOf")[0])


def _reword_tuple(schema: Schema, limits: SchemaLimits) -> None:
    """A tuple whose places are all alike is a list of that length."""
    places = schema.get("prefixItems")
    if not places:
        return
    if schema.get("items") is False:
        del schema["items"]
        schema["maxItems"] = min(len(places), schema.get("maxItems", len(places)))
    has_no_rest = "maxItems" in schema and schema["maxItems"] <= len(places)
    are_alike = len({repr(place) for place in places}) == 1  # unlike ==, this tells true from 1
    if has_no_rest and are_alike and "prefixItems" not in limits.keywords:
        schema["items"] = schema.pop("prefixItems")[0]


def _reword_constants(schema: Schema, limits: SchemaLimits) -> None:
    if "const" in schema and "const" not in limits.keywords and "enum" not in schema:
        schema["enum"] = [schema.pop("const")]
    values = unions.constants(schema)
    if not values or not limits.typed:
        return
    kinds = list(dict.fromkeys(map(unions.type_of, values)))
    if "type" not in schema and not schema.keys() & {"anyOf", "oneOf", "$ref"}:
        schema["type"] = kinds[0] if len(kinds) == 1 else kinds
    if limits.null_in_enums or _constraints(schema) != {"type", "enum"} or "null" not in types_of(schema):
        return
    others = [kind for kind in types_of(schema) if kind != "null"]
    if None in values and kinds != ["null"] and len(others) == 1:
        del schema["type"], schema["enum"]
        rest = [value for value in values if value is not None]
        schema["anyOf"] = [{"type": others[0], "enum": rest}, {"type": "null"}]


def _drop_notes(schema: Schema, limits: SchemaLimits, *, is_old: bool) -> None:
    if is_old and (checked := sorted(schema.keys() & _OLD_CONSTRAINTS)):
        raise Unfit(f'"{checked[0]}"')
    if "format" in schema and schema["format"] not in limits.formats:
        if is_old and schema["format"] in _OLD_FORMATS:
            raise Unfit(f'the format "{schema["format"]}"')
        del schema["format"]
    kept = _CONSTRAINTS | {"$defs"}
    if "$ref" not in schema or not limits.typed:
        kept |= limits.keywords | {"format"}
    for key in schema.keys() - kept:
        del schema[key]
    for key, idle in _IDLE.items():
        if key not in limits.keywords and schema.get(key) == idle:
            del schema[key]
    if schema.get("propertyNames") == {"type": "string"}:
        del schema["propertyNames"]


def _check_keywords(schema: Schema, limits: SchemaLimits) -> None:
    if "oneOf" in schema:
        raise Unfit('a "oneOf" whose branches may overlap', "oneOf")
    if unknown := sorted(_constraints(schema) - limits.keywords):
        raise Unfit(f'"{unknown[0]}"', unknown[0])
    pattern = schema.get("pattern", "")
    if not patterns.is_plain(pattern):
        raise Unfit('a "pattern" with lookaround, a backreference, a boundary, a named group, a flag or \\p')
    if limits.repetitions and patterns.most_repetitions(pattern) > limits.repetitions:
        raise Unfit(f'a "pattern" with a count above {limits.repetitions}')
    if limits.min_items and schema.get("minItems", 0) > limits.min_items:
        raise Unfit(f'"minItems" above {limits.min_items}', "minItems")


def _check_shape(schema: Schema, limits: SchemaLimits) -> None:
    properties = schema.get("properties", {})
    parts = [*properties.values(), *schema.get("anyOf", []), *schema.get("$defs", {}).values()]
    if not schema.keys() & {"type", "anyOf", "$ref"} or any(isinstance(part, bool) for part in parts):
        raise Unfit('a value with no "type"', "typed")
    if "$ref" in schema and _constraints(schema) != {"$ref"}:
        raise Unfit("keywords beside a $ref")
    if limits.bare_unions and "anyOf" in schema and _constraints(schema) != {"anyOf"}:
        raise Unfit('keywords beside an "anyOf"')
    if limits.closed and "object" in types_of(schema) and schema.get("additionalProperties") is not False:
        raise Unfit('an object without "additionalProperties: false"', "closed")
    if "array" in types_of(schema) and not isinstance(schema.get("items"), dict) and "prefixItems" not in schema:
        raise Unfit('an array without "items"', "typed")
    if limits.all_required and properties.keys() - set(schema.get("required", [])):
        raise Unfit("an optional property", "all_required")
    if limits.closed and set(schema.get("required", [])) - properties.keys():
        raise Unfit("a required property that is not described")
    kinds = set(map(unions.type_of, unions.constants(schema) or []))
    if kinds & {"object", "array"}:
        raise Unfit("an object or a list as a constant")
    if "boolean" in kinds and not limits.booleans_in_enums:
        raise Unfit("true or false as a constant")
    if "null" in kinds and "enum" in schema and not limits.null_in_enums:
        raise Unfit('null in this "enum"')


def _check_recursion(definitions: Schema, limits: SchemaLimits) -> None:
    if limits.recursion == "any":
        return
    uses = {}
    for name, schema in definitions.items():
        parts = list(subschemas(schema))
        excused = set()
        if limits.recursion == "optional":
            excused = {id(part) for each in parts for part in subschemas(_optional_properties(each))}
        uses[name] = {definition_name(part) for part in parts if "$ref" in part and id(part) not in excused}
    while leaves := [name for name, used in uses.items() if not used & uses.keys()]:
        for name in leaves:
            del uses[name]
    if uses:
        raise Unfit("a recursive $ref", "recursion")


def _optional_properties(schema: Schema) -> list[Any]:
    return [value for key, value in schema.get("properties", {}).items() if key not in schema.get("required", [])]
