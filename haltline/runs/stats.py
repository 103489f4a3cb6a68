"""Halt rates, recovery and spend. Only planned attempts count toward a rate."""

import math
import statistics
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from haltline.protocol.ids import UnitId
from haltline.protocol.results import Rate, Share, Stats
from haltline.runs.attempt import Attempt
from haltline.runs.evidence import spend
from haltline.runs.history import LEFT_THE_PLAN, UnitHistory
from haltline.runs.state import State

_Z = 1.959964
_SIZES = (2_000, 8_000, 32_000, 128_000, 512_000)  # characters of a prompt

GROUPS: dict[str, Callable[[str, Attempt], str]] = {
    "model": lambda _, attempt: attempt.started.request.model or "",
    "role": lambda _, attempt: attempt.started.role or "",
    "kind": lambda _, attempt: attempt.first_fault.kind if attempt.first_fault else "",
    "brief": lambda unit_id, _: UnitId.parse(unit_id).brief,
}


def wilson(halts: float, attempts: int) -> tuple[float, float]:
    """The 95% Wilson score interval."""
    centre, scale = halts + _Z**2 / 2, attempts + _Z**2
    reach = _Z * math.sqrt(halts * (attempts - halts) / attempts + _Z**2 / 4)
    return max(0.0, round((centre - reach) / scale, 6)), min(1.0, round((centre + reach) / scale, 6))


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value of so uneven a split. For pairs of right or wrong, it is McNemar's exact test."""
    pairs, ways, tail = wins + losses, 1, 0
    for count in range(min(wins, losses) + 1):
        tail += ways
        ways = ways * (pairs - count) // (count + 1)
    return min(1.0, 2 * tail / (1 << pairs))


def rate(group: str, attempts: Sequence[Attempt], out_of: int | None = None) -> Rate:
    kinds: Counter[str] = Counter(attempt.first_fault.kind for attempt in attempts if attempt.first_fault)
    total, halts = out_of or len(attempts), kinds.total()
    cost = spend(attempts).cost_usd
    return Rate(group, total, halts, halts / total, wilson(halts, total), cost, dict(kinds.most_common()))


def stats(state: State, by: str) -> Stats:
    attempts = [attempt for _, history in state.histories() for attempt in history.attempts]
    planned = [
        (unit_id, attempt)
        for unit_id, history in state.histories()
        for attempt in history.attempts
        if attempt.origin == "plan" and attempt.started.request.model and (attempt.first_fault or attempt.passed)
    ]
    groups = _grouped((GROUPS[by](unit_id, attempt), attempt) for unit_id, attempt in planned)
    out_of = len(planned) if by == "kind" else None  # a kind's own attempts have all failed
    rows = [rate(group, members, out_of) for group, members in groups.items() if group]
    smallest_first = sorted((attempt for _, attempt in planned), key=lambda attempt: attempt.started.size)
    sizes = _grouped((_size_class(attempt.started.size), attempt) for attempt in smallest_first)

    chains = [_with_fallbacks(state.of(unit_id), attempt) for unit_id, attempt in planned if attempt.first_fault]
    answered = [chain[-1] for chain in chains if len(chain) > 1 and chain[-1].passed]
    recovered = [last for last in answered if last.requests and not last.halted]
    predefined = [last for last in answered if not last.requests]
    halted = [chain for chain in chains if chain[-1].halted]

    tickets = [ticket for _, history in state.histories() for ticket in history.tickets]
    still_open = [ticket for ticket in tickets if ticket.closed is None]
    waits = [
        ticket.closed - ticket.opened
        for ticket in tickets
        if ticket.closed and (ticket.cured or ticket.closed_by in ("skipped", LEFT_THE_PLAN))
    ]
    retries = [outcome for attempt in attempts if attempt.origin == "plan" for outcome in _retries(attempt)]
    return Stats(
        by,
        sorted(rows, key=lambda row: (-row.halt_rate, row.group)),
        [rate(size, members) for size, members in sizes.items()],
        recovered_by_retry=Share(retries.count(True), len(retries)),
        recovered_by_fallback=Share(len(recovered), len(chains)),
        escalated=Share(len(halted) + len(predefined), len(chains)),
        settled=Share(len(waits), len(waits) + len(still_open)),
        median_seconds_to_settle=round(statistics.median(waits), 1) if waits else None,
        spend=spend(attempts),
        spend_on_halts=spend(attempt for attempt in attempts if attempt.first_fault and attempt.origin != "trial"),
        spend_on_experiments=spend(attempt for attempt in attempts if attempt.started.approval),
    )


def _grouped(pairs: Iterable[tuple[str, Attempt]]) -> dict[str, list[Attempt]]:
    groups: dict[str, list[Attempt]] = {}
    for group, attempt in pairs:
        groups.setdefault(group, []).append(attempt)
    return groups


def _size_class(characters: int) -> str:
    bounds = [f"{size // 1000}k" for size in _SIZES]
    passed = bisect_right(_SIZES, characters)
    if passed == 0:
        return f"under {bounds[0]}"
    if passed == len(bounds):
        return f"over {bounds[-1]}"
    return f"{bounds[passed - 1]} to {bounds[passed]}"


def _with_fallbacks(history: UnitHistory, first: Attempt) -> list[Attempt]:
    """A planned attempt, and the fallback steps that followed it."""
    chain = [first]
    for attempt in history.attempts[first.number + 1 :]:
        if attempt.origin != "fallback":
            break
        chain.append(attempt)
    return chain


def _retries(attempt: Attempt) -> list[bool]:
    """For each run of transport failures, whether a retry then got an answer."""
    outcomes = []
    is_failing = False
    for request in attempt.requests:
        if request.received is None:
            continue
        failure = request.received.fault
        if failure and failure.kind == "transport_error":
            is_failing = True
        elif is_failing:
            outcomes.append(failure is None or failure.category == "logical")
            is_failing = False
    if is_failing and attempt.first_fault:
        outcomes.append(False)
    return outcomes
