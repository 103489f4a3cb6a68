"""Some models cache only as far as a mark in the request, and charge extra for what they write to the cache.

So a mark goes where a later request will have the same beginning, and nowhere else.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from haltline.protocol.dialects.table import Dialect
from haltline.protocol.messages import Request

_Json = dict[str, Any]


class Marks(NamedTuple):
    fields: _Json  # that a marked part gains
    on_replies: bool = True  # the assistant's words can carry one
    on_files: bool = True
    at_end: bool = True  # of a conversation. Otherwise the service puts one there itself


def marks_for(request: Request, dialect: Dialect) -> Marks | None:
    if request.cache_key is None:
        return None
    if _has_breakpoints(request, dialect):
        return Marks({"prompt_cache_breakpoint": {"mode": "explicit"}}, on_replies=False, at_end=False)
    if request.api == "openai-responses" or not _is_one_of(dialect.cache_marks_for, request.model):
        return None
    # A cache_control in params marks the request's end. No earlier mark may have a shorter life, so ours copy it.
    control = request.params.get("cache_control", {"type": "ephemeral"})
    if control is None:
        return None
    at_end = "cache_control" not in request.params
    return Marks({"cache_control": control}, on_files=request.api == "anthropic", at_end=at_end)


def cache_options(request: Request, dialect: Dialect) -> _Json:
    """Left to itself, OpenAI writes each whole request to the cache. Only a conversation's next turn can read that."""
    if not _has_breakpoints(request, dialect):
        return {}
    options: _Json = {"prompt_cache_key": request.cache_key} if request.cache_key else {}
    given = request.params.get("prompt_cache_options")
    if not request.tools and not (isinstance(given, dict) and "mode" in given):
        options["prompt_cache_options"] = {"mode": "explicit"}
    return options


def mark(messages: list[_Json], request: Request, marks: Marks, shared: int, as_part: Callable[[str], _Json]) -> None:
    """Marks go after the system prompt, after the shared parts or else the examples, and at a conversation's end.

    The system prompt is the first message, and the unit's own message opens with `shared` parts.
    """

    def put(place: int, part: int = -1) -> None:
        content = messages[place]["content"]
        if isinstance(content, str):
            if not content.strip():  # Claude refuses a mark on a blank text
                return
            content = messages[place]["content"] = [as_part(content)]
        content[part] = content[part] | marks.fields

    opening = 1 + 2 * len(request.prompt.examples)
    put(0)
    if shared:
        put(opening, shared - 1)
    elif request.prompt.examples:
        put(opening - 1 if marks.on_replies else opening - 2)
    if request.tools and marks.at_end:
        put(-1)


def _has_breakpoints(request: Request, dialect: Dialect) -> bool:
    is_turned_off = request.params.get("prompt_cache_options", {}) is None
    return _is_one_of(dialect.cache_breakpoints_for, request.model) and not is_turned_off


def _is_one_of(models: str | None, model: str) -> bool:
    return models is not None and re.search(models, model) is not None
