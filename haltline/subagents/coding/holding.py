"""A coding agent's request is held to its brief, so that its cost has a bound before it leaves.

Providers keep adding ways to spend, so what may pass is listed, and all else is left out. Where leaving something out
would change what the agent is asking, the request is refused instead. Within that, as little as possible is
changed, since a provider may want a field only together with another, or with a header. The brief's `params` are the
user's own, and are laid over the rest.
"""

import base64
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

from msgspec import structs

from haltline.protocol import strict_json
from haltline.protocol.config import Api
from haltline.protocol.dialects.agents import AS_IT_IS, Fitting
from haltline.protocol.messages import Forwarded, Media, Prompt, Request
from haltline.protocol.params import overlaid
from haltline.subagents.coding.continuing import Continuation
from haltline.subagents.coding.offered import keep_own_tools
from haltline.subagents.coding.refusals import Malformed, objects, unaccountable
from haltline.subagents.providers.base import Json, text_part

_COMMON = {"stream", "tools", "tool_choice", "temperature", "top_p", "top_k", "metadata"}
_OPENAI = _COMMON | {
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "safety_identifier",
    "user",
    "top_logprobs",
    "reasoning",
}
_CHAT = _OPENAI | {"messages", "response_format", "stream_options", "stop", "seed", "reasoning_effort", "verbosity"}
_CHAT |= {"frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "min_p", "repetition_penalty"}
_CHAT |= {"chat_template_kwargs", "thinking", "cache_control"}
_MESSAGES = _COMMON | {"messages", "system", "stop_sequences", "thinking", "output_config", "output_format"}
_MESSAGES |= {"context_management", "cache_control"}
_KEYS: dict[Api, set[str]] = {
    "anthropic": _MESSAGES,
    "openai": _CHAT,
    "openai-responses": _OPENAI | {"input", "instructions", "text", "include", "truncation"},
}
_STORED = "something that is stored at the provider"
_REFUSED_KEYS = dict.fromkeys(("previous_response_id", "conversation", "prompt", "thread", "resumption"), _STORED)
_REFUSED_KEYS |= {"inference_geo": "a region, which is priced apart", "functions": "the retired form of tools"}
_REFUSED_KEYS |= {"prefill": "a prefill"}
_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta", "x-openai-internal-codex-responses-lite")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_TINY_LIMIT = 64  # tokens. With so few and no tools, an agent is probing or wants one word, and expects the cut
_LEAST_THINKING = 1024  # the smallest budget that the Messages API takes

_PDF = "application/pdf"
_IMAGES = ("image", "image_url", "input_image")
_UNBOUNDED_PARTS = ["file", "input_file", "input_audio", "audio_url", "input_video", "video_url", "container_upload"]
_UNBOUNDED_PARTS += ["item_reference", "document_url"]


def held(
    data: bytes,
    headers: Mapping[str, str],
    query: Mapping[str, str],
    brief: Request,
    fitting: Fitting = AS_IT_IS,
    *,
    has_final: bool,
    is_main: bool = False,
    continuation: Continuation | None = None,
) -> Request:
    """A request that is not the API's raises Malformed, and one whose cost has no bound raises Faulted."""
    asked = _parsed(data)
    if continuation and conversation_of(asked):
        asked = continuation.applied(asked, is_main=is_main)
    for key, what in _REFUSED_KEYS.items():
        if asked.get(key):
            raise unaccountable(f'uses "{key}", {what}')
    body = {key: value for key, value in asked.items() if key in _KEYS[brief.api] and value is not None}
    tools = keep_own_tools(body, conversation_of(body))
    if not tools and brief.api != "openai-responses":  # the other APIs' servers refuse these without a tool
        body = {key: value for key, value in body.items() if key not in ("tools", "tool_choice", "parallel_tool_calls")}
    if not fitting.takes_system_messages:
        body["messages"] = _without_system_messages(conversation_of(body))
    _drop_dearer_options(body)
    parts = list(_parts(conversation_of(body)))
    files = [file for part in parts if (file := _inline_file(part))]
    _refuse_unbounded(parts)
    _give_one_cache_life([body, *parts, *_parts(body.get("system")), *tools], brief.params)

    max_tokens = min([brief.max_tokens, *_own_limits(asked)])
    body = overlaid(body, brief.params) | {"model": brief.model}
    _fit_thinking(body, max_tokens)
    forwarded = Forwarded(
        body,
        _passed_headers(headers, fitting),
        urlencode({"beta": query["beta"]}) if "beta" in query else "",  # others could pick a model, or hold the token
        media=tuple(_decoded(media_type, encoded) for media_type, encoded in files),
        media_bytes=sum(len(encoded) for _, encoded in files),
        may_be_cut=max_tokens <= _TINY_LIMIT and max_tokens < brief.max_tokens and not tools,
        may_be_empty=has_final,
        is_main=is_main,
    )
    return structs.replace(
        brief, prompt=Prompt("", [], "", ""), rounds=[], constraint=None, max_tokens=max_tokens, forwarded=forwarded
    )


def conversation_of(body: Json) -> list[Json]:
    if isinstance(body.get("input"), str):
        return []
    key = "input" if "input" in body else "messages"
    return objects(body.get(key), key)


def _parsed(data: bytes) -> Json:
    try:
        asked = strict_json.parse(data.decode())
    except ValueError as error:
        raise Malformed(f"the body is not JSON: {error}") from None
    if not isinstance(asked, dict):
        raise Malformed("the body must be a JSON object")
    return asked


def _passed_headers(headers: Mapping[str, str], fitting: Fitting) -> dict[str, str]:
    passed = {name: headers.get(name, "") for name in _HEADERS}
    if fitting.betas is not None:
        asked = [beta.strip() for beta in passed["anthropic-beta"].split(",")]
        passed["anthropic-beta"] = ",".join(beta for beta in asked if beta in fitting.betas)
    return {name: value for name, value in passed.items() if value and value.isascii() and value.isprintable()}


def _own_limits(asked: Json) -> list[int]:
    """Some servers take -1 for no limit."""
    return [asked[name] for name in _LIMITS if type(asked.get(name)) is int and asked[name] > 0]


def _without_system_messages(messages: list[Json]) -> list[Json]:
    """Each joins the user's message before it as a reminder, which is how the agent tells an older model."""
    fitted: list[Json] = []
    for message in messages:
        if message.get("role") != "system":
            fitted.append(message)
            continue
        reminders = [
            part | {"text": f"<system-reminder>\n{part['text']}\n</system-reminder>"} if "text" in part else part
            for part in _content(message)
        ]
        before = _content(fitted.pop()) if fitted and fitted[-1].get("role") == "user" else []
        fitted.append({"role": "user", "content": [*before, *reminders]})
    return fitted


def _content(message: Json) -> list[Json]:
    content = message.get("content")
    return [text_part(content)] if isinstance(content, str) else objects(content, "content")


def _drop_dearer_options(body: Json) -> None:
    """Some keys that may pass hold options that have the model run more than once."""
    if isinstance(reasoning := body.get("reasoning"), dict):
        for key in ("mode", "experimental", "max_tokens"):
            reasoning.pop(key, None)
    management = body.pop("context_management", None)
    if isinstance(management, dict):
        edits = objects(management.get("edits", []), "edits")
        if clearing := [edit for edit in edits if str(edit.get("type")).startswith("clear_")]:
            body["context_management"] = {"edits": clearing}


def _fit_thinking(body: Json, max_tokens: int) -> None:
    """The Messages API refuses a budget that is not below the limit, and clearing thinking that is not on."""
    thinking = body.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    if isinstance(budget, int) and budget >= max_tokens:
        if max_tokens > _LEAST_THINKING:
            body["thinking"] = {**body["thinking"], "budget_tokens": max(_LEAST_THINKING, max_tokens // 2)}
        else:
            del body["thinking"]
    management, thinking = body.get("context_management"), body.get("thinking")
    is_off = thinking is None or (isinstance(thinking, dict) and thinking.get("type") == "disabled")
    if is_off and isinstance(management, dict) and isinstance(management.get("edits"), list):
        del body["context_management"]
        if kept := [edit for edit in management["edits"] if not _clears_thinking(edit)]:
            body["context_management"] = management | {"edits": kept}


def _clears_thinking(edit: Any) -> bool:
    return isinstance(edit, dict) and str(edit.get("type")).startswith("clear_thinking")


def _parts(content: Any) -> Iterator[Json]:
    """Each message and each part of one is found, also inside tool results, but not inside the arguments of calls."""
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            yield part
            for key in ("content", "output", "source"):
                if isinstance(inner := part.get(key), list | dict):
                    yield from _parts(inner)


def _inline_file(part: Json) -> tuple[str, str] | None:
    """An image or a PDF gives its type and its base64. An image's true type is found when it is measured."""
    if pdf := _inline_pdf(part):
        return _PDF, pdf
    if image := _inline_image(part):
        return "image", image.rpartition(",")[2]
    return None


def _decoded(media_type: str, encoded: str) -> Media:
    try:
        return Media("attachment", media_type, base64.b64decode(encoded, validate=True))
    except ValueError:
        return Media("attachment", media_type, b"")


def _inline_pdf(part: Json) -> str | None:
    kind, source = part.get("type"), part.get("source")
    if kind == "document" and isinstance(source, dict) and source.get("type") == "base64":
        return data if isinstance(data := source.get("data"), str) else None
    file = part.get("file") if kind == "file" else part
    if kind not in ("file", "input_file") or not isinstance(file, dict) or file.get("file_id") or file.get("file_url"):
        return None
    head, _, data = str(file.get("file_data")).partition(",")
    return data if head == f"data:{_PDF};base64" else None


def _inline_image(part: Json) -> str | None:
    if part.get("type") not in _IMAGES:
        return None
    source = part.get("source") or part.get("image_url")
    if isinstance(source, dict):
        if source.get("type") == "base64" and isinstance(data := source.get("data"), str):
            return data
        source = source.get("url")
    if isinstance(source, str) and source.startswith("data:image/"):
        return source
    raise unaccountable("has the provider fetch an image")


def _refuse_unbounded(parts: list[Json]) -> None:
    """A few bytes of a recording, or the name of a stored file, can stand for any number of tokens."""
    for part in parts:
        kind, source = part.get("type"), part.get("source")
        is_text = isinstance(source, dict) and source.get("type") in ("text", "content")
        is_file = kind in _UNBOUNDED_PARTS or (kind == "document" and not is_text)
        if is_file and not _inline_pdf(part):
            raise unaccountable(f'holds a part of type "{kind}", which is not text, an image or an inline PDF')


def _give_one_cache_life(parts: list[Json], params: Json) -> None:
    """An hour costs more, so only the brief may ask for it. Its mark comes last, and none before it may be shorter."""
    wanted = params.get("cache_control")
    life = wanted.get("ttl") if isinstance(wanted, dict) else None
    for part in parts:
        if isinstance(mark := part.get("cache_control"), dict):
            part["cache_control"] = overlaid(mark, {"ttl": life})
