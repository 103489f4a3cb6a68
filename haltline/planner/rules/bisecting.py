"""A check has failed over the changes of several units, and the search says which of them make it fail.

The search runs nothing itself. It yields sets of units, for each of which the check is to run with just their changes,
and is sent back whether each run passed. The sets of one yield may run side by side. No set holds a unit without those
that it builds on.

1. The check runs with no change at all. If that fails too, there is nothing to search for.
2. Most often one unit is guilty, so the candidates are halved on that guess. Each run also holds the units that no pass
   has cleared yet, so one last run is enough to show both that the unit fails alone and that all the others pass.
3. If the guess was wrong, a set that passes is grown by ever smaller parts, until only single units are left that it
   cannot take in. Those are guilty. A unit that only lacked another's change is taken in once that one has been.
4. A guilty unit that passes alone fails only together with others, which are found and are guilty too.

A check can be flaky, so in step 3 nobody is guilty on the word of one run, and a pass outweighs a failure.
"""

import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from haltline.protocol.events import Finding

MOST_RUNS = 64

T = TypeVar("T")
Kept = frozenset[str]  # the units whose changes a run has
Asking = Generator[list[Kept], list[bool], T]

_NOT_RUN = (126, 127)  # as a shell exits when it cannot find or start a program
# Python, uv and make say the same in their last line, and have exit codes of their own.
_NOT_FOUND = re.compile(r"^\S*python[\d.]*: No module named |^error: Failed to spawn: |^make.*\] Error 12[67]$", re.M)


class Guilt(NamedTuple):
    failed: Kept  # the run that shows it
    partners: tuple[str, ...] = ()  # It fails only together with these.


class Result(NamedTuple):
    finding: Finding
    guilty: Mapping[str, Guilt] = {}


def could_not_start(exit_code: int | None, output: str) -> bool:
    return exit_code in _NOT_RUN or bool(_NOT_FOUND.search("\n".join(output.strip().splitlines()[-2:])))


def search(bases: Mapping[str, Kept]) -> Asking[Result]:
    """`bases` has the units in their order, each with all the earlier ones that it builds on, however indirectly."""
    return _Search(bases).run()


class _OutOfRuns(Exception):
    pass


class _Search:
    def __init__(self, bases: Mapping[str, Kept]) -> None:
        self._bases, self._all = bases, frozenset(bases)
        self._passed = {self._all: False}
        self._runs = 0

    def run(self) -> Asking[Result]:
        if not (yield from self._passes(frozenset())):
            return Result("fails_without")
        try:
            if only := (yield from self._the_only_one()):
                return Result("guilty", {only: Guilt(self._all)})
            if (yield from self._try([self._all], again=True))[0]:
                return Result("flaky")
            good, guilty = yield from self._grow()
        except _OutOfRuns:
            return Result("too_many_runs")
        found = {unit: Guilt(good | {unit}) for unit in guilty}
        with suppress(_OutOfRuns):  # What is known by now is enough to go on with.
            found = yield from self._without_bystanders(found)
            yield from self._add_partners(found)
        return Result("guilty", found) if found else Result("flaky")

    def _the_only_one(self) -> Asking[str | None]:
        candidates, uncleared, in_every_failure = list(self._bases), self._all, self._all
        while len(candidates) > 1:
            first, second = _halves(candidates)
            kept = self._with_bases(uncleared - self._with_dependants(frozenset(second)))
            if (yield from self._passes(kept)):
                candidates, uncleared = second, uncleared - kept
            else:
                candidates, in_every_failure = first, in_every_failure & kept
        unit = frozenset(candidates)
        alone, others = self._with_bases(unit), self._all - self._with_dependants(unit)
        if uncleared & others and not (yield from self._passes(others)):
            return None
        # Units that build on it have not been cleared, and may have been the cause of those failures.
        is_shown = in_every_failure == alone and others | unit == self._all
        if not is_shown and (yield from self._passes(alone)):
            return None
        return candidates[0]

    def _grow(self) -> Asking[tuple[Kept, list[str]]]:
        """The answer is a set that passes, and the units of which it can take in none."""
        good = max((kept for kept, passed in self._passed.items() if passed), key=len)
        parts = [self._in_order(self._all - good)]
        while True:
            tries = [kept for part in parts if (kept := self._supported(good.union(part))) != good]
            passes = yield from self._try(tries)
            if not any(passes) and all(len(kept - good) == 1 for kept in tries):
                passes = yield from self._try(tries, again=True)
                if not any(passes):
                    return good, self._in_order(frozenset().union(*tries) - good)
            passing = [kept for kept, passed in zip(tries, passes, strict=True) if passed]
            failing = [kept - good for kept, passed in zip(tries, passes, strict=True) if not passed]
            if passing:
                joined = good.union(*passing)
                good = joined if (yield from self._passes(joined)) else passing[0]
            parts = [[unit for unit in part if unit not in good] for part in parts]
            parts = [piece for part in parts for piece in _split(part, failing) if piece]

    def _without_bystanders(self, found: dict[str, Guilt]) -> Asking[dict[str, Guilt]]:
        """Two units may each fail without the other, as a new name and its callers do, while a third is at fault."""
        rests = [self._all - self._with_dependants(frozenset([unit])) for unit in found]
        for unit, passed in zip(found, (yield from self._try(rests)), strict=True):
            if passed:
                return {unit: Guilt(self._all)}
        return found

    def _add_partners(self, found: dict[str, Guilt]) -> Asking[None]:
        yield from self._try([self._with_bases(frozenset([unit])) for unit in found])  # side by side, for below
        for unit, guilt in list(found.items()):
            group, others = [unit], self._in_order(guilt.failed - {unit})
            while others and (yield from self._passes(kept := self._with_bases(frozenset(group)))):
                low, high = 0, len(others)  # With so many of the others it passes, and with so many it fails.
                while high - low > 1:
                    middle = (low + high) // 2
                    passed = yield from self._passes(self._with_bases(kept.union(others[:middle])))
                    low, high = (middle, high) if passed else (low, middle)
                group.append(others[low])
                others = others[:low]
            for member in group if len(group) > 1 else ():
                partners = tuple(self._in_order(frozenset(group) - {member}))
                if member == unit or member not in found:
                    found[member] = Guilt(guilt.failed, partners)

    def _passes(self, kept: Kept) -> Asking[bool]:
        return (yield from self._try([kept]))[0]

    def _try(self, sets: Sequence[Kept], *, again: bool = False) -> Asking[list[bool]]:
        if new := [kept for kept in dict.fromkeys(sets) if again or kept not in self._passed]:
            self._runs += len(new)
            if self._runs > MOST_RUNS:
                raise _OutOfRuns
            self._passed.update(zip(new, (yield new), strict=True))
        return [self._passed[kept] for kept in sets]

    def _with_bases(self, units: Kept) -> Kept:
        return units.union(*(self._bases[unit] for unit in units))

    def _with_dependants(self, units: Kept) -> Kept:
        return units.union(unit for unit, bases in self._bases.items() if not bases.isdisjoint(units))

    def _supported(self, units: Kept) -> Kept:
        return frozenset(unit for unit in units if self._bases[unit] <= units)

    def _in_order(self, units: Kept) -> list[str]:
        return [unit for unit in self._bases if unit in units]


def _halves(units: list[str]) -> tuple[list[str], list[str]]:
    return units[: len(units) // 2], units[len(units) // 2 :]


def _split(part: list[str], failing: list[Kept]) -> Sequence[list[str]]:
    """A part that has failed is cut in the middle of those of its units that could be tried."""
    tried = [unit for unit in part if any(unit in kept for kept in failing)]
    first = set(_halves(tried)[0] or tried)
    return [unit for unit in part if unit in first], [unit for unit in part if unit not in first]
