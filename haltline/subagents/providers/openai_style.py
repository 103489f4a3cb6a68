"""OpenAI's two APIs have this much in common."""

import re
from collections.abc import Callable
from typing import Any

from haltline.protocol.dialects.table import Dialect
from haltline.protocol.messages import Media, Request, ToolResult, Turn, Usage
from haltline.subagents.providers.base import Json, Parts, as_base64, token_count
from haltline.subagents.providers.caching import mark, marks_for
from haltline.subagents.providers.replay import Replay

_AFTER_SHARED_FILES = "The task follows."  # for a service that takes a cache mark only on a text


def usage_of(reported: Any, input_name: str, output_name: str) -> Usage | None:
    usage = Usage(
        token_count(reported, f"{input_name}_tokens"),
        token_count(reported, f"{output_name}_tokens"),
        token_count(reported, f"{input_name}_tokens_details", "cached_tokens"),
        token_count(reported, f"{input_name}_tokens_details", "cache_write_tokens"),
        token_count(reported, f"{output_name}_tokens_details", "reasoning_tokens"),
    )
    return None if usage == Usage() else usage


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{as_base64(media)}"


def file_fields(media: Media) -> Json:
    """OpenAI goes by the ending of the name, and a name here may end in a range of pages, or in capitals."""
    stem = re.sub(r"\.pdf\b.*", "", media.name.rpartition("/")[2], flags=re.IGNORECASE)
    return {"filename": f"{stem}.pdf", "file_data": data_url(media)}


def result_text(result: ToolResult) -> str:
    """There is no flag for a failed call, so the text says it."""
    return result.output if result.ok else f"The call failed: {result.output}"


def conversation(
    request: Request,
    dialect: Dialect,
    parts: Parts,
    write_turn: Callable[[Turn, bool], list[Json]],
    write_results: Callable[[list[tuple[str, ToolResult]]], list[Json]],
) -> tuple[list[Json], str]:
    """The messages come with their digest.

    `write_turn` writes a turn of the model's, as it came if the flag is set. `write_results` writes its tool results,
    each with its call's id.
    """
    prompt, replay, marks = request.prompt, Replay(request, dialect), marks_for(request, dialect)
    messages: list[Json] = [{"role": "system", "content": prompt.system}]
    for task, reply in prompt.examples:
        messages += [{"role": "user", "content": task}, {"role": "assistant", "content": reply}]
    shared = parts.shared(prompt)
    if shared and not prompt.shared and marks and not marks.on_files:
        shared.append(parts.text(_AFTER_SHARED_FILES))
    if prompt.media or (shared and marks):
        messages.append({"role": "user", "content": [*shared, *parts.own(prompt)]})
    else:
        messages.append({"role": "user", "content": prompt.text})
    for each in request.rounds:
        if each.turn:
            turn, is_intact = replay.fitted(each.turn, messages)
            messages += write_turn(turn, is_intact)
            messages += write_results([(call.id, each.results[number]) for number, call in enumerate(turn.calls)])
        elif messages[-1].get("role") != "user":  # some chat templates refuse two in a row
            messages.append({"role": "user", "content": each.note})
        elif isinstance(messages[-1]["content"], str):
            messages[-1]["content"] += f"\n\n{each.note}"
        else:
            messages[-1]["content"].append(parts.text(each.note))
    prefix = replay.prefix(messages) if request.tools else ""
    if marks:
        mark(messages, request, marks, len(shared), parts.text)
    return messages, prefix
