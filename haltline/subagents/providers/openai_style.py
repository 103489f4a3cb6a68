"""What OpenAI's two APIs share."""

from collections.abc import Callable
from typing import Any

from haltline.protocol.messages import Request, Turn, Usage
from haltline.subagents.providers.base import Json, count


def usage_of(reported: Any, sent: str, made: str) -> Usage | None:
    usage = Usage(
        count(reported, f"{sent}_tokens"),
        count(reported, f"{made}_tokens"),
        count(reported, f"{sent}_tokens_details", "cached_tokens"),
        count(reported, f"{sent}_tokens_details", "cache_write_tokens"),
        count(reported, f"{made}_tokens_details", "reasoning_tokens"),
    )
    return None if usage == Usage() else usage


def conversation(
    request: Request, said: Callable[[Turn, Request], list[Json]], answered: Callable[[str, str], Json]
) -> list[Json]:
    """`said` writes a turn of the model's, and `answered` the result of the call with some id."""
    prompt = request.prompt
    messages: list[Json] = [{"role": "system", "content": prompt.system}]
    for task, reply in prompt.examples:
        messages += [{"role": "user", "content": task}, {"role": "assistant", "content": reply}]
    messages.append({"role": "user", "content": "\n\n".join(filter(None, (prompt.shared, prompt.own)))})
    for each in request.rounds:
        if each.turn:
            messages += said(each.turn, request)
            for number, call in enumerate(each.turn.calls):
                outcome = each.results[number]  # there is no flag for a failed call, so the text says it
                messages.append(answered(call.id, "The call failed: " * (not outcome.ok) + outcome.output))
        elif messages[-1].get("role") == "user":  # some chat templates refuse two in a row
            messages[-1]["content"] += f"\n\n{each.note}"
        else:
            messages.append({"role": "user", "content": each.note})
    return messages
