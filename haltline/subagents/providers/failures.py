"""A provider's failure, classified by its status and its codes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from haltline.protocol.faults import Fault, Kind, fault

_GATEWAY = {502, 504, *range(520, 528)}
_TRANSPORT = {408: "timeout", 429: "rate_limit", 500: "server_error", 503: "unavailable", 529: "overloaded"}
_PROVIDER = {401: "key", 402: "quota", 403: "permission", 404: "not_found", 413: "too_large"}
_CODES: dict[str, tuple[Kind, str]] = {
    "json_validate_failed": ("invalid_json", "provider_reported"),
    "output_parse_failed": ("invalid_json", "provider_reported"),
    "tool_use_failed": ("invalid_json", "provider_reported"),
    "insufficient_quota": ("provider_error", "quota"),
    "billing_error": ("provider_error", "quota"),
    "context_length_exceeded": ("provider_error", "too_large"),
    "exceed_context_size_error": ("provider_error", "too_large"),
    "content_filter": ("refused", "content_filter"),
    "content_policy_violation": ("refused", "content_filter"),
    "bio_policy": ("refused", "content_filter"),
    "misalignment_policy_violation": ("refused", "content_filter"),
}
_IN_STREAM = {"overloaded_error": "overloaded", "server_is_overloaded": "overloaded", "503": "overloaded"}
_IN_STREAM |= {"529": "overloaded", "429": "rate_limit", "rate_limit_error": "rate_limit"}
_IN_STREAM |= {"rate_limit_exceeded": "rate_limit"}

# The one use of message text, and it can only turn a retry into a halt: llama.cpp and Ollama answer 500 when the
# model's output does not parse.
MALFORMED_OUTPUT = ("failed to parse tool call", "failed to parse input at pos", "error parsing tool call")


def of_status(status: int, body: str) -> Fault:
    error: Any = None
    with suppress(ValueError, RecursionError):
        error = json.loads(body)
        error = error[0] if isinstance(error, list) and error else error
        error = error.get("error") or error if isinstance(error, dict) else None
    message = f"HTTP {status}" + (f": {said}" if (said := _said(error)) else "")
    if status in _GATEWAY:
        return fault("gateway_error", f"http_{status}", message)
    if found := _by_code(error, message):
        return found
    if status in _TRANSPORT:
        return fault("transport_error", _TRANSPORT[status], message)
    if 300 <= status < 400:
        return fault("provider_error", "redirect", f"HTTP {status}: a redirect, which is not followed")
    if 400 <= status < 500:
        return fault("provider_error", _PROVIDER.get(status, "bad_request"), message)
    return fault("internal_error", f"http_{status}", message)


def of_error_object(error: Any, *, in_stream: bool) -> Fault:
    """An error that came under a 200. `in_stream` is false if a finish reason came with it."""
    message = f"an error inside a 200: {_said(error) or 'no message'}"
    if found := _by_code(error, message):
        return found
    if in_stream and (cause := next((_IN_STREAM[code] for code in _codes(error) if code in _IN_STREAM), None)):
        return fault("transport_error", cause, message)
    return fault("gateway_error", "error_object", message)


def is_billed(status: int, failure: Fault) -> bool:
    """A request that was turned away at the door cost nothing. Any other may have."""
    turned_away = (300 <= status < 500 and status != 408) or status in (503, 529)
    return not turned_away or failure.category == "logical"


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) / scale) < 10**9:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        when = parsedate_to_datetime(headers["retry-after"])
        return min(10**9, max(0.0, (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds()))
    return None


def _by_code(error: Any, message: str) -> Fault | None:
    for code in _codes(error):
        if code.endswith("spend_limit_reached"):
            return fault("provider_error", "quota", message)
        if code in _CODES:
            kind, cause = _CODES[code]
            with suppress(KeyError, TypeError, ValueError, RecursionError):
                json.loads(error["failed_generation"])  # it parsed, so the schema is what it broke
                kind = "invalid_schema" if kind == "invalid_json" else kind
            return fault(kind, cause, message)
    if any(words in message.lower() for words in MALFORMED_OUTPUT):
        return fault("invalid_json", "provider_reported", message)
    return None


def _codes(error: Any) -> list[str]:
    if not isinstance(error, dict):
        return []
    details = error["details"] if isinstance(error.get("details"), dict) else {}
    given = (error.get("code"), error.get("error_code"), details.get("error_code"), error.get("type"))
    return [str(code) for code in given if code is not None]


def _said(error: Any) -> str:
    said = error.get("message") or error.get("detail") if isinstance(error, dict) else error
    return said if isinstance(said, str) else ""
