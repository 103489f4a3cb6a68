"""Which units get in each other's way: one may write what the other reads or writes."""

from bisect import bisect_left, insort
from collections.abc import Iterable

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Plan
from haltline.planner.files import matches
from haltline.protocol import paths

Claim = tuple[str, str]  # a path or a glob, and how it is used

# A unit that uses a file also uses, in part, each folder above it and each glob that matches it.
_CLASHES = {
    "write": ("write", "read", "write part", "read part"),
    "read": ("write", "write part"),
    "write part": ("write", "read"),
    "read part": ("write",),
}


_NONE: frozenset[Claim] = frozenset()


class Claimer:
    def __init__(self, plan: Plan) -> None:
        briefs = plan.briefs.values()
        self._needed = any(brief.keys.allowed_files for brief in briefs)
        self._globs = {path for brief in briefs for path in brief.keys.context_files if _is_fixed_glob(path)}

    def claims(self, unit: Unit) -> frozenset[Claim]:
        if not (self._needed and (unit.allowed or unit.context or unit.browse)):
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
                found |= {(glob, "write part") for glob in self._globs if use == "write" and _reaches(path, glob)}
        return frozenset(found)


class Claims:
    """The claims of a set of units, each known by its rank in the plan's order."""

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

    def clash(self, claims: Iterable[Claim], before: float) -> tuple[int, str] | None:
        """The nearest earlier unit that is in the way, and the path that they share."""
        found = (
            (ranks[at - 1], path)
            for path, use in claims
            for other in _CLASHES[use]
            if (ranks := self._ranks.get((path, other))) and (at := bisect_left(ranks, before))
        )
        return max(found, default=None)


def _name(path: str) -> str:
    return paths.fold(path).rstrip("/")


def _is_fixed_glob(path: str) -> bool:
    return paths.is_glob(path) and "{{" not in path


def _reaches(path: str, glob: str) -> bool:
    if not path.endswith("/"):
        return matches(paths.fold(glob), paths.fold(path))
    folder = paths.fixed_part(glob)
    goes_deeper = "**" in glob or glob.count("/") >= path.removeprefix("./").count("/")
    return paths.covers([path], folder) or (paths.covers([folder], path) and goes_deeper)
