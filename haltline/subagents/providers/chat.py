"""OpenAI's Chat Completions API, as its many compatible servers speak it."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

from haltline.protocol.messages import Request, Turn, Usage
from haltline.subagents.providers.base import Codec, Ending, Json, joined, with_params
from haltline.subagents.providers.openai_style import conversation, usage_of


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
        self._calls: list[tuple[Json, list[str]]] = []
        self._by_index: dict[Any, tuple[Json, list[str]]] = {}
        self._usage: Any = None

    @staticmethod
    def body(request: Request, host: str) -> Json:
        messages = conversation(
            request, _said, lambda call, text: {"role": "tool", "tool_call_id": call, "content": text}
        )
        # OpenAI's reasoning models refuse the older name, and some compatible servers ignore the newer one.
        limit = "max_completion_tokens" if host.endswith((".openai.com", ".azure.com")) else "max_tokens"
        body: Json = {"model": request.model, "messages": messages, limit: request.max_tokens}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        if request.tools:
            body["tools"] = [
                {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.schema}}
                for t in request.tools
            ]
        if request.constraint:
            schema = {"name": "reply", "strict": True, "schema": request.constraint}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return with_params(body, request.params)

    def event(self, event: Json) -> None:
        self._usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or self._usage
        self.error = event.get("error") or self.error
        if not event.keys() & {"choices", "usage", "error"}:
            raise ValueError("an event has no choices")
        for choice in (event.get("choices") or [])[:1]:
            self._take(choice, choice.get("delta") or {}, streamed=True)

    def whole(self, body: Json) -> None:
        self._usage, choice = body.get("usage"), body["choices"][0]
        self._take(choice, choice["message"], streamed=False)

    def text(self) -> str:
        return joined(self._text)

    def usage(self) -> Usage | None:
        return usage_of(self._usage, "prompt", "completion")

    def calls(self) -> list[tuple[str, str, str]]:
        return [(call.get("id") or "", call["name"], joined(pieces)) for call, pieces in self._calls]

    def native(self, ids: list[str], arguments: list[Any]) -> Any:
        calls = [
            _call(name, call["name"], given) | {key: call[key] for key in call.keys() & {"extra_content"}}
            for (call, _), name, given in zip(self._calls, ids, arguments, strict=True)
        ]
        message = {"role": "assistant", "content": self.text() or None, "tool_calls": calls}
        if "reasoning_content" in self._reasoning:
            message["reasoning_content"] = joined(self._reasoning["reasoning_content"])
        return message | ({"reasoning_details": self._details} if self._details else {})

    def _take(self, choice: Json, message: Json, *, streamed: bool) -> None:
        self.finish = choice.get("finish_reason") or self.finish
        self.error = choice.get("error") or self.error
        content = message.get("content")
        if isinstance(content, list):
            self.thought |= any(part["type"] == "thinking" for part in content)
            content = "".join(part["text"] for part in content if part["type"] == "text")
        if content:
            self._text.append(content)
            self.size += len(content)
        if message.keys() <= {"role", "content"}:
            return
        self.refusal += message.get("refusal") or ""
        for key in ("reasoning_content", "reasoning"):
            if isinstance(piece := message.get(key), str) and piece:
                self._reasoning.setdefault(key, []).append(piece)
                self.size, self.thought = self.size + len(piece), True
        for detail in message.get("reasoning_details") or []:
            self._take_detail(detail, streamed)
        for call in message.get("tool_calls") or []:
            self._take_call(call, streamed)

    def _take_detail(self, detail: Json, streamed: bool) -> None:
        """A block of reasoning streams in pieces, with its signature in the last one."""
        self.thought = True
        last = self._details[-1] if streamed and self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if field and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            text = (last.get(field) or "") + (detail.get(field) or "")
            last |= {key: value for key, value in detail.items() if value} | {field: text}
        else:
            self._details.append(detail)

    def _take_call(self, call: Json, streamed: bool) -> None:
        function, index = call.get("function") or {}, call.get("index")
        known = self._by_index.get(index) if streamed else None
        if known is None or (call.get("id") and known[0].get("id") not in (None, call["id"])):
            known = self._by_index[index] = ({}, [])  # some servers number every call 0
            self._calls.append(known)
        given = {"id": call.get("id"), "name": function.get("name"), "extra_content": call.get("extra_content")}
        known[0].update({key: value for key, value in given.items() if value})
        piece = function.get("arguments") or ""
        known[1].append(piece if isinstance(piece, str) else json.dumps(piece))
        self.size += len(known[1][-1])


def _call(name: str, tool: str, arguments: Any) -> Json:
    return {"id": name, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}


def _said(turn: Turn, request: Request) -> list[Json]:
    if turn.origin == request.origin:
        return [turn.native]
    calls = [_call(call.id, call.name, call.arguments) for call in turn.calls]
    return [{"role": "assistant", "content": turn.text or None, "tool_calls": calls}]
