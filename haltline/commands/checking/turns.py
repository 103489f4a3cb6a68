"""`check` warns of what makes units take turns, where `needs` would let them run side by side."""

from collections.abc import Iterator, Mapping
from itertools import islice

from haltline.briefs.expand import Unit, has_item_in_paths
from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.rules.claims import Claimer, Claims
from haltline.protocol.results import Problem

_LONG_QUEUE = 4  # units; fewer lose too little time to be worth a warning


def serial_warnings(catalog: Catalog, to_do: Mapping[str, int]) -> list[Problem]:
    """`to_do` counts the units that each brief has left."""
    sharing = _shared_files(catalog)
    waiting_anyway = {name for name, _ in sharing}
    counts = {name: count for name, count in to_do.items() if name not in waiting_anyway}
    return [*sharing.values(), *_queues_for_verify(catalog.plan, counts)]


def _queues_for_verify(plan: Plan, to_do: Mapping[str, int]) -> Iterator[Problem]:
    """Briefs at the same depth of `needs` cannot need each other, so only their `verify` keeps them apart."""
    if plan.keys.concurrency == 1:
        return
    depths: dict[str, int] = {}
    queues: dict[int, list[Brief]] = {}
    for brief in plan.briefs.values():
        depths[brief.id] = max((depths[name] + 1 for name in brief.needs), default=0)
        if to_do.get(brief.id) and brief.verifies_alone(in_a_copy=brief.wants_a_copy):
            queues.setdefault(depths[brief.id], []).append(brief)
    for briefs in queues.values():
        units = sum(to_do[brief.id] for brief in briefs)
        if units < _LONG_QUEUE:
            continue
        whose = f'"{briefs[0].id}"' if len(briefs) == 1 else f'"{briefs[0].id}" and the briefs beside it'
        message = f"the {units:,} units of {whose} run verify one at a time, whatever the concurrency"
        hint = "if they can share what lies outside the workspace, add isolate: true"
        if not any(brief.keys.allowed_files for brief in briefs):
            hint += ", or give verify exclusive: false"
        yield briefs[0].at("verify").problem(message, hint, warning=True)


def _shared_files(catalog: Catalog) -> dict[tuple[str, str], Problem]:
    """Each warning stands under the brief that waits, and the one that it waits for."""
    ancestors: dict[str, set[str]] = {}
    for brief in catalog.plan.briefs.values():
        ancestors[brief.id] = set(brief.needs).union(*(ancestors[name] for name in brief.needs))
    claimer, earlier = Claimer(catalog.plan), Claims()
    owners: list[Brief] = []  # by rank
    found: dict[tuple[str, str], Problem] = {}
    for rank, unit in enumerate(_units_that_may_clash(catalog)):
        claims = claimer.claims(unit)
        if clash := earlier.clash(claims, before=rank):
            other = owners[clash.rank]
            if other.id not in ancestors[unit.brief.id]:
                found.setdefault((unit.brief.id, other.id), _takes_turns(unit, other, clash.path))
        earlier.add(rank, claims)
        owners.append(unit.brief)
    return found


def _units_that_may_clash(catalog: Catalog) -> Iterator[Unit]:
    """The first two of the units that all name the same paths show every clash, also with each other."""
    briefs = catalog.plan.briefs.values()
    if not any(brief.keys.allowed_files for brief in briefs):
        return
    for brief in briefs:
        yield from islice(catalog.listing(brief).units, None if has_item_in_paths(brief) else 2)


def _takes_turns(unit: Unit, other: Brief, path: str) -> Problem:
    brief = unit.brief
    place = brief.at("allowed_files" if unit.allowed else "context_files")
    if other is not brief:
        return place.problem(f'"{brief.id}" waits for "{other.id}", because they share {path}', warning=True)
    message = f'the items of "{brief.id}" share {path}, so they run one by one, each shown all earlier output'
    return place.problem(message, 'give each its own file, as in "out/{{ item }}.txt"', warning=True)
