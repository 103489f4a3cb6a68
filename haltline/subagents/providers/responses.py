"""This codec speaks OpenAI's Responses API, and has nothing stored at the provider."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

from haltline.protocol.dialects.table import Dialect
from haltline.protocol.messages import Call, Media, Request, ToolResult, Turn, Usage
from haltline.subagents.providers.base import Codec, Ending, Json, Parts, joined, with_params
from haltline.subagents.providers.caching import cache_options
from haltline.subagents.providers.openai_style import conversation, data_url, file_fields, result_text, usage_of

# The other items that a client answers, and where each has its input.
_FREEFORM_INPUTS = {"custom_tool_call": "input", "local_shell_call": "action", "shell_call": "action"}
_FREEFORM_INPUTS |= {"apply_patch_call": "operation", "tool_search_call": "arguments"}


class Responses(Codec):
    path = "/responses"
    endings: ClassVar[Mapping[str, Ending]] = {
        "completed": "whole",
        "incomplete": "cut",
        "max_output_tokens": "cut",
        "max_messages": "cut",
        "reasoning_deadline_exceeded": "cut",
        "content_filter": "refused",
    }

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._items: list[Json] = []
        self._pieces: list[str] = []  # evidence for a stream that ends before its message does
        self._usage: Any = None

    def body(self, request: Request) -> Json:
        items, self.prefix = conversation(request, self.dialect, _PARTS, _write_turn, _write_results)
        body: Json = {"model": request.model, "input": items, "max_output_tokens": request.max_tokens}
        body |= {"stream": True, "store": False, **cache_options(request, self.dialect)}
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.offered_schema,
                    "strict": False,
                }
                for tool in request.tools
            ]
        if request.constraint:
            body["text"] = {
                "format": {"type": "json_schema", "name": "reply", "strict": True, "schema": request.constraint}
            }
        return with_params(body, request.params)

    def forwarded_body(self, request: Request, asked: Json) -> Json:
        return {**asked, "max_output_tokens": request.max_tokens, "store": False}

    def event(self, event: Json) -> None:
        kind = "error" if event.get("error") else event["type"]
        if kind.endswith(".delta"):
            self.size += len(event.get("delta") or "")
            if "reasoning" in kind:
                self.thought = True
            if kind == "response.output_text.delta":
                self._pieces.append(event["delta"])
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self.closed = True
            self.whole({"output": None, **event["response"]})
        elif kind == "error":
            self.note_error(event.get("error") or event)

    def whole(self, body: Json) -> None:
        self._usage = body.get("usage") or self._usage
        self.note_error(body.get("error"))
        self.note_finish((body.get("incomplete_details") or {}).get("reason") or body.get("status"))
        output = body["output"] or []
        if len(output) > len(self._items):  # streamed items are the ones to send back
            self._items = list(output)
        if any(item["type"] == "reasoning" for item in self._items):
            self.thought = True
        parts = [part for item in self._messages() for part in item["content"] or []]
        self.refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")

    def text(self) -> str:
        """The final answer is chosen by its phase, never by which message parses."""
        messages = self._messages()
        if not messages:
            return joined(self._pieces)
        final = [item for item in messages if item.get("phase") == "final_answer"]
        final = final or [item for item in messages if item.get("phase") != "commentary"]
        parts = [part for item in final for part in item["content"] or []]
        return joined([part["text"] for part in parts if part["type"] == "output_text"])

    def usage(self) -> Usage | None:
        return usage_of(self._usage, "input", "output")

    def calls(self) -> list[tuple[str, str, str]]:
        calls = [item for item in self._items if item["type"] == "function_call"]
        return [(item.get("call_id") or "", item["name"], item.get("arguments") or "") for item in calls]

    def freeform_calls(self) -> list[Call]:
        calls = []
        for item in self._items:
            if field := _FREEFORM_INPUTS.get(item["type"]):
                name = item.get("name") or item["type"].removesuffix("_call")
                calls.append(Call(item.get("call_id") or "", name, item[field]))
        return calls

    def native(self, ids: list[str], arguments: list[Any]) -> Any:
        calls = iter(ids)
        return [item | {"call_id": next(calls)} if item["type"] == "function_call" else item for item in self._items]

    def _messages(self) -> list[Json]:
        return [item for item in self._items if item["type"] == "message"]


def _write_text(text: str) -> Json:
    return {"type": "input_text", "text": text}


def _write_media(media: Media) -> Json:
    if media.is_pdf:
        return {"type": "input_file", **file_fields(media)}
    return {"type": "input_image", "image_url": data_url(media), "detail": "auto"}


_PARTS = Parts(_write_text, _write_media)


def _write_results(results: list[tuple[str, ToolResult]]) -> list[Json]:
    items = []
    for call_id, result in results:
        text = result_text(result)
        output = [_write_text(text), *_PARTS.labelled(result.media)] if result.media else text
        items.append({"type": "function_call_output", "call_id": call_id, "output": output})
    return items


def _write_turn(turn: Turn, is_intact: bool) -> list[Json]:
    """Where the reasoning is left out, so are the ids of the items, or the API would ask for it."""
    if is_intact:
        return list(turn.native)
    calls: list[Json] = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": json.dumps(call.arguments)}
        for call in turn.calls
    ]
    return [{"role": "assistant", "content": turn.text}, *calls] if turn.text else calls
