"""Which units a command is about, and what a person is asked to confirm."""

import fnmatch
import getpass
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from haltline.briefs.expand import Unit
from haltline.planner import assign
from haltline.planner.board import Board
from haltline.planner.prices import Prices
from haltline.planner.rules import Send
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused, nearest
from haltline.protocol.paths import is_glob
from haltline.protocol.results import Proposal
from haltline.runs import conversation, tickets
from haltline.runs.evidence import moment

Confirm = bool | Callable[[Proposal], bool]


@dataclass(frozen=True)
class Selection:
    """Given together, the three narrow each other."""

    pattern: str | None
    kind: str | None = None
    cause: str | None = None
    ids: Sequence[str] = ()  # in place of a pattern

    def is_one(self, units: Sequence[Unit]) -> bool:
        return [unit.id for unit in units] == [self.pattern]


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Only * and ? are special. A brief's id stands for all of its units."""
    exact = set(patterns)
    globs = [re.compile(fnmatch.translate(each.replace("[", "[[]"))).match for each in exact if is_glob(each)]
    return lambda unit: any(
        name in exact or any(glob(name) for glob in globs) for name in (unit, unit.partition(":")[0])
    )


def choose(board: Board, selection: Selection, objection: Callable[[Unit], str | None]) -> list[Unit]:
    """The chosen units to which there is no objection. Raises Refused if there are none."""
    pattern, ids = selection.pattern, set(selection.ids)
    if not (pattern or ids or selection.kind or selection.cause):
        raise Refused("name a unit, or choose some with a glob, --kind or --cause")
    everything = list(board.units())
    named = [unit for unit in everything if unit.id == pattern or unit.id in ids]
    if not (named or ids):
        matches = matcher([pattern or "*"])
        named = [unit for unit in everything if matches(unit.id)]
    if not named:
        hint = nearest(pattern or "", [unit.id for unit in everything[:5000]]) or "see them with: haltline status"
        raise Refused(f'no unit matches "{pattern}"; {hint}')
    if selection.kind or selection.cause:
        labelled = [(unit, labels) for unit in named if (labels := tickets.labels(board.state.of(unit.id)))]
        named = [
            u for u, (kind, cause) in labelled if selection.kind in (None, kind) and selection.cause in (None, cause)
        ]
        if not named:
            there = ", ".join(sorted({f"{kind} ({cause})" for _, (kind, cause) in labelled})) or "none"
            raise Refused(f"no open ticket there has that kind and cause. Those that are open: {there}")
    objections = [(unit, objection(unit)) for unit in named]
    if chosen := [unit for unit, why in objections if not why]:
        return chosen
    unit, why = next((pair for pair in objections if tickets.labels(board.state.of(pair[0].id))), objections[0])
    raise Refused(f"{unit.id} {why}" + f", and none of the other {len(named) - 1:,} fits either" * (len(named) > 1))


def worst_case(board: Board, prices: Prices, now: assign.Situation, step: Send) -> float | None:
    """The most that the first request of this step can cost."""
    state = board.state.of(now.unit.id)
    told = [step.about.reply, *(each.output for each in step.about.verifies[-1:])] if step.about else []
    note = "".join(board.contents.shown(name) for name in told if name) + " " * 1000 * bool(step.about)
    rounds = conversation.rounds_of(state.lineage(step.continues), board.contents, note, True)
    return prices.worst_case(assign.assignment(board, now, step.request, rounds).request)[1]


def total(costs: Sequence[float | None]) -> float | None:
    known = [cost for cost in costs if cost is not None]
    return sum(known) if len(known) == len(costs) else None


def require_consent(confirm: Confirm, proposal: Proposal) -> None:
    if confirm is False:
        raise Refused(f"{proposal.action}: {len(proposal.units):,} units. That needs confirm=True. Nothing was sent.")
    if confirm is not True and not confirm(proposal):
        raise Refused("not confirmed. Nothing was sent or changed.")


def person() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "unknown"


def approval(reason: str | None, changed: dict[str, str | int], caveat: str | None = None) -> ev.Approval:
    return ev.Approval(person(), moment(time.time()), reason, changed, caveat)
