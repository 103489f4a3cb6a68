"""The output for a coding agent's request is judged, and only then turned into the bytes that the agent gets.

`exchange` has checked how the response ended. What differs for an agent is what the output may say: any text will do,
unless it is the agent's structured output, which is judged as any reply is.
"""

from typing import Any

import msgspec

from haltline.protocol import strict_json
from haltline.protocol.config import Api
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Call, Exchange, Request
from haltline.protocol.reply.judge import judge
from haltline.protocol.secrets import Secrets
from haltline.subagents.providers.base import Json
from haltline.subagents.senders.response import Response

_FINAL_TOOL = "StructuredOutput"  # Claude's agent has its model give the final answer as a call of this
# It keeps that tool on offer when it has a long conversation summarised, and says so in these words.
_ASKS_FOR_A_SUMMARY = "Your task is to create a detailed summary of"
_FORMAT_PLACES = ("/output_config/format", "/output_format", "/text/format", "/response_format")


def judged_output(
    request: Request, response: Response, text: str, raw_calls: list[tuple[str, str, str]], secrets: Secrets
) -> Exchange:
    """Output that does not pass raises Faulted."""
    calls = [Call(call_id, name, response.arguments(name, raw)) for call_id, name, raw in raw_calls]
    with response.decoding():
        native = None  # A turn that no later request repeats is all that its conversation can go on from.
        if request.forwarded and request.forwarded.is_main:
            native = response.codec.native([call.id for call in calls], [call.arguments for call in calls])
        calls += response.codec.freeform_calls()
    turn = response.turn(text, calls, native)
    final = _final_call(request, response, raw_calls) if calls else _final_text(request, text)
    assert request.forwarded
    if bool(response.streamed) != request.forwarded.is_streamed:  # the agent could not read it, and would ask again
        came = "as a stream" if response.streamed else "in one piece"
        raise Faulted("gateway_error", "not_a_reply", f"the reply came {came}, which is not what the agent asked for")
    body = _as_stream(request, response) if response.streamed else bytes(response.raw)
    for data in (body, msgspec.json.encode(turn)):  # a stream may bring a key in pieces
        if secrets.suspects(data) and secrets.spans(data.decode(errors="replace")):
            raise Faulted("gateway_error", "credential", "the reply holds a credential, which the agent must not see")
    return Exchange(turn=turn if calls else None, body=body, text=text, final=final)


def _final_call(request: Request, response: Response, raw_calls: list[tuple[str, str, str]]) -> str | None:
    final = None
    for _, name, raw_arguments in raw_calls:
        if name == _FINAL_TOOL and request.contract.has_fields:
            try:
                final = judge(raw_arguments, request.contract)
            except Faulted:
                response.bad_arguments = raw_arguments
                raise
    return final


def _final_text(request: Request, text: str) -> str | None:
    """A reply with no calls gives None if it is valid, but not known to be the final answer."""
    forwarded = request.forwarded
    assert forwarded
    if forwarded.may_be_cut:
        return None
    if not text.strip():
        if forwarded.may_be_empty:
            return None
        raise Faulted("invalid_json", "empty", "the reply has no text")
    output_format = _output_format(forwarded.body)
    if request.contract.has_fields and _is_for_the_reply(output_format):
        return judge(text, request.contract)
    if request.contract.has_fields and _awaits_final_call(forwarded.body) and not forwarded.may_be_empty:
        return judge(text, request.contract)
    if output_format.get("type") in ("json_schema", "json_object"):  # the agent's own, for a step of its own
        try:
            strict_json.parse(text)
        except strict_json.NotJson as error:
            message = f"the agent asked for JSON, and the reply is not: {error.reason}"
            raise Faulted("invalid_json", "syntax", message, error.offset) from None
    return None


def _at(value: Any, pointer: str) -> Json:
    try:
        found = strict_json.follow(value, pointer)
    except LookupError:
        return {}
    return found if isinstance(found, dict) else {}


def _output_format(body: Json) -> Json:
    return next((found for place in _FORMAT_PLACES if (found := _at(body, place))), {})


def _is_for_the_reply(output_format: Json) -> bool:
    """The reply's schema is known by its keys, since an agent may rewrite the one that it was given."""
    keys = _at(output_format, "/schema/properties") or _at(output_format, "/json_schema/schema/properties")
    return "summary" in keys and ("result" in keys or "verdict" in keys)


def _awaits_final_call(body: Json) -> bool:
    """An agent that awaits this call would answer plain text by asking again."""
    if not any(tool.get("name") == _FINAL_TOOL for tool in body.get("tools", [])):
        return False
    messages = body.get("messages", [])
    last: Json = next((message for message in reversed(messages) if message.get("role") == "user"), {})
    content = last.get("content")
    texts = [part.get("text") for part in content if isinstance(part, dict)] if isinstance(content, list) else [content]
    return not any(_ASKS_FOR_A_SUMMARY in text for text in texts if isinstance(text, str))


def _as_stream(request: Request, response: Response) -> bytes:
    """The events that were judged, and no others, are written as the API's own servers write them.

    A stream counts as whole once its finish reason has come. An agent would ask again for one that lacks its last
    event, so that is added.
    """
    assert request.forwarded
    events = response.events
    if request.api == "openai":
        if not _at(request.forwarded.body, "/stream_options").get("include_usage"):
            events = [(data, event) for data, event in events if event.get("choices")]  # it may count on a choice
        events = [*events, (b"[DONE]", {})]
    elif request.api == "anthropic" and not any(event.get("type") == "message_stop" for _, event in events):
        events = [*events, (b'{"type":"message_stop"}', {"type": "message_stop"})]
    return b"".join(_written(request.api, data, event) for data, event in events)


def _written(api: Api, data: bytes, event: Json) -> bytes:
    line = b"data: " + data.replace(b"\n", b" ") + b"\n\n"
    name = event.get("type")
    if api != "openai" and isinstance(name, str) and name.isprintable():
        return f"event: {name}\n".encode() + line
    return line
