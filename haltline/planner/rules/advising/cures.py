"""A cure may end a halt with no edit. The likeliest comes first, and what the unit has tried is left out."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import structs

from haltline.planner.rules.advising.diagnosis import by_fault, was_cut_short_of_limit
from haltline.planner.rules.step import Facts, Mode, Send, awaiting_second, next_step, second_request, to_revise
from haltline.protocol.faults import Fault
from haltline.protocol.ids import ModelId
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory

Way = Literal["limit", "model", "revise", "verify", "chance", "resend", "resume"]

# An empty entry means that only an edit, or a repair outside haltline, can help.
WAYS: dict[str, tuple[Way, ...]] = {
    "invalid_json": ("model", "chance"),
    "truncated": ("limit", "model"),
    "fenced": ("model",),
    "thinking": ("model",),
    "invalid_schema": ("model", "chance"),
    "refused": ("model", "chance"),
    "blocked": ("model",),
    "out_of_scope": ("revise", "model", "chance"),
    "bad_edit": ("revise", "model", "chance"),
    "bad_input": (),
    "no_work": ("revise", "model"),
    "verify_failed": ("revise", "model"),
    "verify_failed/timeout": ("verify", "revise", "model"),
    "verify_failed/stray": (),  # the command wrote the file, and would write it again after any reply
    "rejected": (),  # another reviewer might approve by chance, so it is the work that has to change
    "low_confidence": ("model", "revise"),
    "ungrounded": ("revise", "model"),
    "disputed": (),  # a third answer would be a vote
    "turn_limit": (),
    "gateway_error": ("resend", "model"),
    "tool_error": ("resend",),
    "agent_failed": ("resend",),
    "interrupted": ("resend",),
    "internal_error": ("resend",),
    "transport_error": ("resume", "model"),
    "deadline": ("model",),
    "provider_error": (),
    "provider_error/bad_request": ("model",),
    "provider_error/too_large": ("model",),
}

# The longest reply that a model can be asked for, by the first pattern that its name holds.
_LONGEST_REPLIES = [
    (r"claude-3-(haiku|sonnet|opus)|gpt-3\.5|gpt-4-turbo", 4096),
    (r"claude-3-5|gemini-(1\.5|2\.0)|deepseek-chat", 8192),
    (r"gpt-4o|gpt-5[\d.]*-chat", 16_384),
    (r"claude-opus-4(?!-[5-9]\b)|gpt-4\.1", 32_000),
    (r"claude-|gemini-", 64_000),
    (r"gpt-[56]|^o[34]\b", 100_000),
]
_USUAL_LONGEST_REPLY = 16_384
_GROWTH, _LEAST_LIMIT = 8, 2000


class Cure(NamedTuple):
    way: Way
    model: str | None = None
    max_tokens: int | None = None


def cures(history: UnitHistory, facts: Facts, models: Sequence[str], longest_passed: int) -> Iterator[Cure]:
    """`models` are the others that can take the unit, best first. `longest_passed` is in its brief, in tokens."""
    failure, today = history.fault, facts.request
    if first := awaiting_second(history, facts):
        today = second_request(facts, first)
        facts = structs.replace(facts, today=structs.replace(facts.today, request=today))
    if not (failure and history.current and today.model and today.max_tokens):
        return
    earlier = [attempt for attempt in history.live_attempts if facts.today.is_same_question(attempt)]
    as_planned = _made_with(earlier, today.model, today.max_tokens)
    # An experiment may have ended in another fault, but what has not been tried against the first is still worth a try.
    faults = [history.current, *(each for each in reversed(earlier) if each.halted and each.origin == "plan")]
    ways = {way: attempt for attempt in reversed(faults) for way in _ways(attempt)}
    for way in dict.fromkeys(way for attempt in faults for way in _ways(attempt)):
        failure = ways[way].latest_fault or failure
        if way == "model":
            untried = (model for model in models if not _was_tested(_made_with(earlier, model), failure))
            if model := next(untried, None):
                yield Cure(way, model=model)
        elif way == "limit":
            limit = generous_limit(today.model, today.max_tokens, longest_passed)
            # An experiment changes one thing, so it can give more room only to the brief's own model.
            was_cut = (_is_cut(attempt) for attempt in _made_with(earlier, today.model))
            if any(was_cut) and _is_new_limit(earlier, facts, limit, failure):
                yield Cure(way, max_tokens=limit)
        elif _is_open(way, history, facts, as_planned):
            yield Cure(way)


def _ways(attempt: Attempt) -> tuple[Way, ...]:
    if _is_cut(attempt) and was_cut_short_of_limit(attempt):
        return ("model", "limit")  # the model's context may be full
    return (attempt.latest_fault and by_fault(WAYS, attempt.latest_fault)) or ()


def _is_cut(attempt: Attempt) -> bool:
    return attempt.latest_fault is not None and attempt.latest_fault.cause == "truncated"


def longest_reply(model: str) -> int | None:
    name = ModelId.parse(model).name
    return next((tokens for pattern, tokens in _LONGEST_REPLIES if re.search(pattern, name)), None)


def generous_limit(model: str, limit: int, longest_passed: int) -> int:
    """Only the tokens that are used are paid for, so one large step costs less than several small ones."""
    wanted = max(_GROWTH * limit, 2 * longest_passed, _LEAST_LIMIT)
    return min(wanted, longest_reply(model) or max(_USUAL_LONGEST_REPLY, 2 * limit, longest_passed))


def _is_open(way: Way, history: UnitHistory, facts: Facts, as_planned: list[Attempt]) -> bool:
    """A way that changes nothing in the request is open if it would be taken, and has not been tried."""
    if way == "revise":
        was_revised = any(attempt.origin == "revision" for attempt in history.live_attempts)
        kept = to_revise(history)
        return kept is not None and facts.today.is_same_question(kept) and not was_revised
    if way == "verify":
        return history.last_valid is not None and len(history.last_valid.verifies) == 1
    if len(as_planned) > 1:
        return False
    return way == "chance" or isinstance(next_step(history, facts, Mode(resend=way == "resend")), Send)


def _is_new_limit(earlier: list[Attempt], facts: Facts, limit: int, failure: Fault) -> bool:
    """A limit of less than twice one that failed is not worth a request, unless that was the brief's own."""
    own = facts.request.max_tokens or 0
    too_near = [
        attempt
        for attempt in _made_with(earlier, facts.request.model)
        if (attempt.started.request.max_tokens or 0) > max(own, limit // 2)
    ]
    return limit > own and not _was_tested(too_near, failure)


def _made_with(attempts: list[Attempt], model: str | None, limit: int | None = None) -> list[Attempt]:
    with_model = [attempt for attempt in attempts if attempt.started.request.model == model]
    return [attempt for attempt in with_model if limit in (None, attempt.started.request.max_tokens)]


def _was_tested(attempts: list[Attempt], failure: Fault) -> bool:
    """One attempt that was lost on the way says nothing, unless that is the very fault to be cured."""
    if len(attempts) != 1:
        return bool(attempts)
    ending = attempts[0].latest_fault
    was_lost = ending is not None and ending.kind in ("transport_error", "gateway_error", "interrupted")
    return not was_lost or (ending is not None and ending.kind == failure.kind)
