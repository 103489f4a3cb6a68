"""The queue's order is made here from the index, so that a part of it can be had without reading the rest.

The groups come by priority, and then the largest first. In a group, tickets come by priority, and then as in the plan.
"""

import sys
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from haltline.commands.queries.roster import Roster
from haltline.protocol.results import Priority
from haltline.runs.index.paged import PagedState
from haltline.runs.index.standing import Standing
from haltline.runs.tickets import URGENCY

K = TypeVar("K", bound=Hashable)

_START, _END = -1, sys.maxsize  # the places before the first unit, and after the last


class Lineup:
    """These units of one brief wait for a person alike. Each comes after its place in the roster, as a pair."""

    def __init__(self, state: PagedState, roster: Roster, counts: Mapping[Standing, int]) -> None:
        self.roster, self.standings, self._state = roster, counts.keys(), state
        self._placed: list[tuple[int, str]] | None = None
        if roster.is_indexed:
            self.count = sum(counts.values())
        else:  # The index's places are those of other rows, or it has none.
            found = ((roster.number(unit_id), unit_id) for unit_id, _ in state.units_where(counts.__contains__))
            self._placed = sorted((place, unit_id) for place, unit_id in found if place is not None)
            self.count = len(self._placed)

    @cached_property
    def first(self) -> tuple[int, str]:
        return next(self.after())

    def after(self, place: int = _START) -> Iterator[tuple[int, str]]:
        if self._placed is None:
            return self._state.in_order(self.standings, place, backwards=False)
        return iter(self._placed[self.count_before(place + 1) :])

    def before(self, place: int = _END) -> Iterator[tuple[int, str]]:
        """The nearest comes first."""
        if self._placed is None:
            return self._state.in_order(self.standings, place, backwards=True)
        return reversed(self._placed[: self.count_before(place)])

    def count_before(self, place: int) -> int:
        if self._placed is None:
            return self._state.count_before(self.standings, place)
        return bisect_left(self._placed, (place, ""))


def line_up(state: PagedState, brief_id: str, roster: Roster, key: Callable[[Standing], K | None]) -> dict[K, Lineup]:
    """Units with the same key stand together, and no lineup is empty. Only a halt or a ticket may have a key.

    A unit whose request is in a batch waits for no person, and is left out.
    """
    alike: dict[K, dict[Standing, int]] = {}
    for standing, count in state.standings().items():
        is_in_roster = standing.brief == brief_id and (standing.is_listed or not roster.is_indexed)
        if is_in_roster and not standing.batch and (found := key(standing)) is not None:
            alike.setdefault(found, {})[standing] = count
    lineups = {found: Lineup(state, roster, counts) for found, counts in alike.items()}
    return {found: lineup for found, lineup in lineups.items() if lineup.count}


@dataclass(eq=False)
class Pile:
    """A pile has the tickets of one kind and cause, and the priority of its most urgent."""

    priority: Priority
    kind: str
    cause: str
    lineups: list[Lineup]

    @property
    def count(self) -> int:
        return sum(lineup.count for lineup in self.lineups)

    def units(self) -> Iterator[str]:
        return _forwards(self.lineups)


class Spot(NamedTuple):
    """A ticket stands at this spot in its pile. Its neighbours come with the nearest first."""

    unit: str
    pile: Pile
    lineup: Lineup
    place: int

    def after(self) -> Iterator[str]:
        yield from (unit_id for _, unit_id in self.lineup.after(self.place))
        yield from _forwards(_sides(self.pile.lineups, self.lineup)[1])

    def before(self) -> Iterator[str]:
        yield from (unit_id for _, unit_id in self.lineup.before(self.place))
        yield from _backwards(_sides(self.pile.lineups, self.lineup)[0])

    def count_before(self) -> int:
        earlier, _ = _sides(self.pile.lineups, self.lineup)
        return sum(lineup.count for lineup in earlier) + self.lineup.count_before(self.place)


class OpenTickets:
    def __init__(self, state: PagedState, rosters: Mapping[str, Roster]) -> None:
        """The rosters are by brief, in the plan's order."""
        self._state = state
        filed = [
            (filing, (URGENCY[filing.priority], number, lineup.first), lineup)
            for number, (brief_id, roster) in enumerate(rosters.items())
            for filing, lineup in line_up(state, brief_id, roster, lambda standing: standing.ticket).items()
        ]
        piles: dict[tuple[str, str], Pile] = {}
        for (priority, kind, cause), _, lineup in sorted(filed, key=lambda each: each[1]):
            piles.setdefault((kind, cause), Pile(priority, kind, cause, [])).lineups.append(lineup)
        self.piles = sorted(piles.values(), key=lambda pile: (URGENCY[pile.priority], -pile.count))
        self._lineups = [lineup for pile in self.piles for lineup in pile.lineups]

    def find(self, unit_id: str) -> Spot | None:
        standing = self._state.standing_of(unit_id)
        for pile in self.piles:
            for lineup in pile.lineups:
                if standing in lineup.standings and (place := lineup.roster.number(unit_id)) is not None:
                    return Spot(unit_id, pile, lineup, place)
        return None

    def following(self, spot: Spot | None) -> Iterator[str]:
        """The queue goes on from the spot, and then once more from its start. With no spot, only that is left."""
        if spot:
            yield from (unit_id for _, unit_id in spot.lineup.after(spot.place))
            yield from _forwards(_sides(self._lineups, spot.lineup)[1])
        yield from _forwards(self._lineups)

    def preceding(self, spot: Spot | None) -> Iterator[str]:
        """This is `following` the other way round."""
        if spot:
            yield from (unit_id for _, unit_id in spot.lineup.before(spot.place))
            yield from _backwards(_sides(self._lineups, spot.lineup)[0])
        yield from _backwards(self._lineups)


def _sides(lineups: list[Lineup], own: Lineup) -> tuple[list[Lineup], list[Lineup]]:
    at = lineups.index(own)
    return lineups[:at], lineups[at + 1 :]


def _forwards(lineups: list[Lineup]) -> Iterator[str]:
    return (unit_id for lineup in lineups for _, unit_id in lineup.after())


def _backwards(lineups: list[Lineup]) -> Iterator[str]:
    return (unit_id for lineup in reversed(lineups) for _, unit_id in lineup.before())
