"""Halt rates, recovery and spend. Only planned attempts count toward a rate."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from haltline.protocol.results import Rate, Share, Stats
from haltline.runs.attempt import Attempt
from haltline.runs.evidence import spend
from haltline.runs.state import State

_Z = 1.959964
_SIZES = (2_000, 8_000, 32_000, 128_000, 512_000)

GROUPS: dict[str, Callable[[str, Attempt], str]] = {
    "model": lambda _, attempt: attempt.started.request.model or "",
    "role": lambda _, attempt: attempt.started.role or "",
    "kind": lambda _, attempt: attempt.fault.kind if attempt.fault else "",
    "brief": lambda unit, _: unit.partition(":")[0],
}


def wilson(halts: int, attempts: int) -> tuple[float, float]:
    """The 95% Wilson score interval."""
    centre, scale = halts + _Z**2 / 2, attempts + _Z**2
    reach = _Z * math.sqrt(halts * (attempts - halts) / attempts + _Z**2 / 4)
    return max(0.0, round((centre - reach) / scale, 6)), min(1.0, round((centre + reach) / scale, 6))


def rate(group: str, attempts: Sequence[Attempt], out_of: int | None = None) -> Rate:
    kinds = Counter(attempt.fault.kind for attempt in attempts if attempt.fault)
    total, cost = out_of or len(attempts), spend(each for attempt in attempts for each in attempt.tries).cost_usd
    halts = kinds.total()
    return Rate(
        group, total, halts, halts / total, wilson(halts, total), cost, {str(k): n for k, n in kinds.most_common()}
    )


def stats(state: State, by: str) -> Stats:
    everything = [(name, attempt) for name, unit in state.units.items() for attempt in unit.attempts]
    planned = [
        (name, attempt)
        for name, attempt in everything
        if attempt.origin == "plan" and attempt.started.request.model and (attempt.fault or attempt.passed)
    ]
    groups = _grouped((GROUPS[by](name, attempt), attempt) for name, attempt in planned)
    rows = [rate(group, each, len(planned) if by == "kind" else None) for group, each in groups.items() if group]
    sizes = _grouped((_size(a.started.size), a) for _, a in sorted(planned, key=lambda pair: pair[1].started.size))

    failed = [_chain(state, name, attempt) for name, attempt in planned if attempt.fault]
    answered = [chain[-1] for chain in failed if chain[1:] and chain[-1].passed]
    escalated = sum(chain[-1].halted for chain in failed) + sum(not last.tries for last in answered)
    halts = [halt for unit in state.units.values() for halt in unit.halts]
    waits = [halt.closed - halt.opened for halt in halts if halt.closed and (halt.cured or halt.closed_by == "skipped")]
    retries = [outcome for _, attempt in everything if attempt.origin == "plan" for outcome in _retries(attempt)]
    return Stats(
        by,
        sorted(rows, key=lambda row: (-row.halt_rate, row.group)),
        [rate(size, each) for size, each in sizes.items()],
        recovered_by_retry=Share(sum(retries), len(retries)),
        recovered_by_fallback=Share(sum(bool(last.tries) and not last.halted for last in answered), len(failed)),
        escalated=Share(escalated, len(failed)),
        settled=Share(len(waits), len(waits) + sum(halt.closed is None for halt in halts)),
        median_seconds_to_settle=round(statistics.median(waits), 1) if waits else None,
        spend=spend(each for _, attempt in everything for each in attempt.tries),
        spend_on_halts=spend(each for _, a in everything if a.fault and a.origin != "trial" for each in a.tries),
        spend_on_experiments=spend(each for _, a in everything if a.started.approval for each in a.tries),
    )


def _grouped(pairs: Iterable[tuple[str, Attempt]]) -> dict[str, list[Attempt]]:
    groups: dict[str, list[Attempt]] = {}
    for group, attempt in pairs:
        groups.setdefault(group, []).append(attempt)
    return groups


def _size(characters: int) -> str:
    bounds = [f"{size // 1000}k" for size in _SIZES]
    at = sum(characters >= size for size in _SIZES)
    return (
        f"under {bounds[0]}"
        if at == 0
        else f"over {bounds[-1]}"
        if at == len(bounds)
        else f"{bounds[at - 1]} to {bounds[at]}"
    )


def _chain(state: State, name: str, first: Attempt) -> list[Attempt]:
    """A planned attempt, and the fallback steps that followed it."""
    chain = [first]
    for attempt in state.units[name].attempts[first.number + 1 :]:
        if attempt.origin != "fallback":
            break
        chain.append(attempt)
    return chain


def _retries(attempt: Attempt) -> list[bool]:
    """For each run of transport failures, whether a retry then got an answer."""
    outcomes, failing = [], False
    for got in (each.received for each in attempt.tries if each.received):
        if got.fault and got.fault.kind == "transport_error":
            failing = True
        elif failing:
            outcomes.append(not got.fault or got.fault.category == "logical")
            failing = False
    return outcomes + [False] * (failing and attempt.fault is not None)
