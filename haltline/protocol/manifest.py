"""A manifest says what a unit was made from, and `EFFECTS` says what follows when one of its parts changes.

Each part is a key of the brief, or something that the keys lead to, such as the files that are shown. Its value is a
digest. A part that has its default value is left out, so a new key makes nothing stale. So is haltline's own wording,
which is why a release that rewords its prompts lifts no halt.

Whether a halt is lifted, whether done work is stale, whether a reply must be judged again, and which change cured a
halt are all answered by `changed` and this one table.
"""

from collections.abc import Mapping
from enum import Flag, auto
from functools import cache
from typing import NamedTuple

from haltline.protocol import limits
from haltline.protocol.faults import Fault

Manifest = Mapping[str, str]


class Effect(Flag):
    NONE = 0
    ASKS = auto()  # It is part of the question, so a change lifts any halt and starts a new conversation.
    SETS = auto()  # It goes with the question. A change lifts any halt, and the conversation goes on.
    SHOWS = auto()  # A change lifts a halt on a reply, but not one on a request that may have been billed.
    HELPS = auto()  # A change lifts nothing, though it may be credited with a cure.
    STALES = auto()  # Done work no longer stands.
    JUDGES = auto()  # A reply that failed or is held is judged again, with no request.
    RECHECKS = auto()  # So is a reply that is done.


NONE, ASKS, SETS, SHOWS, HELPS = Effect.NONE, Effect.ASKS, Effect.SETS, Effect.SHOWS, Effect.HELPS
STALES, JUDGES, RECHECKS = Effect.STALES, Effect.JUDGES, Effect.RECHECKS

EFFECTS: dict[str, Effect] = {
    # These are the keys of a brief. A name with a dot stands for one part of a key.
    "task": ASKS | STALES,  # as it is filled in. For a check, this is its command
    "instructions": ASKS | STALES,
    "examples": ASKS | STALES,
    "output_schema": ASKS | STALES,
    "output_schema.class": RECHECKS,  # whether a Pydantic class's validators judge the result
    "allowed_files": ASKS,
    "protected_files": ASKS,
    "browse": ASKS,
    "tools": ASKS,
    "agent": ASKS,
    "agent.sandbox": SETS,
    "documents": ASKS,  # only where it makes a PDF go as text, or a mail or a web page as its source
    "params": SETS,
    "structured": SETS,  # as whether the output is in fact constrained
    "max_turns": SETS,
    "max_repeats": SETS,
    "unwrap": NONE,
    "unwrap.fence": SETS,
    "unwrap.think": SETS,
    "timeout": HELPS,
    "verify": JUDGES | RECHECKS,
    "verify.conditions": JUDGES,  # its time limit and its sandbox, which are widened for the units that failed
    "quoted": JUDGES | RECHECKS,
    "require": JUDGES | RECHECKS,
    "cross_check": JUDGES | RECHECKS,  # its model. A reply that lacks that model's answer waits for it.
    "cross_check.fields": JUDGES | RECHECKS,
    "confidence": JUDGES | RECHECKS,
    "allow_no_change": JUDGES | RECHECKS,
    "approve": JUDGES,
    # These keys stand beside the manifest, because experiments and fallbacks vary them.
    **dict.fromkeys(["model", "max_tokens"], NONE),
    # These keys count only through the other parts.
    **dict.fromkeys(["context_files", "inline", "needs", "reviews", "only_if", "for_each", "key", "sandbox"], NONE),
    # These keys bear on neither the request nor the verdict.
    **dict.fromkeys(["id", "role", "canary", "batch", "isolate", "fallback", "rework"], NONE),
    # These are what the keys lead to.
    "item": STALES,  # With a key, it is only the fields that fill a path.
    "item.verified": JUDGES | RECHECKS,  # all the fields of a keyed row, where `verify` or a rule can read them
    "inputs": STALES,  # those that fill a path
    "context": STALES,  # It names a stored map of each context file to its digest.
    "reading": STALES,  # Only stored work has it, if a document was read for it less faithfully than it is now.
    "formats": JUDGES | RECHECKS,  # Only stored work has it, if its result breaks a `format` that was not checked.
    "upstream": STALES | JUDGES,  # the results of the units that it needs, and all that they wrote
    "shown": SHOWS,  # the files and the earlier results, as the model sees them
    "bytes": SHOWS,  # the same, down to line endings and byte order marks
    "browsed": SHOWS,
    # These let the index vouch for a row. It is surely up to date while both are as they would be today.
    "shared": NONE,  # all that the rows of its brief have in common
    "row": NONE,  # the start of the name under which its row is stored
}


class Remedy(NamedTuple):
    faults: tuple[str, ...]  # kinds or causes
    must_rise: bool = False  # The part is a number.
    default: int = 0  # of that number, where the part is left out


# The model never sees these parts, so a change to one counts only against the faults that it can cure.
ONLY_FOR = {
    "unwrap.fence": Remedy(("fenced",), must_rise=True),
    "unwrap.think": Remedy(("thinking",), must_rise=True),
    "max_turns": Remedy(("max_turns",), must_rise=True),
    "max_repeats": Remedy(("looping",), must_rise=True, default=limits.REPEATS),
    "agent.sandbox": Remedy(("blocked", "no_work", "turn_limit", "agent_failed")),
    "bytes": Remedy(("bad_edit",)),
}


@cache
def parts_with(effects: Effect) -> frozenset[str]:
    return frozenset(part for part, effect in EFFECTS.items() if effect & effects)


def changed(then: Manifest, now: Manifest) -> set[str]:
    parts = {part for part, _ in then.items() ^ now.items()}
    if "bytes" not in parts:  # Another model may be shown the same document in another form.
        parts.discard("shown")
    return parts


def changed_for(failure: Fault | None, then: Manifest, now: Manifest) -> set[str]:
    """A part is left out if it cannot bear on the fault with which `then` ended."""
    parts = changed(then, now)
    for part in parts & ONLY_FOR.keys():
        faults, must_rise, default = ONLY_FOR[part]
        is_remedy = failure is not None and (failure.kind in faults or failure.cause in faults)
        if not is_remedy or (must_rise and int(now.get(part, default)) <= int(then.get(part, default))):
            parts.remove(part)
    return parts
