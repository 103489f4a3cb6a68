"""A coding agent writes its own requests. These functions read their messages, in any of the three APIs."""

from typing import Any


def messages_of(body: dict[str, Any]) -> list[dict[str, Any]]:
    messages = body.get("input", body.get("messages"))
    return messages if isinstance(messages, list) else []


def is_from_model(message: dict[str, Any]) -> bool:
    kind = str(message.get("type"))
    return message.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def text_of(content: Any) -> str:
    """The content may be a message, a part of one, or a list of either. What is not text is passed over."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        return text_of(content.get("text") or content.get("content"))
    return content if isinstance(content, str) else ""
