"""Two units get in each other's way if one may write what the other reads or writes."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from typing import NamedTuple

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Plan
from haltline.protocol import paths
from haltline.protocol.globs import matches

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


class Claimer:
    def __init__(self, plan: Plan) -> None:
        briefs = plan.briefs.values()
        self._anyone_writes = any(brief.keys.allowed_files for brief in briefs)
        self._globs = {path for brief in briefs for path in brief.keys.context_files if _is_fixed_glob(path)}

    def claims(self, unit: Unit) -> frozenset[Claim]:
        if not (self._anyone_writes and (unit.allowed or unit.context or unit.browse)):
            return _NONE
        found = set()
        for use, entries in (("write", unit.allowed), ("read", (*unit.context, *unit.browse))):
            for entry in entries:
                if entry in self._globs:
                    found.add((entry, use))
                    continue
                path = paths.fixed_part(entry)
                found.add((_name(path), use))
                found |= {(_name(folder), f"{use} part") for folder in paths.folders_above(path)}
                if use == "write":
                    found |= {(glob, "write part") for glob in self._globs if _reaches(path, glob)}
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


def _is_fixed_glob(path: str) -> bool:
    return paths.is_glob(path) and "{{" not in path


def _reaches(path: str, glob: str) -> bool:
    """A glob reaches a file that it could match, and a folder that could hold one."""
    if not path.endswith("/"):
        return matches(paths.fold(glob), paths.fold(path))
    folder = paths.fixed_part(glob)
    goes_deeper = "**" in glob or glob.count("/") >= path.removeprefix("./").count("/")
    return paths.covers([path], folder) or (paths.covers([folder], path) and goes_deeper)
