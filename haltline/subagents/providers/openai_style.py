"""What OpenAI's two APIs share."""

from collections.abc import Callable
from typing import Any

from haltline.protocol.dialects.table import Dialect
from haltline.protocol.messages import Request, Turn, Usage
from haltline.subagents.providers.base import Json, token_count, with_fitted_ids


def usage_of(reported: Any, input_name: str, output_name: str) -> Usage | None:
    """The two APIs report the same counts, under their own names for input and output."""
    usage = Usage(
        token_count(reported, f"{input_name}_tokens"),
        token_count(reported, f"{output_name}_tokens"),
        token_count(reported, f"{input_name}_tokens_details", "cached_tokens"),
        token_count(reported, f"{input_name}_tokens_details", "cache_write_tokens"),
        token_count(reported, f"{output_name}_tokens_details", "reasoning_tokens"),
    )
    return None if usage == Usage() else usage


def conversation(
    request: Request,
    dialect: Dialect,
    write_turn: Callable[[Turn, Request], list[Json]],
    write_result: Callable[[str, str], Json],
) -> list[Json]:
    """`write_turn` writes a turn of the model's, and `write_result` the tool result of the call with some id."""
    prompt = request.prompt
    messages: list[Json] = [{"role": "system", "content": prompt.system}]
    for task, reply in prompt.examples:
        messages += [{"role": "user", "content": task}, {"role": "assistant", "content": reply}]
    messages.append({"role": "user", "content": "\n\n".join(filter(None, (prompt.shared, prompt.own)))})
    for each in request.rounds:
        if each.turn:
            turn = with_fitted_ids(each.turn, request, dialect)
            messages += write_turn(turn, request)
            for number, call in enumerate(turn.calls):
                result = each.results[number]  # there is no flag for a failed call, so the text says it
                output = result.output if result.ok else f"The call failed: {result.output}"
                messages.append(write_result(call.id, output))
        elif messages[-1].get("role") == "user":  # some chat templates refuse two in a row
            messages[-1]["content"] += f"\n\n{each.note}"
        else:
            messages.append({"role": "user", "content": each.note})
    return messages
