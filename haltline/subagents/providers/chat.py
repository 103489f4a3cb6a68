"""OpenAI's Chat Completions API is handled as its many compatible servers speak it."""

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from msgspec import structs

from haltline.protocol.dialects.table import Dialect
from haltline.protocol.messages import Call, Media, Request, Tool, ToolResult, Turn, Usage
from haltline.subagents.providers.base import (
    Codec,
    Ending,
    Json,
    Parts,
    joined,
    text_part,
    token_count,
    with_params,
)
from haltline.subagents.providers.caching import cache_options
from haltline.subagents.providers.chat_calls import StreamedCalls
from haltline.subagents.providers.openai_style import conversation, data_url, file_fields, result_text, usage_of

# An event that has no choices is passed over only if it is known to hold none of the model's output.
_KEEP_ALIVES = ("ping", "keepalive", "keep-alive", "keep_alive", "heartbeat")
_ENVELOPE = {"id", "object", "created", "model", "provider", "system_fingerprint", "service_tier", "obfuscation"}
_ENVELOPE |= {"prompt_filter_results", "prompt_annotations", "x_groq", "timings"}

# Gemini writes its own reason after one of these, as in "content_filter: RECITATION".
_FILTERS: dict[str, Ending] = {"content_filter": "refused", "function_call_filter": "malformed"}

_FROM_TOOLS = "These files are part of the tool results above. They do not come from the user."
_UNSIGNED = "skip_thought_signature_validator"  # Gemini takes this for a call that it has not signed


class Chat(Codec):
    path = "/chat/completions"
    endings: ClassVar[Mapping[str, Ending]] = {
        "stop": "whole",
        "eos": "whole",
        "eos_token": "whole",
        "tool_calls": "whole",
        "length": "cut",
        "model_length": "cut",
        "content_filter": "refused",
        "malformed_function_call": "malformed",
        # Gemini's own words, which some gateways pass on.
        "STOP": "whole",
        "MAX_TOKENS": "cut",
        "SAFETY": "refused",
        "RECITATION": "refused",
        "BLOCKLIST": "refused",
        "PROHIBITED_CONTENT": "refused",
        "SPII": "refused",
        "MALFORMED_FUNCTION_CALL": "malformed",
        "UNEXPECTED_TOOL_CALL": "malformed",
        "TOO_MANY_TOOL_CALLS": "malformed",
    }

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._calls = StreamedCalls()
        self._usage: Any = None

    def body(self, request: Request) -> Json:
        dialect = self.dialect
        parts = Parts(text_part, _write_image if dialect.pdf_as_image_url else _write_media)
        write_turn, write_results = (
            partial(_write_turn, dialect, request.model),
            partial(_write_results, dialect, parts),
        )
        messages, self.prefix = conversation(request, dialect, parts, write_turn, write_results)
        body: Json = {"model": request.model, "messages": messages, dialect.token_limit: request.max_tokens}
        body |= {"stream": True, **cache_options(request, dialect)}
        if dialect.takes_stream_options:
            body["stream_options"] = {"include_usage": True}
        if request.tools:
            body["tools"] = [_write_tool(tool) for tool in request.tools]
        if request.constraint:
            schema = {"name": "reply", "strict": True, "schema": request.constraint}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif dialect.json_mode and not request.tools and not request.contract.unwrap:  # only JSON would do anyway
            body["response_format"] = {"type": "json_object"}
        return with_params(body, request.params)

    def forwarded_body(self, request: Request, asked: Json) -> Json:
        body = {**asked, self.dialect.token_limit: request.max_tokens}
        body.pop("stream_options", None)
        if body.get("stream") and self.dialect.takes_stream_options:
            body["stream_options"] = {"include_usage": True}
        return body

    def ending_of(self, finish: str | None) -> Ending | None:
        before_colon, _, _ = (finish or "").partition(":")
        return _FILTERS.get(before_colon) or super().ending_of(finish)

    def event(self, event: Json) -> None:
        self._usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or self._usage
        self.note_error(event.get("error"))
        if choices := event.get("choices"):
            choice = choices[0] or {}
            self._read_choice(choice, choice.get("delta") or {}, streamed=True)
        elif not event.keys() & {"choices", "usage", "error"}:
            self._read_other_event(event)

    def whole(self, body: Json) -> None:
        self._usage, choice = body.get("usage"), body["choices"][0]
        if self.ending_of(choice.get("finish_reason")) in ("refused", "malformed"):
            choice = {**choice, "message": choice.get("message") or {}}  # Gemini sends none
        self._read_choice(choice, choice["message"], streamed=False)

    def text(self) -> str:
        return joined(self._text)

    def usage(self) -> Usage | None:
        usage = usage_of(self._usage, "prompt", "completion")
        total = token_count(self._usage, "total_tokens")
        if not self.dialect.thinking_only_in_total or not usage or usage.input_tokens is None or total is None:
            return usage
        thinking = total - usage.input_tokens - (usage.output_tokens or 0)
        if thinking <= 0:
            return usage
        return structs.replace(usage, output_tokens=total - usage.input_tokens, reasoning_tokens=thinking)

    def calls(self) -> list[tuple[str, str, str]]:
        calls = [call for call in self._calls.all if not call.is_freeform]
        return [(call.fields.get("id", ""), call.fields["name"], joined(call.arguments)) for call in calls]

    def freeform_calls(self) -> list[Call]:
        calls = [call for call in self._calls.all if call.is_freeform]
        return [Call(call.fields.get("id", ""), call.fields["name"], joined(call.arguments)) for call in calls]

    def native(self, ids: list[str], arguments: list[Any]) -> Any:
        calls = []
        for call, call_id, parsed in zip(self._calls.all, ids, arguments, strict=True):
            written = _write_call(call_id, call.fields["name"], parsed)
            if "extra_content" in call.fields:
                written["extra_content"] = call.fields["extra_content"]
            calls.append(written)
        message: Json = {"role": "assistant", "content": self.text() or None, "tool_calls": calls}
        if "reasoning_content" in self._reasoning:
            message["reasoning_content"] = joined(self._reasoning["reasoning_content"])
        if self._details:
            message["reasoning_details"] = self._details
        return message

    def _read_other_event(self, event: Json) -> None:
        if "error" in (event.get("type"), event.get("object")):
            self.note_error(event)
        elif event.get("type") not in _KEEP_ALIVES and not event.keys() <= _ENVELOPE:
            raise ValueError("an event has no choices")

    def _read_choice(self, choice: Json, message: Json, *, streamed: bool) -> None:
        self.note_error(choice.get("error"))
        self.note_finish(choice.get("finish_reason"))
        if verdicts := choice.get("content_filter_results"):
            self.grounds = _filtered_categories(verdicts) or self.grounds
        content = message.get("content")
        if isinstance(content, list):
            if any(part["type"] == "thinking" for part in content):
                self.thought = True
            self.refusal += "".join(part["refusal"] for part in content if part["type"] == "refusal")
            content = "".join(part["text"] for part in content if part["type"] == "text")
        elif not isinstance(content, str | None):  # a 0 sent as a number must not pass for no text
            raise TypeError("the content is not text")
        if content:
            self._text.append(content)
            self.size += len(content)
        if message.keys() <= {"role", "content"}:
            return
        self.refusal += message.get("refusal") or ""
        for key in ("reasoning_content", "reasoning"):
            piece = message.get(key)
            if piece and isinstance(piece, str):
                self._reasoning.setdefault(key, []).append(piece)
                self.size += len(piece)
                self.thought = True
        for detail in filter(None, message.get("reasoning_details") or []):
            self._read_reasoning(detail, streamed)
        for call in filter(None, message.get("tool_calls") or []):
            self.size += self._calls.read(call, streamed=streamed)

    def _read_reasoning(self, detail: Json, streamed: bool) -> None:
        """A block of reasoning streams in pieces, with its signature in the last one."""
        self.thought = True
        last = self._details[-1] if streamed and self._details else {}
        text_key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if text_key and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            text = (last.get(text_key) or "") + (detail.get(text_key) or "")
            last.update({key: value for key, value in detail.items() if value})
            last[text_key] = text
        else:
            self._details.append(detail)


def _filtered_categories(verdicts: Any) -> str:
    """Azure's filter gives a verdict for each category, and only its objections are named."""
    if not isinstance(verdicts, dict):
        return ""
    return ", ".join(name for name, each in verdicts.items() if isinstance(each, dict) and each.get("filtered"))


def _write_tool(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.offered_schema}
    return {"type": "function", "function": function}


def _write_call(call_id: str, name: str, arguments: Any) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def _write_media(media: Media) -> Json:
    if media.is_pdf:
        return {"type": "file", "file": file_fields(media)}
    return _write_image(media)


def _write_image(media: Media) -> Json:
    return {"type": "image_url", "image_url": {"url": data_url(media)}}


def _write_results(dialect: Dialect, parts: Parts, results: list[tuple[str, ToolResult]]) -> list[Json]:
    """A tool's message holds only text, so its files follow in a user's, after the last of the turn's results."""
    messages: list[Json] = [
        {"role": "tool", "tool_call_id": call_id, "content": result_text(result)} for call_id, result in results
    ]
    if files := parts.labelled(media for _, result in results for media in result.media):
        if not dialect.user_may_follow_tool:
            messages.append({"role": "assistant", "content": "I will look at the files in these results."})
        messages.append({"role": "user", "content": [*files, text_part(_FROM_TOOLS)]})
    return messages


def _write_turn(dialect: Dialect, model: str, turn: Turn, is_intact: bool) -> list[Json]:
    if is_intact:
        return [turn.native]
    calls = [_write_call(call.id, call.name, call.arguments) for call in turn.calls]
    message: Json = {"role": "assistant", "content": turn.text or None, "tool_calls": calls}
    if turn.native and "reasoning_content" in turn.native:  # it is not signed, and those who send it want it back
        message["reasoning_content"] = turn.native["reasoning_content"]
    if (needed := dialect.thinking_with_calls) and re.search(needed.models, model):
        _add_stand_in(message, needed.field)
    return [message]


def _add_stand_in(message: Json, field: str) -> None:
    """The message gains what the service takes in place of the thinking that led to its calls."""
    first_call = message["tool_calls"][0]
    if field == "extra_content":
        first_call[field] = {"google": {"thought_signature": _UNSIGNED}}
    elif field == "reasoning_details":
        detail = {"type": "reasoning.encrypted", "format": "google-gemini-v1", "index": 0}
        message[field] = [detail | {"id": first_call["id"], "data": _UNSIGNED}]
    else:
        message.setdefault(field, " ")
