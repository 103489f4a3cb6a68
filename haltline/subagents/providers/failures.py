"""A provider's failure is classified by its status and its codes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from haltline.protocol.dialects.table import DIALECTS
from haltline.protocol.faults import Fault, Kind, fault
from haltline.subagents.providers.error_bodies import codes_of, error_in, message_of

_GATEWAY = {502, 504, *range(520, 528)}
_TRANSPORT = {408: "timeout", 429: "rate_limit", 500: "server_error", 503: "unavailable", 529: "overloaded"}
_PROVIDER = {401: "key", 402: "quota", 403: "permission", 404: "not_found", 413: "too_large"}
_CODES: dict[str, tuple[Kind, str]] = {
    "json_validate_failed": ("invalid_json", "provider_reported"),
    "output_parse_failed": ("invalid_json", "provider_reported"),
    "tool_use_failed": ("invalid_json", "provider_reported"),
    "insufficient_quota": ("provider_error", "quota"),
    "billing_error": ("provider_error", "quota"),
    "daily_quota": ("provider_error", "quota"),
    "API_KEY_INVALID": ("provider_error", "key"),  # Google's, with status 400
    "context_length_exceeded": ("provider_error", "too_large"),
    "exceed_context_size_error": ("provider_error", "too_large"),
    "request_too_large": ("provider_error", "too_large"),
    "string_above_max_length": ("provider_error", "too_large"),
    "content_filter": ("refused", "content_filter"),
    "content_policy_violation": ("refused", "content_filter"),
    "bio_policy": ("refused", "content_filter"),
    "misalignment_policy_violation": ("refused", "content_filter"),
}
_IN_STREAM = {"overloaded_error": "overloaded", "server_is_overloaded": "overloaded", "503": "overloaded"}
_IN_STREAM |= {"529": "overloaded", "429": "rate_limit", "rate_limit_error": "rate_limit"}
_IN_STREAM |= {"rate_limit_exceeded": "rate_limit"}
_IN_STREAM |= {"throttlingException": "rate_limit", "serviceUnavailableException": "overloaded"}  # Bedrock

# There are three uses of message text. Only the first turns a halt into a wait, and no model has run by then.
# Anthropic limits the new output schemas of a minute, and answers the excess with a plain 400.
_TOO_MANY_SCHEMAS = "grammar compilation rate limit exceeded"
# Some servers answer 500 when the model's output does not parse. Few plans name their dialect, so all are looked for.
MALFORMED_OUTPUT = tuple(words for row in DIALECTS.values() for words in row.malformed_output)
# Most services have no code for a request that is too long for the model.
TOO_LONG = (
    "prompt is too long",  # Anthropic
    "exceed context limit",  # Anthropic, when the input and max_tokens together do
    "input is too long",  # Bedrock
    "exceeds the context window",  # OpenAI's Responses
    "maximum context length",  # OpenRouter, vLLM, Mistral, DeepSeek
    "maximum model length",  # vLLM
    "maximum prompt length",  # xAI
    "exceeds the maximum number of tokens",  # Gemini
    "reduce the length of the messages",  # Groq
    "longer than the model's context length",  # Together
    "exceeds the available context size",  # llama.cpp
    "exceeds the context length",  # Ollama
)


def of_status(status: int, body: str, error_type: str = "") -> Fault:
    """`error_type` is from a header, which is where Bedrock puts it."""
    error = error_in(body)
    message = f"HTTP {status} ({error_type})" if error_type else f"HTTP {status}"
    if detail := message_of(error):
        message += f": {detail}"
    if status in _GATEWAY:
        return fault("gateway_error", f"http_{status}", message)
    if found := _by_code(error, message):
        return found
    if status in (400, 422, 500) and _says_too_long(error):
        return fault("provider_error", "too_large", message)
    if status in _TRANSPORT:
        return fault("transport_error", _TRANSPORT[status], message)
    if 300 <= status < 400:
        return fault("provider_error", "redirect", f"HTTP {status}: a redirect, which is not followed")
    if 400 <= status < 500:
        return fault("provider_error", _PROVIDER.get(status, "bad_request"), message)
    return fault("internal_error", f"http_{status}", message)


def of_error_object(error: Any, *, in_stream: bool) -> Fault:
    """An error can come under a 200. `in_stream` is false if a finish reason came with it."""
    message = f"an error inside a 200: {message_of(error) or 'no message'}"
    if found := _by_code(error, message):
        return found
    if in_stream:
        for code in codes_of(error):
            if code in _IN_STREAM:
                return fault("transport_error", _IN_STREAM[code], message)
    if _says_too_long(error):
        return fault("provider_error", "too_large", message)
    if "validationException" in codes_of(error):  # Bedrock's 400
        return fault("provider_error", "bad_request", message)
    return fault("gateway_error", "error_object", message)


def is_billed(status: int, failure: Fault) -> bool:
    """A request that was turned away at the door cost nothing. Any other may have."""
    turned_away = (300 <= status < 500 and status != 408) or status in (503, 529)
    return not turned_away or failure.category == "logical"


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            seconds = float(headers[name]) / scale
            if 0 <= seconds < 10**9:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        when = parsedate_to_datetime(headers["retry-after"])
        wait = when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)
        return min(10**9, max(0.0, wait.total_seconds()))
    return None


def _by_code(error: Any, message: str) -> Fault | None:
    for code in codes_of(error):
        if code.endswith("spend_limit_reached"):
            return fault("provider_error", "quota", message)
        if code in _CODES:
            kind, cause = _CODES[code]
            if kind == "invalid_json" and _is_json(error.get("failed_generation")):
                kind = "invalid_schema"  # it parsed, so the schema is what it broke
            return fault(kind, cause, message)
    if any(words in message.lower() for words in MALFORMED_OUTPUT):
        return fault("invalid_json", "provider_reported", message)
    if _TOO_MANY_SCHEMAS in message.lower():
        return fault("transport_error", "rate_limit", message)
    return None


def _says_too_long(error: Any) -> bool:
    said = message_of(error).lower()
    return any(words in said for words in TOO_LONG)


def _is_json(text: Any) -> bool:
    try:
        json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return False
    return True
