"""A coding agent's conversation is read back from the requests that it made, which are all on record.

Its latest request holds all of it but the reply to that request, and what the calls in that reply gave. Those are on
record by themselves. Everything is read sealed, since an agent must see no credential.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import msgspec

from haltline.protocol import events as ev
from haltline.protocol.messages import Conversation, Round, ToolResult, Turn
from haltline.protocol.wire import is_from_model, messages_of, text_of
from haltline.runs.attempt import Attempt, SentRequest
from haltline.runs.bodies import read_body
from haltline.runs.contents import Contents
from haltline.runs.conversation import words_of

_NOT_RUN = ToolResult(False, "This call was not made, because the work was stopped first.")
_CUT_SHORT = ToolResult(False, "The work was stopped during this call. It may have been done in whole or in part.")


class Entry(NamedTuple):
    kind: Literal["said", "called", "result", "told"]
    text: str


def latest_request(lineage: Sequence[Attempt]) -> tuple[Attempt, SentRequest] | None:
    """Only the agent's main conversation counts, and not a subagent's or a request for a summary."""
    for attempt in reversed(lineage):
        for request in reversed(attempt.requests):
            if request.sent.is_main:
                return attempt, request
    return None


def up_to(attempt: Attempt, request: SentRequest, contents: Contents) -> Conversation:
    """A reply that failed is left out. So is a final one, which a revision's note quotes."""
    assert request.sent.conversation
    body = read_body(request.sent.conversation, contents.sealed_value)
    return Conversation(body, None if attempt.reply else _round_after(attempt, request, contents))


def said_and_done(lineage: Sequence[Attempt], contents: Contents) -> list[Entry]:
    """The entries are in no API's form, so any agent can be told them."""
    entries: list[Entry] = []
    seen: set[tuple[int, Entry]] = set()  # with its place, since each request repeats the conversation so far
    value_of = cache(contents.sealed_value)
    for attempt in lineage:
        note = contents.sealed_text(attempt.started.note) if attempt.started.note else None
        if note:
            entries.append(Entry("told", note))
        requests = [request for request in attempt.requests if request.sent.conversation]
        for request in requests:
            body = read_body(request.sent.conversation or "", value_of)
            for place, entry in _entries(messages_of(body)):
                if (place, entry) not in seen and not (note and note in entry.text):
                    entries.append(entry)
                seen.add((place, entry))
        if attempt.reply:
            entries.append(Entry("said", _ending(attempt, contents)))
        elif requests and (last := _round_after(attempt, requests[-1], contents)):
            entries += _entries_of_round(last)
        elif requests and (answer := requests[-1].received):
            entries.append(Entry("said", words_of(answer, contents)))
    return [entry for entry in entries if entry.text.strip()]


def calls_since(attempt: Attempt, request: SentRequest, contents: Contents) -> list[Entry]:
    """The agent's subagents made these calls after its own last turn, and never reported back."""
    own = _places_of_calls(attempt, request)
    entries = []
    for call in attempt.calls[request.calls_by_then :] if request.received else ():
        if isinstance(call, ev.Called) and call.place not in own:
            entries += [_call(call.tool, contents.sealed_value(call.arguments))]
            entries += [Entry("result", contents.sealed_text(call.output))]
    return entries


def _ending(attempt: Attempt, contents: Contents) -> str:
    assert attempt.reply
    reply = contents.sealed_reply(attempt.reply)
    return contents.sealed_text(attempt.reply) if reply.result is not None or reply.verdict else reply.summary


def _round_after(attempt: Attempt, request: SentRequest, contents: Contents) -> Round | None:
    answer = request.received
    if not (answer and answer.turn) or answer.fault:
        return None
    turn = msgspec.convert(contents.sealed_value(answer.turn), Turn)
    if not turn.calls:
        return None
    results, finished = dict.fromkeys(range(len(turn.calls)), _NOT_RUN), attempt.call_results()
    for place in _places_of_calls(attempt, request):
        call = finished.get(place)
        results[place[1]] = ToolResult(call.ok, contents.sealed_text(call.output)) if call else _CUT_SHORT
    return Round(turn, results)


def _places_of_calls(attempt: Attempt, request: SentRequest) -> list[tuple[int, int]]:
    """A reply's calls are put on record straight after it, if the agent is given it."""
    following = attempt.calls[request.calls_by_then :]
    if not (following and isinstance(following[0], ev.Calling)):
        return []
    return [call.place for call in following if isinstance(call, ev.Calling) and call.place[0] == following[0].place[0]]


def _entries_of_round(last: Round) -> Iterator[Entry]:
    assert last.turn
    yield Entry("said", last.turn.text)
    for index, call in enumerate(last.turn.calls):
        yield _call(call.name, call.arguments)
        yield Entry("result", last.results[index].output)


def _entries(messages: list[dict[str, Any]]) -> Iterator[tuple[int, Entry]]:
    """What comes before the model's first reply is the task, which a new conversation has anyway."""
    has_begun = False
    for place, message in enumerate(messages):
        has_begun = has_begun or is_from_model(message)
        if has_begun and message.get("role") not in ("system", "developer"):
            yield from ((place, entry) for entry in _entries_of_message(message))


def _entries_of_message(message: dict[str, Any]) -> Iterator[Entry]:
    content, kind = message.get("content"), str(message.get("type"))
    if kind.endswith("_call"):
        yield _call(message.get("name", kind), message.get("arguments") or message.get("input"))
    elif kind.endswith("_output") or message.get("role") == "tool":
        yield Entry("result", text_of(message.get("output", content)))
    elif kind != "reasoning":
        for part in content if isinstance(content, list) else [content]:
            yield _entry_of_part(part, is_from_model(message))
    for call in message.get("tool_calls") or ():
        if isinstance(call, dict) and isinstance(function := call.get("function"), dict):
            yield _call(function.get("name"), function.get("arguments"))


def _entry_of_part(part: Any, is_models: bool) -> Entry:
    if isinstance(part, dict) and part.get("type") == "tool_use":
        return _call(part.get("name"), part.get("input"))
    if isinstance(part, dict) and part.get("type") == "tool_result":
        return Entry("result", text_of(part))
    text = text_of(part)
    if is_models:
        return Entry("said", text)
    return Entry("told", "" if text.startswith("<system-reminder>") else text)  # Claude's program talks to its model so


def _call(name: Any, arguments: Any) -> Entry:
    text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
    return Entry("called", f"{name} {text}")
