"""A coding agent's tool calls are recorded as they pass the relay: a call in a reply, its result in a request.

An agent's subagents have conversations of their own, whose requests come in any order. So repeats are counted along
each conversation: a request takes the count from the reply that it answers, and hands it on to its own reply.
"""

import re
from typing import Any, NamedTuple

from haltline.protocol import limits
from haltline.protocol.messages import Call, Exchange, ToolResult
from haltline.protocol.ports import Gate
from haltline.subagents.coding import decorations
from haltline.subagents.providers.base import Json
from haltline.subagents.repeats import Repeats

_FENCED = re.compile(r"^```[^\n]*\n(.*?)^```", re.DOTALL | re.MULTILINE)


class _OpenReply(NamedTuple):
    number: int
    calls: list[Call]
    repeats: Repeats  # of the replies before it
    outcomes: dict[int, list[Json]]  # the results so far, by the index of their call


class OpenCalls:
    def __init__(self, gate: Gate, max_repeats: int) -> None:
        self._gate, self._max_repeats = gate, max_repeats
        self._open: list[_OpenReply] = []
        self._before_words: dict[str, Repeats] = {}  # for each reply without calls, by its text

    def announce(self, turn_number: int, answer: Exchange, repeats: Repeats) -> None:
        """`repeats` is what `settle` gave for the request that this answers."""
        if answer.turn:
            for index, call in enumerate(answer.turn.calls):
                self._gate.announce((turn_number, index), call.name, call)
            self._open.append(_OpenReply(turn_number, answer.turn.calls, repeats, {}))
        elif answer.text:
            self._before_words[answer.text.strip()] = repeats

    def settle(self, conversation: list[Json]) -> Repeats:
        """The results that a request brings are recorded. If they complete a loop, it raises Faulted."""
        results = _results(conversation) if self._open else {}
        for reply in self._open:
            self._record(reply, results)
        answered = [reply for reply in self._open if len(reply.outcomes) == len(reply.calls)]
        self._open = [reply for reply in self._open if len(reply.outcomes) < len(reply.calls)]
        return self._count_calls(answered[-1]) if answered else self._count_words(conversation)

    def _record(self, reply: _OpenReply, results: dict[str, list[Json]]) -> None:
        for index, call in enumerate(reply.calls):
            if index not in reply.outcomes and (found := results.get(call.id)):
                reply.outcomes[index] = found
                is_ok = not any(result.get("is_error") for result in found)
                outcome = ToolResult(is_ok, _text(_contents(found))[: limits.TOOL_RESULT_BYTES])
                self._gate.settle((reply.number, index), call.name, call, outcome)

    def _count_calls(self, reply: _OpenReply) -> Repeats:
        outcomes = []
        for index, call in enumerate(reply.calls):
            contents = _contents(reply.outcomes[index])
            output = _text(contents)
            if decorations.is_a_wait(call, output):
                return Repeats()
            outcomes.append((decorations.bare_call(call), [decorations.bare_output(output), _files(contents)]))
        return reply.repeats.after(outcomes, self._max_repeats)

    def _count_words(self, conversation: list[Json]) -> Repeats:
        """Some agents have the model write a command as text, usually in a fence, and answer with its output."""
        words, response = last_words_and_response(conversation)
        if not response or words not in self._before_words:
            return Repeats()
        command = Call("", "", "".join(_FENCED.findall(words)).strip() or words)
        return self._before_words.pop(words).after([(command, response)], self._max_repeats)


def last_words_and_response(conversation: list[Json]) -> tuple[str, str]:
    """They are the model's last message and the agent's response to it. Both are empty if that is a tool's result."""
    for place in reversed(range(len(conversation))):
        if conversation[place].get("role") == "assistant":
            after = conversation[place + 1 :]
            if _results(after):
                break
            response = _text([message.get("content") for message in after if message.get("role") == "user"])
            return _text(conversation[place].get("content")).strip(), response
    return "", ""


def _contents(results: list[Json]) -> list[Any]:
    return [result.get("content", result.get("output")) for result in results]


def _files(content: Any) -> list[Any]:
    """Two pictures read alike as text, and may still differ."""
    if isinstance(content, list):
        return [file for part in content for file in _files(part)]
    if not isinstance(content, dict):
        return []
    return [content[key] for key in ("source", "image_url", "file_data", "file") if key in content]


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
