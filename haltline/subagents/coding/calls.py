"""A coding agent's tool calls are recorded as they pass the relay: a call in a reply, its result in a request."""

from collections.abc import Iterator
from typing import Any

from haltline.protocol import limits
from haltline.protocol.messages import Call, ToolResult
from haltline.protocol.ports import Gate
from haltline.subagents.providers.base import Json


class OpenCalls:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._open: list[tuple[tuple[int, int], Call]] = []

    def announce(self, turn_number: int, calls: list[Call]) -> None:
        for index, call in enumerate(calls):
            self._gate.announce((turn_number, index), call.name, call)
            self._open.append(((turn_number, index), call))

    def settle(self, conversation: list[Json]) -> None:
        """Some servers give the same ids in every turn, so the last result with an id is the one that counts."""
        if not self._open:
            return
        results = {call_id: result for call_id, result in _results(conversation) if isinstance(call_id, str)}
        for place, call in self._open:
            if result := results.get(call.id):
                output = _text(result.get("content", result.get("output")))[: limits.TOOL_RESULT_BYTES]
                self._gate.settle(place, call.name, call, ToolResult(not result.get("is_error"), output))
        self._open = [(place, call) for place, call in self._open if call.id not in results]


def _results(conversation: list[Json]) -> Iterator[tuple[Any, Json]]:
    """Each API has its own form for a tool result. Each result comes after the id of its call."""
    for item in conversation:
        if item.get("role") == "tool":
            yield item.get("tool_call_id"), item
        elif str(item.get("type")).endswith("_output"):
            yield item.get("call_id") or item.get("id"), item
        elif isinstance(item.get("content"), list):
            for part in item["content"]:
                if isinstance(part, dict) and part.get("type") == "tool_result":
                    yield part.get("tool_use_id"), part


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    if "stdout" in content:
        return _text([content["stdout"], content.get("stderr")])
    return _text(content.get("text", f"[{content.get('type')}]"))
