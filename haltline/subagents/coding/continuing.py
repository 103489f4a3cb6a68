"""An agent's program starts anew each time, and its model's conversation goes on all the same.

The program opens with a prompt of its own, with today's date, paths and git status. In each request the relay takes
that opening out, and puts the earlier conversation in its place, with the system prompt and the tools as they were. So
the provider's cache holds, and nothing depends on what the program keeps on disk, or when it writes that.

A request that does not begin with the opening is left as it is. It is a subagent's, or the program has since had the
conversation summarised.
"""

import json
from collections.abc import Mapping
from copy import deepcopy
from itertools import takewhile

from haltline.protocol.messages import Conversation, Round
from haltline.protocol.wire import is_from_model, messages_of, text_of
from haltline.subagents.providers.base import Json, text_part

_MARK = "cache_control"
_KEPT_FIELDS = ("system", "instructions", "prompt_cache_key", "metadata")  # the last two choose a provider's cache
_OF_SUBAGENTS = ("x-claude-code-agent-id", "x-openai-subagent", "x-codex-parent-thread-id")
_ANSWERED_CALLS = ("function_call", "custom_tool_call")  # of the Responses API. Others have results that are not text


def is_main(headers: Mapping[str, str]) -> bool:
    """Both programs say in their headers when a request is a subagent's, or is for a summary or another side task."""
    if any(name in headers for name in _OF_SUBAGENTS) or headers.get("x-claude-code-request-class", "main") != "main":
        return False
    try:
        return bool(json.loads(headers.get("x-codex-turn-metadata", "{}")).get("request_kind", "turn") == "turn")
    except (ValueError, AttributeError):
        return False


class Continuation:
    def __init__(self, earlier: Conversation) -> None:
        self._body = earlier.body
        self._key = "input" if "input" in earlier.body else "messages"
        self._messages = _as_items(earlier) if self._key == "input" else _as_messages(earlier)
        self._opening: list[str] | None = None

    def applied(self, asked: Json, *, is_main: bool) -> Json:
        messages = messages_of(asked)
        opening = list(takewhile(lambda message: not is_from_model(message), messages))
        texts = [text_of(message) for message in opening]
        if is_main and self._opening is None:
            self._opening = texts
        if texts != self._opening or _is_lite(asked) != _is_lite(self._body):
            return asked
        earlier = deepcopy(self._messages)  # what is done to a request later is done in place
        if marks := [block[_MARK] for block in _blocks(opening) if _MARK in block]:
            _last_of_user(earlier)["content"][-1][_MARK] = marks[-1]
        body = asked | {key: deepcopy(self._body[key]) for key in _KEPT_FIELDS if key in self._body}
        if tools := asked.get("tools"):
            known = {_name(tool) for tool in self._body.get("tools", [])}
            body["tools"] = deepcopy(self._body.get("tools", [])) + [tool for tool in tools if _name(tool) not in known]
        return body | {self._key: [*earlier, *messages[len(opening) :]]}


def _as_messages(earlier: Conversation) -> list[Json]:
    messages: list[Json] = deepcopy(earlier.body["messages"])
    for block in _blocks(messages):
        block.pop(_MARK, None)  # a request may have only four, and the program sets its own
    if (last := earlier.last) and last.turn and last.turn.native:
        results = [
            {"tool_use_id": call.id, "type": "tool_result", "content": result.output, "is_error": not result.ok}
            for call, result in zip(last.turn.calls, last.results.values(), strict=True)
        ]
        messages += [{"role": "assistant", "content": last.turn.native}, {"role": "user", "content": results}]
    # The note joins the user's last message, since only the model may speak after a system message.
    message = _last_of_user(messages)
    content = message["content"]
    message["content"] = [*([text_part(content)] if isinstance(content, str) else content), text_part(earlier.note)]
    return messages


def _as_items(earlier: Conversation) -> list[Json]:
    note = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": earlier.note}]}
    return [*earlier.body["input"], *(_items_of_round(earlier.last) if earlier.last else ()), note]


def _items_of_round(last: Round) -> list[Json]:
    """A turn with a call that cannot be answered here is left out, and so is asked for again."""
    assert last.turn
    items: list[Json] = last.turn.native or []
    calls = [item for item in items if item["type"].endswith("_call")]
    if any(call["type"] not in _ANSWERED_CALLS for call in calls):
        return []
    outputs = {call.id: last.results[index].output for index, call in enumerate(last.turn.calls)}
    return items + [
        {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": outputs[call["call_id"]]}
        for call in calls
    ]


def _blocks(messages: list[Json]) -> list[Json]:
    contents = (message.get("content") for message in messages)
    return [block for content in contents if isinstance(content, list) for block in content if isinstance(block, dict)]


def _last_of_user(messages: list[Json]) -> Json:
    return next(message for message in reversed(messages) if message.get("role") == "user")


def _name(tool: Json) -> str:
    return str(tool.get("name") or tool.get("type"))


def _is_lite(body: Json) -> bool:
    """Responses Lite has the tools among the messages, so neither form can go on from the other."""
    return any(item.get("type") == "additional_tools" for item in messages_of(body))
