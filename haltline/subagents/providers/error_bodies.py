"""Each service has its own places for the parts of an error: its codes, its reason, and how long to wait."""

import json
import re
from typing import Any


def error_in(body: str) -> Any:
    """Providers send the error bare, under "error", or as the first item of a list."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return None
    if isinstance(document, list) and document:
        document = document[0]
    if not isinstance(document, dict):
        return None
    return document.get("error") or document


def codes_of(error: Any) -> list[str]:
    if not isinstance(error, dict):
        return []
    details = error["details"] if isinstance(error.get("details"), dict) else {}
    given = [error.get("code"), error.get("error_code"), details.get("error_code"), error.get("type")]
    for detail in _objects(error.get("details")):  # Google's
        given.append(detail.get("reason"))
        if any("PerDay" in str(each.get("quotaId")) for each in _objects(detail.get("violations"))):
            given.append("daily_quota")
    return [str(code) for code in given if code is not None]


def message_of(error: Any) -> str:
    """The service's reason is followed by that of the service behind it."""
    own = _own_message(error)
    if not isinstance(error, dict) or not isinstance(error.get("metadata"), dict):
        return own
    raw = error["metadata"].get("raw")  # OpenRouter's: a text, or the body that it was given
    if raw and not isinstance(raw, str):
        raw = json.dumps(raw)
    upstream = raw and (_own_message(error_in(raw)) or raw)
    return ": ".join(filter(None, (own, upstream)))


def wait_of(error: Any) -> float | None:
    """Google says how long to wait in the body, as in "58s", and sends no Retry-After."""
    details = error.get("details") if isinstance(error, dict) else None
    for detail in _objects(details):
        if found := re.fullmatch(r"(\d{1,9}(\.\d+)?)s", str(detail.get("retryDelay"))):
            return float(found[1])
    return None


def _own_message(error: Any) -> str:
    message = error
    if isinstance(error, dict):
        message = error.get("message") or error.get("Message") or error.get("detail")
    if isinstance(message, dict):  # Mistral's
        message = message.get("detail") or message.get("message")
    if isinstance(message, list):
        return "; ".join(_complaint(each) for each in _objects(message) if "msg" in each)
    return message if isinstance(message, str) else ""


def _complaint(entry: dict[str, Any]) -> str:
    """Pydantic writes a validation error as entries like this. Their copy of the input is left out."""
    place = entry.get("loc")
    if not isinstance(place, list):
        return str(entry["msg"])
    return f"{'.'.join(map(str, place)).removeprefix('body.')}: {entry['msg']}"


def _objects(items: Any) -> list[dict[str, Any]]:
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []
