"""A tool's schema, in a form that every provider takes."""

from typing import Any


def offered(schema: dict[str, Any]) -> dict[str, Any]:
    return {**schema, "type": "object", "properties": schema.get("properties", {})}
