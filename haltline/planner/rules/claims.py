"""Two units get in each other's way if one may write what the other reads or writes."""

import re
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from haltline.briefs.expand import Unit, single
from haltline.briefs.plan import Plan
from haltline.protocol import globs, paths

Claim = tuple[str, str]  # a path or a glob, and how it is used

# A unit that uses a file also uses, in part, each folder above it and each glob that matches it.
_CLASHES = {
    "write": ("write", "read", "write part", "read part"),
    "read": ("write", "write part"),
    "write part": ("write", "read"),
    "read part": ("write",),
}
_NONE: frozenset[Claim] = frozenset()


class Clash(NamedTuple):
    rank: int  # of the unit that is in the way
    path: str  # that the two share


class _Area(NamedTuple):
    """A glob, or a folder with protected files in it, is claimed as one thing that other paths may reach into."""

    entry: str
    protected: tuple[str, ...]
    is_written: bool

    @property
    def name(self) -> str:
        return f"{self.entry} (less {', '.join(self.protected)})" if self.protected else self.entry

    def meets(self, other: "_Area") -> bool:
        """The answer is True wherever their spelling leaves it open."""
        mine, theirs = paths.fold(self.entry), paths.fold(other.entry)
        start = paths.fixed_part(theirs)
        if globs.protects(self.protected, start) or globs.protects(other.protected, paths.fixed_part(mine)):
            return False
        if paths.is_one_file(theirs):
            may_be_a_folder = not other.is_written and globs.may_hold(f"{theirs}/", mine)
            return may_be_a_folder or globs.matches(mine, theirs)
        if self.is_written and other.is_written and _end_differently(mine, theirs):
            return False
        return globs.may_hold(start, mine) and globs.may_hold(paths.fixed_part(mine), theirs)


class Claimer:
    def __init__(self, plan: Plan) -> None:
        units = [single(brief) for brief in plan.briefs.values()]
        self._anyone_writes = any(unit.allowed for unit in units)
        self._areas = {area for unit in units for area in _uses(unit) if _is_claimed_whole(area)}

    def claims(self, unit: Unit) -> frozenset[Claim]:
        if not (self._anyone_writes and (unit.allowed or unit.context or unit.browse)):
            return _NONE
        found = set()
        for own in _uses(unit):
            use = "write" if own.is_written else "read"
            if own in self._areas:
                found.add((own.name, use))
            else:
                path = paths.fixed_part(own.entry)
                found.add((_name(path), use))
                found |= {(_name(folder), f"{use} part") for folder in paths.folders_above(path)}
            others = (area for area in self._areas if area != own and (area.is_written or own.is_written))
            found |= {(area.name, f"{use} part") for area in others if area.meets(own)}
        return frozenset(found)


class Claims:
    """Each unit is known here by its rank in the plan's order."""

    def __init__(self) -> None:
        self._ranks: dict[Claim, list[int]] = {}

    def add(self, rank: int, claims: Iterable[Claim]) -> None:
        for claim in claims:
            insort(self._ranks.setdefault(claim, []), rank)

    def remove(self, rank: int, claims: Iterable[Claim]) -> None:
        for claim in claims:
            ranks = self._ranks[claim]
            del ranks[bisect_left(ranks, rank)]
            if not ranks:
                del self._ranks[claim]

    def clash(self, claims: Iterable[Claim], before: float) -> Clash | None:
        """Of the units that are in the way and rank before `before`, the nearest is given."""
        found = []
        for path, use in claims:
            for other_use in _CLASHES[use]:
                ranks = self._ranks.get((path, other_use), [])
                if earlier := bisect_left(ranks, before):
                    found.append(Clash(ranks[earlier - 1], path))
        return max(found, default=None)


def _name(path: str) -> str:
    return paths.fold(path).rstrip("/")


def _uses(unit: Unit) -> Iterator[_Area]:
    for entry in unit.allowed:
        yield _Area(entry, () if paths.is_one_file(entry) else unit.protected, is_written=True)
    for entry in (*unit.context, *unit.browse):
        yield _Area(entry, (), is_written=False)


def _is_claimed_whole(area: _Area) -> bool:
    """An area that differs by item is claimed as the folder that holds it."""
    return (paths.is_glob(area.entry) or bool(area.protected)) and "{{" not in area.name


def _end_differently(*entries: str) -> bool:
    """No file can end as both `*.py` and `*.md` do."""
    if any(entry.endswith("/") for entry in entries):
        return False
    shorter, longer = sorted((re.split(r"[*?/]", entry)[-1] for entry in entries), key=len)
    return not longer.endswith(shorter)
