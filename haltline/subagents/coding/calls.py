"""A coding agent's tool calls are recorded as they pass the relay: a call in a reply, its result in a request."""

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
        if not self._open:
            return
        results = _results(conversation)
        for place, call in self._open:
            if found := results.get(call.id):
                output = _text([result.get("content", result.get("output")) for result in found])
                is_ok = not any(result.get("is_error") for result in found)
                self._gate.settle(place, call.name, call, ToolResult(is_ok, output[: limits.TOOL_RESULT_BYTES]))
        self._open = [(place, call) for place, call in self._open if call.id not in results]


def _results(conversation: list[Json]) -> dict[str, list[Json]]:
    """The results are listed by the id of their call. Each API has its own form for them.

    Some servers give the same ids in every turn, so only the last call with an id counts. In the Responses API one call
    may have several results, as when Codex's `exec` reports while it runs.
    """
    results: dict[str, list[Json]] = {}
    for item in conversation:
        kind, call_id = str(item.get("type")), str(item.get("call_id") or item.get("id"))
        if item.get("role") == "tool":
            results[str(item.get("tool_call_id"))] = [item]
        elif kind.endswith("_call"):
            results.pop(call_id, None)
        elif kind.endswith("_output"):
            results.setdefault(call_id, []).append(item)
        elif isinstance(item.get("content"), list):
            for part in item["content"]:
                if isinstance(part, dict) and part.get("type") == "tool_result":
                    results[str(part.get("tool_use_id"))] = [part]
    return results


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    if "stdout" in content:
        return _text([content["stdout"], content.get("stderr")])
    return _text(content.get("text", f"[{content.get('type')}]"))
