"""These functions tell the branches of a union apart. Every root here has gathered definitions."""

from itertools import combinations
from typing import Any

from haltline.protocol.reply.schemas.walk import Schema, Unfit, followed, subschemas, types_of

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def type_of(value: Any) -> str:
    return _TYPES.get(type(value), "null")


def constants(schema: Schema) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def are_exclusive(branches: list[Any], root: Schema) -> bool:
    """Branches are exclusive if it is certain that no value fits two. Then `oneOf` means the same as `anyOf`."""
    pairs = combinations([followed(branch, root) for branch in branches], 2)
    return all(_differ(a, b) or _differ_in_a_key(a, b, root) or _differ_in_a_key(b, a, root) for a, b in pairs)


def _differ(a: Schema, b: Schema) -> bool:
    if _kinds(a) and _kinds(b) and _kinds(a).isdisjoint(_kinds(b)):
        return True
    ours, theirs = constants(a), constants(b)
    return ours is not None and theirs is not None and not any(value in theirs for value in ours)


def _kinds(schema: Schema) -> set[str]:
    return {"number" if kind == "integer" else kind for kind in types_of(schema)}


def _differ_in_a_key(a: Schema, b: Schema, root: Schema) -> bool:
    if _kinds(a) & _kinds(b) != {"object"}:
        return False
    ours, theirs = a.get("properties", {}), b.get("properties", {})
    is_closed = b.get("additionalProperties") is False and "patternProperties" not in b
    for key in a.get("required", []):
        if key not in theirs and is_closed:
            return True
        if _differ(followed(ours.get(key), root), followed(theirs.get(key), root)):
            return True
    return False


def give_distinct_first_keys(root: Schema) -> None:
    """A tag, or a key of its own, moves to the front of each object that needs it. This can raise Unfit."""
    branches = [[followed(branch, root) for branch in each.get("anyOf", [])] for each in subschemas(root)]
    unions = [[branch for branch in union if branch.get("properties")] for union in branches]
    for objects in unions:
        if _first_keys_clash(objects, root):
            for each in objects:
                _lead_with_distinct_key(each, [other for other in objects if other is not each], root)
    if any(_first_keys_clash(objects, root) for objects in unions):  # checked last, since unions can share an object
        raise Unfit("a union of objects that no first key tells apart")


def _first_keys_clash(objects: list[Schema], root: Schema) -> bool:
    firsts = [next(iter(each["properties"].items())) for each in objects]
    return any(
        key == other_key and not _differ(followed(value, root), followed(other_value, root))
        for (key, value), (other_key, other_value) in combinations(firsts, 2)
    )


def _lead_with_distinct_key(schema: Schema, others: list[Schema], root: Schema) -> None:
    for key, value in schema["properties"].items():
        rivals = [other["properties"][key] for other in others if key in other["properties"]]
        if all(_differ(followed(value, root), followed(rival, root)) for rival in rivals):
            schema["properties"] = {key: value, **schema["properties"]}
            schema["required"] = [name for name in schema["properties"] if name in schema.get("required", [])]
            return
