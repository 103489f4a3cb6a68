"""The reply's schema as a model is shown it, and whether a provider can enforce it unchanged."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, Literal

Dialect = Literal["anthropic", "strict", "grammar"]  # Claude, OpenAI's strict mode, llama.cpp

_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
_NESTED = (
    "items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames", "not", "if",
    "then", "else", "allOf", "anyOf", "oneOf", "unevaluatedItems", "unevaluatedProperties",
)  # fmt: skip
_BASIC = {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "$ref", "$defs"}
_BASIC |= {"description", "title", "format", "minItems"}
_BOUNDS = {"maxItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_KEYWORDS: dict[Dialect, set[str]] = {
    "anthropic": _BASIC,
    "strict": _BASIC | _BOUNDS | {"multipleOf"},
    "grammar": _BASIC | _BOUNDS | {"minLength", "maxLength", "default"},
}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """The schema and every schema in it, but no data that only looks like one (under `const`, say)."""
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


def reply_schema(result: Any, allowed: Sequence[str], *, review: bool, all_required: bool) -> dict[str, Any]:
    """Only the keys that this brief can use. `result` is None for a brief with no output schema."""
    text = {"type": "string"}
    keys: dict[str, Any] = {"summary": text}
    shared: dict[str, Any] = {}
    if allowed:
        exact = not any(path.endswith("/") for path in allowed)
        path = {**text, "enum": list(allowed)} if exact else text
        shapes: list[dict[str, Any]] = [
            {"content": text},
            {"old": text, "new": text},
            {"delete": {"type": "boolean", "enum": [True]}},
        ]
        keys["files"] = {"type": "array", "items": {"anyOf": [_object({"path": path, **shape}) for shape in shapes]}}
    if review:
        keys["findings"] = {"type": "array", "items": text}
        keys["verdict"] = {**text, "enum": ["approve", "reject"]}
    if result is not None:
        keys["result"], shared = _embedded(result)
    schema = _object({**keys, "blocked": {"type": ["string", "null"]}})
    return {**schema, "required": schema["required"] if all_required else list(keys), **shared}


def _object(keys: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": keys, "required": list(keys), "additionalProperties": False}


def _embedded(result: Any) -> tuple[Any, dict[str, Any]]:
    """The schema as it must read under `result`, and the definitions that move to the reply's root."""
    if not isinstance(result, dict):
        return result, {}
    if any(key in each for each in subschemas(result) for key in ("$id", "$anchor", "$dynamicAnchor")):
        return {"$id": "urn:haltline:result", **result}, {}  # a resource of its own keeps its own references
    result = deepcopy(result)
    for each in subschemas(result):
        ref = each.get("$ref")
        if isinstance(ref, str) and ref.startswith("#") and not ref.startswith(("#/$defs/", "#/definitions/")):
            each["$ref"] = "#/properties/result" + ref[1:]
    result.pop("$schema", None)
    return result, {key: result.pop(key) for key in ("$defs", "definitions") if key in result}


def obstacle(result: Any, dialect: Dialect) -> str | None:
    """What in an output schema this dialect cannot express."""
    if result is None:
        return None
    if not isinstance(result, dict):
        return "a schema that is only true or false"
    for each in subschemas(result):
        if unknown := sorted(each.keys() - _KEYWORDS[dialect] - {"$schema"}):
            return f'"{unknown[0]}"'
        if "$ref" in each and not each["$ref"].startswith("#/$defs/"):
            return "a $ref outside $defs"
        if "format" in each and each["format"] not in _FORMATS:
            return f'the format "{each["format"]}"'
        if dialect != "grammar" and (found := _hosted_obstacle(each, dialect)):
            return found
    if dialect == "anthropic" and _is_recursive(result.get("$defs", {})):
        return "a recursive $ref"
    return None


def _hosted_obstacle(schema: dict[str, Any], dialect: Dialect) -> str | None:
    kinds = schema.get("type", [])
    properties = schema.get("properties", {})
    gives_a_type = {"type", "anyOf", "$ref"}
    if dialect == "anthropic":
        gives_a_type |= {"enum", "const"}
    if not schema.keys() & gives_a_type:
        return 'a value with no "type"'
    if "$ref" in schema and schema.keys() - {"$ref", "$defs"}:
        return "keywords beside a $ref"
    if "object" in kinds and schema.get("additionalProperties") is not False:
        return 'an object without "additionalProperties: false"'
    if "array" in kinds and not isinstance(schema.get("items"), dict):
        return 'an array without "items"'
    if any(isinstance(value, bool) for value in properties.values()):
        return 'a value with no "type"'
    if any(isinstance(value, dict | list) for value in [*schema.get("enum", []), schema.get("const")]):
        return "an object or a list as a constant"
    if dialect == "strict" and properties.keys() - set(schema.get("required", [])):
        return "an optional property"
    if dialect == "anthropic" and schema.get("minItems", 0) > 1:
        return '"minItems" above 1'
    return None


def _is_recursive(definitions: dict[str, Any]) -> bool:
    uses = {
        name: {each["$ref"].split("/")[2] for each in subschemas(schema) if "$ref" in each}
        for name, schema in definitions.items()
    }
    while leaves := [name for name, used in uses.items() if not used & uses.keys()]:
        for name in leaves:
            del uses[name]
    return bool(uses)
