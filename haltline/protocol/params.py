"""A brief's `params` are laid over a request as a JSON merge patch (RFC 7396), so a null removes its field."""

from collections.abc import Mapping
from typing import Any


def overlaid(body: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """A mapping keeps the request's other keys, unless it names another `type`, to which they would not belong."""
    merged = dict(body)
    for key, given in params.items():
        if given is None:
            merged.pop(key, None)
        elif isinstance(given, dict):
            own = merged.get(key)
            is_same_kind = isinstance(own, dict) and given.get("type") in (None, own.get("type"))
            merged[key] = overlaid(merged[key] if is_same_kind else {}, given)
        else:
            merged[key] = given
    return merged
