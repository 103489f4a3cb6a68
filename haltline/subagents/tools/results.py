"""Tool results are sorted into the categories that decide how each is treated."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from haltline.protocol.limits import MB, TOOL_RESULT_BYTES
from haltline.protocol.messages import Tool, ToolResult

_CATEGORIES = ("transient", "validation", "business", "permission")
_FIELDS = ("errorCategory", "isRetryable", "description", "customerMessage")


def success(text: str) -> ToolResult:
    return ToolResult(True, bounded(text) if text.strip() else "(the call succeeded, and returned nothing)")


def with_data(texts: Sequence[str], data: Any) -> str:
    if data is not None and not _repeats(texts, data):
        texts = [*texts, json.dumps(data, ensure_ascii=False)]
    return "\n".join(texts)


def invalid(description: str) -> ToolResult:
    return _structured({"errorCategory": "validation", "isRetryable": False, "description": description})


def denied(description: str) -> ToolResult:
    return _structured({"errorCategory": "permission", "isRetryable": False, "description": description})


def unanswered(description: str) -> ToolResult:
    description += "; the call may or may not have taken effect"
    return ToolResult(False, json.dumps({"errorCategory": "no_answer", "description": description}), "no_answer", True)


def failure(texts: Sequence[str], data: Any = None, meta: Any = None) -> ToolResult:
    """A result with isError may have its fields in its structured content, in its `_meta`, or in its text as JSON."""
    text = "\n".join(texts)
    in_text, other_words = _json_in(text)
    if _category(data):
        fields, details = dict(data), text
        if in_text == data:
            details = other_words
    elif _category(meta):
        fields = {key: value for key, value in meta.items() if key in _FIELDS}  # the rest is not meant for a model
        details = with_data(texts, data)
    elif _category(in_text):
        fields, details = dict(in_text), other_words
        if data is not None and not _repeats(texts, data):
            details = with_data([other_words], data).strip()
    else:
        return ToolResult(False, bounded(with_data(texts, data)) or "the tool failed, and gave no reason")
    if details and details != fields.get("description"):
        fields["details"] = [fields["details"], details] if "details" in fields else details
    return _structured({**fields, "errorCategory": _category(fields)})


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


def _category(carrier: Any) -> str | None:
    if not isinstance(carrier, dict):
        return None
    category = str(carrier.get("errorCategory")).lower()
    return category if category in _CATEGORIES else None


def _json_in(text: str) -> tuple[Any, str]:
    """The first JSON object in a text is parted from the words around it, which a server's SDK may have added."""
    with suppress(ValueError, RecursionError):
        start = text.index("{")
        found, end = json.JSONDecoder().raw_decode(text, start)
        return found, (text[:start] + text[end:]).strip()
    return None, text


def _repeats(texts: Sequence[str], data: Any) -> bool:
    """SDKs send a returned value both ways. One that is no object goes under "result", and a list as many texts."""
    if not texts:
        return False
    values = [_parsed(text) for text in texts]
    if data in values:
        return True
    if not isinstance(data, dict) or data.keys() != {"result"}:
        return False
    return data["result"] in (*texts, *values, list(texts), values)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _structured(fields: dict[str, Any]) -> ToolResult:
    category = fields["errorCategory"]
    text = bounded(json.dumps(fields, ensure_ascii=False))
    return ToolResult(False, text, category, category in ("transient", "permission"))


def _fields(result: ToolResult) -> dict[str, Any]:
    try:
        return dict(json.loads(result.output))
    except ValueError:  # it was cut
        return {"isRetryable": False}
