"""Only planned attempts count toward a halt rate."""

import math
import statistics
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from haltline.protocol.ids import UnitId
from haltline.protocol.results import Rate, Share, Stats
from haltline.runs import disputes
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents
from haltline.runs.history import LEFT_THE_PLAN, UnitHistory
from haltline.runs.spending import Spent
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
    """The bounds are those of the 95% Wilson score interval."""
    centre, scale = halts + _Z**2 / 2, attempts + _Z**2
    reach = _Z * math.sqrt(halts * (attempts - halts) / attempts + _Z**2 / 4)
    return max(0.0, round((centre - reach) / scale, 6)), min(1.0, round((centre + reach) / scale, 6))


def sign_test(wins: int, losses: int) -> float:
    """The p-value is exact and two-sided. For pairs of right or wrong, this is McNemar's exact test."""
    pairs, ways, tail = wins + losses, 1, 0
    for count in range(min(wins, losses) + 1):
        tail += ways
        ways = ways * (pairs - count) // (count + 1)
    return min(1.0, 2 * tail / (1 << pairs))


@dataclass
class _Group:
    attempts: int = 0
    kinds: Counter[str] = field(default_factory=Counter)
    spent: Spent = field(default_factory=Spent)

    def add(self, attempt: Attempt) -> None:
        self.attempts += 1
        if attempt.first_fault:
            self.kinds[attempt.first_fault.kind] += 1
        for request in attempt.requests:
            self.spent.add(request)

    def rate(self, name: str, out_of: int | None = None) -> Rate:
        total, halts = out_of or self.attempts, self.kinds.total()
        kinds = dict(self.kinds.most_common())
        return Rate(name, total, halts, halts / total, wilson(halts, total), self.spent.total.cost_usd, kinds)


def rate(name: str, attempts: Iterable[Attempt]) -> Rate:
    group = _Group()
    for attempt in attempts:
        group.add(attempt)
    return group.rate(name)


def stats(state: State, by: str, contents: Contents) -> Stats:
    totals = _Totals(by, contents)
    for unit_id, history in state.histories():
        totals.add(unit_id, history)
    return totals.stats()


class _Totals:
    """The totals take one unit at a time, so that a large plan need not be in memory."""

    def __init__(self, by: str, contents: Contents) -> None:
        self._by = by
        self._cross_checks = disputes.Tally(contents)
        self._groups: defaultdict[str, _Group] = defaultdict(_Group)
        self._sizes: defaultdict[int, _Group] = defaultdict(_Group)  # by how many of _SIZES the prompt has reached
        self._all, self._failed, self._experiments = _Group(), _Group(), _Group()
        self._retries: Counter[bool] = Counter()
        self._faults = self._recovered = self._escalated = self._open_tickets = 0
        self._waits: list[float] = []

    def add(self, unit_id: str, history: UnitHistory) -> None:
        for attempt in history.attempts:
            self._all.add(attempt)
            if attempt.first_fault and attempt.origin != "trial":
                self._failed.add(attempt)
            if attempt.started.approval:
                self._experiments.add(attempt)
            if attempt.origin == "plan":
                self._add_planned(unit_id, history, attempt)
        self._cross_checks.add(unit_id, history)
        for ticket in history.tickets:
            if ticket.closed is None:
                self._open_tickets += 1
            elif ticket.cured or ticket.closed_by in ("skipped", LEFT_THE_PLAN):
                self._waits.append(ticket.closed - ticket.opened)

    def stats(self) -> Stats:
        planned = sum(group.attempts for group in self._groups.values())
        out_of = planned if self._by == "kind" else None  # a kind's own attempts have all failed
        rows = [group.rate(name, out_of) for name, group in self._groups.items() if name]
        return Stats(
            self._by,
            sorted(rows, key=lambda row: (-row.halt_rate, row.group)),
            [self._sizes[passed].rate(_size_class(passed)) for passed in sorted(self._sizes)],
            recovered_by_retry=Share(self._retries[True], self._retries.total()),
            recovered_by_fallback=Share(self._recovered, self._faults),
            escalated=Share(self._escalated, self._faults),
            settled=Share(len(self._waits), len(self._waits) + self._open_tickets),
            median_seconds_to_settle=round(statistics.median(self._waits), 1) if self._waits else None,
            spend=self._all.spent.total,
            spend_on_halts=self._failed.spent.total,
            spend_on_experiments=self._experiments.spent.total,
            cross_checks=self._cross_checks.rows(),
        )

    def _add_planned(self, unit_id: str, history: UnitHistory, attempt: Attempt) -> None:
        self._retries.update(_retries(attempt))
        if not (attempt.started.request.model and (attempt.first_fault or attempt.passed or attempt.referred)):
            return
        self._groups[GROUPS[self._by](unit_id, attempt)].add(attempt)
        self._sizes[bisect_right(_SIZES, attempt.started.size)].add(attempt)
        if not attempt.first_fault:
            return
        last = _last_fallback(history, attempt)
        was_answered = last is not attempt and last.passed
        self._faults += 1
        if was_answered and last.requests and not last.halted:
            self._recovered += 1
        if last.halted:
            self._escalated += 1
        if was_answered and not last.requests:  # by a predefined answer
            self._escalated += 1


def _size_class(passed: int) -> str:
    bounds = [f"{size // 1000}k" for size in _SIZES]
    if passed == 0:
        return f"under {bounds[0]}"
    if passed == len(bounds):
        return f"over {bounds[-1]}"
    return f"{bounds[passed - 1]} to {bounds[passed]}"


def _last_fallback(history: UnitHistory, first: Attempt) -> Attempt:
    last = first
    for attempt in history.attempts[first.number + 1 :]:
        if attempt.is_second:
            continue
        if attempt.origin != "fallback":
            break
        last = attempt
    return last


def _retries(attempt: Attempt) -> list[bool]:
    """Each run of transport failures gives one value, which is true if a retry then got an answer."""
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
