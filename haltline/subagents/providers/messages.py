"""This codec speaks Anthropic's Messages API."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

from haltline.protocol.dialects.table import SAMPLING, Dialect
from haltline.protocol.messages import Call, Media, Request, ToolResult, Turn, Usage
from haltline.subagents.providers.base import (
    Codec,
    Ending,
    Json,
    Parts,
    as_base64,
    joined,
    text_part,
    token_count,
    with_params,
)
from haltline.subagents.providers.caching import mark, marks_for
from haltline.subagents.providers.replay import Replay

# The next version refuses sampling parameters. In all else that haltline sends and reads, the two are the same.
_VERSION_WITH_SAMPLING = "2023-06-01"
_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}
_FIELDS |= {"input_json_delta": "partial_json"}


class Messages(Codec):
    path = "/v1/messages"
    endings: ClassVar[Mapping[str, Ending]] = {
        "end_turn": "whole",
        "stop_sequence": "whole",
        "tool_use": "whole",
        "max_tokens": "cut",
        "model_context_window_exceeded": "cut",
        "refusal": "refused",
        "schema_enforcement_failed": "schema",
    }

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        # By index: each block as it was opened, and the pieces that have come since for each of its fields.
        self._blocks: dict[int, tuple[Json, dict[str, list[str]]]] = {}
        self._usage: Json = {}

    def body(self, request: Request) -> Json:
        (system, *messages), self.prefix = _conversation(request, self.dialect)
        body: Json = {"model": request.model, "max_tokens": request.max_tokens, "stream": True}
        body |= {"system": system["content"], "messages": messages}
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.offered_schema}
                for tool in request.tools
            ]
        if request.constraint:
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.constraint}}
        return with_params(body, request.params)

    def forwarded_body(self, request: Request, asked: Json) -> Json:
        return {**asked, "max_tokens": request.max_tokens}

    @staticmethod
    def headers(request: Request) -> dict[str, str]:
        return Messages.headers_for(request.forwarded.body if request.forwarded else request.params)

    @staticmethod
    def headers_for(params: Mapping[str, Any]) -> dict[str, str]:
        if any(params.get(name) is not None for name in SAMPLING):
            return {"anthropic-version": _VERSION_WITH_SAMPLING}
        return {}

    def event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            if field := _FIELDS.get(delta["type"]):
                _, pieces = self._blocks[event["index"]]
                pieces.setdefault(field, []).append(delta[field])
                self.size += len(delta[field])
        elif kind == "content_block_start":
            self._open(event["index"], event["content_block"])
        elif kind == "message_start":  # its count of output is only a start
            self._usage = {**(event["message"].get("usage") or {}), "output_tokens": None}
        elif kind == "message_delta":
            self._read_stop(event.get("delta") or {})
            self._usage |= {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
        elif kind == "message_stop":
            self.closed = True
        elif kind == "error" or event.get("error"):
            self.note_error(event.get("error") or event)
        elif kind is None:
            raise ValueError("an event has no type")

    def whole(self, body: Json) -> None:
        self._usage = body.get("usage") or {}
        self._read_stop(body)
        for index, block in enumerate(body["content"] or []):
            self._open(index, block)

    def text(self) -> str:
        return "".join(block["text"] for block in self._content() if block["type"] == "text")

    def usage(self) -> Usage | None:
        uncached = token_count(self._usage, "input_tokens")
        read = token_count(self._usage, "cache_read_input_tokens")
        written = token_count(self._usage, "cache_creation_input_tokens")
        sent = None if uncached is None else uncached + (read or 0) + (written or 0)
        thinking = token_count(self._usage, "output_tokens_details", "thinking_tokens")
        for_an_hour = token_count(self._usage, "cache_creation", "ephemeral_1h_input_tokens")
        usage = Usage(sent, token_count(self._usage, "output_tokens"), read, written, thinking, for_an_hour)
        return None if usage == Usage() else usage

    def calls(self) -> list[tuple[str, str, str]]:
        return [
            (block.get("id") or "", block["name"], block.get("partial_json") or json.dumps(block.get("input") or {}))
            for block in self._content()
            if block["type"] == "tool_use"
        ]

    def native(self, ids: list[str], arguments: list[Any]) -> Any:
        calls, blocks = iter(zip(ids, arguments, strict=True)), []
        for block in self._content():
            streamed = block.pop("partial_json", None)
            if block["type"] == "tool_use":
                block["id"], given = next(calls)
                block["input"] = _as_input(given)
            elif streamed:
                block["input"] = json.loads(streamed)
            if block["type"] != "text" or block["text"].strip():  # the API refuses a blank text block
                blocks.append(block)
        return blocks

    def _read_stop(self, message: Json) -> None:
        self.note_finish(message.get("stop_reason"))
        if isinstance(details := message.get("stop_details"), dict):
            said = (details.get("category"), details.get("explanation"))
            self.grounds = ": ".join(each for each in said if each and isinstance(each, str))

    def _open(self, index: int, block: Json) -> None:
        self._blocks[index] = (block, {})
        self.size += len(block.get("text") or "")
        if block["type"] in ("thinking", "redacted_thinking"):
            self.thought = True

    def _content(self) -> list[Json]:
        return [
            block | {field: joined([block.get(field) or "", *pieces]) for field, pieces in deltas.items()}
            for block, deltas in self._blocks.values()
        ]


def _write_media(media: Media) -> Json:
    source = {"type": "base64", "media_type": media.media_type, "data": as_base64(media)}
    return {"type": "document" if media.is_pdf else "image", "source": source}


_PARTS = Parts(text_part, _write_media)


def _conversation(request: Request, dialect: Dialect) -> tuple[list[Json], str]:
    """The messages start with the system prompt, and come with their digest."""
    prompt, replay = request.prompt, Replay(request, dialect)
    messages: list[Json] = [{"role": "system", "content": [text_part(prompt.system)]}]
    for task, reply in prompt.examples:
        messages += [{"role": "user", "content": task}, {"role": "assistant", "content": [text_part(reply)]}]
    shared = _PARTS.shared(prompt)
    messages.append({"role": "user", "content": [*shared, *_PARTS.own(prompt)]})
    for each in request.rounds:
        if each.turn is None:
            messages[-1]["content"].append(text_part(each.note))
            continue
        turn, is_intact = replay.fitted(each.turn, messages)
        results = [_write_result(call, each.results[number]) for number, call in enumerate(turn.calls)]
        messages.append({"role": "assistant", "content": turn.native if is_intact else _write_turn(turn)})
        messages.append({"role": "user", "content": results})
    prefix = replay.prefix(messages) if request.tools else ""
    if marks := marks_for(request, dialect):
        mark(messages, request, marks, len(shared), text_part)
    return messages, prefix


def _write_result(call: Call, result: ToolResult) -> Json:
    content = [text_part(result.output), *_PARTS.labelled(result.media)] if result.media else result.output
    return {"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": not result.ok}


def _write_turn(turn: Turn) -> list[Json]:
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": _as_input(call.arguments)}
        for call in turn.calls
    ]
    return [text_part(turn.text), *calls] if turn.text.strip() else calls


def _as_input(arguments: Any) -> Json:
    """The API takes only an object as the input of a call."""
    return arguments if isinstance(arguments, dict) else {}
