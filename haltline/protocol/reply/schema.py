"""The reply's schema is built here, both to be shown to a model and to be enforced by a provider."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from haltline.protocol.dialects.schema_limits import SchemaLimits
from haltline.protocol.paths import is_one_file
from haltline.protocol.reply.schemas.fitting import fitted
from haltline.protocol.reply.schemas.sizes import excess
from haltline.protocol.reply.schemas.walk import Unfit, closed_object, subschemas

_ANY_PATH = ("./",)


def reply_schema(
    result: Any, allowed: Sequence[str], *, review: bool, all_required: bool, limits: SchemaLimits | None = None
) -> dict[str, Any]:
    """The schema has only the keys that this brief can use. `result` is None if it has no output schema.

    The `limits` shape haltline's own keys, and leave `result` as it is.
    """
    text = {"type": "string"}
    keys: dict[str, Any] = {"summary": text}
    shared: dict[str, Any] = {}
    if allowed:
        keys["files"] = {"type": "array", "items": {"anyOf": _entries(allowed, limits)}}
    if review:
        keys["findings"] = {"type": "array", "items": text}
        keys["verdict"] = {**text, "enum": ["approve", "reject"]}
    if result is not None:
        keys["result"], shared = _embedded(result)
    required = None if all_required else list(keys)
    return closed_object({**keys, "blocked": {"type": ["string", "null"]}}, required) | shared


class Constraint:
    def __init__(self, result: Any, limits: SchemaLimits, *, files: bool, review: bool) -> None:
        self._result, self._limits, self._review = result, limits, review
        self.obstacle: str | None  # what the provider cannot express
        self.rule: str | None = "size"  # which the obstacle breaks
        try:
            if result is not None:
                self._result = fitted(result, limits)
            self.obstacle = excess(self._whole(_ANY_PATH if files else ()), limits)
        except Unfit as unfit:
            self.obstacle, self.rule = str(unfit), unfit.rule

    def schema(self, allowed: Sequence[str]) -> dict[str, Any]:
        """An obstacle takes nothing out of the output schema, since the provider has the last word.

        Paths that would go beyond a limit are not listed. The task names them, and a stray one is out of scope.
        """
        whole = self._whole(allowed)
        if allowed and not self.obstacle and excess(whole, self._limits):
            return self._whole(_ANY_PATH)
        return whole

    def _whole(self, allowed: Sequence[str]) -> dict[str, Any]:
        limits = self._limits
        return reply_schema(self._result, allowed, review=self._review, all_required=limits.all_required, limits=limits)


def in_key_order(entry: dict[str, Any], limits: SchemaLimits | None) -> dict[str, Any]:
    """An entry of `files` gets its keys in the order in which the provider has a model write them.

    Where no two kinds of entry may start alike, a whole file keeps its path first, since it is the longest to write.
    """
    if not limits or not limits.distinct_first_keys:
        return entry
    order = ("old", "new", "delete", "path", "content")
    return {key: entry[key] for key in order if key in entry} | entry


def _entries(allowed: Sequence[str], limits: SchemaLimits | None) -> list[dict[str, Any]]:
    text = {"type": "string"}
    exact = all(map(is_one_file, allowed))
    path = {**text, "enum": list(allowed)} if exact else text
    true: dict[str, Any] = {"type": "boolean", "enum": [True]}
    if limits and not limits.booleans_in_enums:
        del true["enum"]
    shapes: list[dict[str, Any]] = [{"content": text}, {"old": text, "new": text}, {"delete": true}]
    return [closed_object(in_key_order({"path": path, **shape}, limits)) for shape in shapes]


def _embedded(result: Any) -> tuple[Any, dict[str, Any]]:
    """The schema is reworded to stand under `result`. It comes with the definitions that move to the root."""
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
