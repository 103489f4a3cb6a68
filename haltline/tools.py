"""Authors of MCP servers can return failures that haltline tells apart."""

from typing import Literal

from mcp.types import CallToolResult, TextContent

__all__ = ["tool_error"]


def tool_error(
    category: Literal["transient", "validation", "business", "permission"],
    description: str,
    *,
    customer_message: str | None = None,
    retryable: bool | None = None,
) -> CallToolResult:
    """A tool returns this result when it fails. Only a transient failure is retried, unless `retryable` is False."""
    if category not in ("transient", "validation", "business", "permission"):
        raise ValueError(f"{category!r} is not one of transient, validation, business and permission")
    fields = {
        "errorCategory": category,
        "isRetryable": category == "transient" and retryable is not False,
        "description": description,
        **({"customerMessage": customer_message} if customer_message else {}),
    }
    return CallToolResult(
        is_error=True, content=[TextContent(type="text", text=description)], structured_content=fields
    )
