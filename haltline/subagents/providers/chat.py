"""OpenAI's Chat Completions API, as its many compatible servers speak it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from haltline.protocol.messages import Request, Tool, Turn, Usage
from haltline.subagents.providers.base import Codec, Ending, Json, joined, with_params
from haltline.subagents.providers.openai_style import conversation, usage_of


@dataclass
class _PartialCall:
    """A tool call, as much of it as has arrived."""

    fields: Json = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)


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
    }

    def __init__(self) -> None:
        super().__init__()
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._calls: list[_PartialCall] = []
        self._by_index: dict[Any, _PartialCall] = {}
        self._usage: Any = None

    @staticmethod
    def body(request: Request, host: str) -> Json:
        messages = conversation(request, _write_turn, _write_result)
        # OpenAI's reasoning models refuse the older name, and some compatible servers ignore the newer one.
        limit = "max_completion_tokens" if host.endswith((".openai.com", ".azure.com")) else "max_tokens"
        body: Json = {"model": request.model, "messages": messages, limit: request.max_tokens}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        if request.tools:
            body["tools"] = [_write_tool(tool) for tool in request.tools]
        if request.constraint:
            schema = {"name": "reply", "strict": True, "schema": request.constraint}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return with_params(body, request.params)

    def event(self, event: Json) -> None:
        self._usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or self._usage
        self.note_error(event.get("error"))
        if not event.keys() & {"choices", "usage", "error"}:
            raise ValueError("an event has no choices")
        if choices := event.get("choices"):
            choice = choices[0]
            self._read_choice(choice, choice.get("delta") or {}, streamed=True)

    def whole(self, body: Json) -> None:
        self._usage, choice = body.get("usage"), body["choices"][0]
        self._read_choice(choice, choice["message"], streamed=False)

    def text(self) -> str:
        return joined(self._text)

    def usage(self) -> Usage | None:
        return usage_of(self._usage, "prompt", "completion")

    def calls(self) -> list[tuple[str, str, str]]:
        return [(call.fields.get("id") or "", call.fields["name"], joined(call.arguments)) for call in self._calls]

    def native(self, ids: list[str], arguments: list[Any]) -> Any:
        calls = []
        for call, call_id, parsed in zip(self._calls, ids, arguments, strict=True):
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

    def _read_choice(self, choice: Json, message: Json, *, streamed: bool) -> None:
        self.note_error(choice.get("error"))
        self.note_finish(choice.get("finish_reason"))
        content = message.get("content")
        if isinstance(content, list):
            if any(part["type"] == "thinking" for part in content):
                self.thought = True
            self.refusal += "".join(part["refusal"] for part in content if part["type"] == "refusal")
            content = "".join(part["text"] for part in content if part["type"] == "text")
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
        for detail in message.get("reasoning_details") or []:
            self._read_reasoning(detail, streamed)
        for call in message.get("tool_calls") or []:
            self._read_call(call, streamed)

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

    def _read_call(self, delta: Json, streamed: bool) -> None:
        function = delta.get("function") or {}
        index, call_id = delta.get("index"), delta.get("id")
        call = self._by_index.get(index) if streamed else None
        # Some servers number every call 0, so a new id also starts a new call.
        if call is None or (call_id and call.fields.get("id") not in (None, call_id)):
            call = self._by_index[index] = _PartialCall()
            self._calls.append(call)
        given = {"id": call_id, "name": function.get("name"), "extra_content": delta.get("extra_content")}
        call.fields.update({key: value for key, value in given.items() if value})
        piece = function.get("arguments") or ""
        if not isinstance(piece, str):
            piece = json.dumps(piece)
        call.arguments.append(piece)
        self.size += len(piece)


def _write_tool(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return {"type": "function", "function": function}


def _write_call(call_id: str, name: str, arguments: Any) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def _write_result(call_id: str, output: str) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": output}


def _write_turn(turn: Turn, request: Request) -> list[Json]:
    if turn.origin == request.origin:
        return [turn.native]
    calls = [_write_call(call.id, call.name, call.arguments) for call in turn.calls]
    return [{"role": "assistant", "content": turn.text or None, "tool_calls": calls}]
