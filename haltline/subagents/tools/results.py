"""Tool results, sorted into the categories that decide how each is treated."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from haltline.protocol.limits import MB, TOOL_RESULT_BYTES
from haltline.protocol.messages import Tool, ToolResult

_CATEGORIES = ("transient", "validation", "business", "permission")
_FIELDS = ("errorCategory", "isRetryable", "description", "customerMessage")


def success(text: str) -> ToolResult:
    return ToolResult(True, bounded(text) if text.strip() else "(the call succeeded, and returned nothing)")


def invalid(description: str) -> ToolResult:
    return _structured({"errorCategory": "validation", "isRetryable": False, "description": description})


def unanswered(description: str) -> ToolResult:
    description += "; the call may or may not have taken effect"
    return ToolResult(False, json.dumps({"errorCategory": "no_answer", "description": description}), "no_answer", True)


def failure(text: str, carriers: Iterable[Any] = ()) -> ToolResult:
    """A result with isError. Its fields may be in any of `carriers`, or in the text as JSON."""
    parsed = None
    with suppress(ValueError, RecursionError):  # a server's SDK may put words of its own before the JSON
        parsed = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    for carrier in (*carriers, parsed):
        if not isinstance(carrier, dict):
            continue
        category = str(carrier.get("errorCategory")).lower()
        if category not in _CATEGORIES:
            continue
        is_in_text = carrier is parsed
        if is_in_text:
            fields = dict(carrier)
        else:
            fields = {key: value for key, value in carrier.items() if key in _FIELDS}
            if text and text != carrier.get("description"):
                fields["details"] = text
        return _structured({**fields, "errorCategory": category})
    return ToolResult(False, bounded(text) or "the tool failed, and gave no reason")


def may_retry(result: ToolResult, tool: Tool) -> bool:
    if result.category == "no_answer":
        return tool.read_only or tool.idempotent
    return result.category == "transient" and _fields(result).get("isRetryable") is not False


def description(result: ToolResult) -> str:
    fields = _fields(result)
    return str(fields.get("description") or fields.get("details") or result.output)


def bounded(text: str) -> str:
    data = text.encode(errors="replace")
    if len(data) <= TOOL_RESULT_BYTES:
        return data.decode()
    kept = data[:TOOL_RESULT_BYTES].decode(errors="ignore")
    return f"{kept}\n[cut: the result had {len(data):,} bytes, and the limit is {TOOL_RESULT_BYTES // MB} MB]"


def _structured(fields: dict[str, Any]) -> ToolResult:
    category = fields["errorCategory"]
    text = bounded(json.dumps(fields, ensure_ascii=False))
    return ToolResult(False, text, category, category in ("transient", "permission"))


def _fields(result: ToolResult) -> dict[str, Any]:
    try:
        return dict(json.loads(result.output))
    except ValueError:  # it was cut
        return {"isRetryable": False}
