"""The commits that are owed come in an order, and each is either due or waits for something.

A commit holds each file as its last unit left it. That version also holds the work of all who changed the file before,
so they go first. Units that took turns at a file, as in rework, must each go before the other, so they share a commit.
No version is then committed that holds a draft which was later revised.
"""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from haltline.briefs.expand import Unit
from haltline.planner.inputs.facts import Inputs
from haltline.planner.inputs.judges import Judges, is_judged
from haltline.protocol.ids import UnitId
from haltline.protocol.wording import some
from haltline.runs.history import UnitHistory

_END = "the end of the plan, because of --squash"
_NOTES = 5


class OwedCommit(NamedTuple):
    units: tuple[str, ...]  # in the order in which their work began
    after: frozenset[str]  # the units whose commits go first
    waits_for: str | None


def owed_commits(inputs: Inputs, joined: Iterable[tuple[str, str]] = ()) -> list[OwedCommit]:
    """Each pair of units that is `joined` shares a commit."""
    catalog = inputs.catalog
    owing = {name: each for name, each in catalog.state.with_work().items() if _is_in_line(inputs, name, each)}
    if not owing:
        return []
    judges, units = Judges(inputs), {unit_id: catalog.find(unit_id) for unit_id in owing}
    is_squashed = any(history.owed and history.owed.squash for history in owing.values())
    before = _before(inputs, owing, units)
    for one, other in joined:
        if one in owing and other in owing:
            before[one].add(other)
            before[other].add(one)

    def began(unit_id: str) -> int:
        return min((step.row for step in owing[unit_id].uncommitted), default=owing[unit_id].done_row)

    def awaited_by(unit_id: str) -> str | None:
        history, unit = owing[unit_id], units[unit_id]
        if history.state != "done" or history.is_under_way or (unit and inputs.freshness.of(unit).owed):
            return f"{unit_id} to pass"
        return judges.awaited_by(unit) if unit else None

    found: list[OwedCommit] = []
    waiting: dict[str, str] = {}
    for members in [frozenset(owing)] if is_squashed else _in_order(before):
        ids = tuple(sorted(members, key=began))
        after = frozenset(earlier for unit_id in ids for earlier in before[unit_id]) - members
        waits_for = _END if is_squashed and not _is_finished(inputs) else next(filter(None, map(awaited_by, ids)), None)
        waits_for = waits_for or min((waiting[each] for each in after if each in waiting), default=None)
        if waits_for:
            waiting.update(dict.fromkeys(ids, waits_for))
        found.append(OwedCommit(ids, after, waits_for))
    return found


def notes_on_waiting(inputs: Inputs) -> list[str]:
    waiting: dict[str, list[str]] = {}
    for commit in () if inputs.catalog.plan.is_broken else owed_commits(inputs):
        if commit.waits_for:
            waiting.setdefault(commit.waits_for, []).extend(commit.units)
    if len(waiting) > _NOTES:
        waiting = {some(list(waiting), 3): [unit_id for ids in waiting.values() for unit_id in ids]}
    return [f"The work of {some(ids, 3)} is not committed yet. It waits for {what}." for what, ids in waiting.items()]


def _is_in_line(inputs: Inputs, unit_id: str, history: UnitHistory) -> bool:
    """Work that was skipped, or has left the plan unjudged, stays in the files as a person's own edit would."""
    if not history.owed or history.state == "skipped":
        return False
    if inputs.catalog.find(unit_id):
        return True
    brief = inputs.catalog.plan.briefs.get(UnitId.parse(unit_id).brief)
    return brief is not None and history.state == "done" and not is_judged(inputs, brief.id)


def _is_finished(inputs: Inputs) -> bool:
    counts = map(inputs.catalog.count_states, inputs.catalog.plan.briefs.values())
    return all(each["done"] + each["skipped"] == each.total() for each in counts)


def _before(inputs: Inputs, owing: Mapping[str, UnitHistory], units: Mapping[str, Unit | None]) -> dict[str, set[str]]:
    """Each unit goes after those that it needs, and after the one that changed each of its files before it."""
    before: dict[str, set[str]] = {}
    turns: dict[str, list[tuple[int, str]]] = {}
    for unit_id, unit in units.items():
        needed = (each for name in unit.brief.needs for each in inputs.catalog.own_units(unit, name)) if unit else ()
        before[unit_id] = {each for each in needed if each in owing}
        for step in owing[unit_id].uncommitted:
            turns.setdefault(step.change.path, []).append((step.row, unit_id))
    for of_file in turns.values():
        for (_, earlier), (_, later) in pairwise(sorted(of_file)):
            before[later].add(earlier)
    return before


def _in_order(before: Mapping[str, set[str]]) -> list[frozenset[str]]:
    """Units that must each go before the other are put together."""
    group_of = {unit_id: frozenset([unit_id]) for unit_id in before}
    while True:
        order = TopologicalSorter[frozenset[str]]()
        for group in group_of.values():
            order.add(group)
        for unit_id, earlier in before.items():
            order.add(group_of[unit_id], *({group_of[each] for each in earlier} - {group_of[unit_id]}))
        try:
            return list(order.static_order())
        except CycleError as error:
            together = frozenset[str]().union(*error.args[1])
            group_of.update(dict.fromkeys(together, together))
