import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from haltline.briefs.expand import Unit
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.facts import Inputs
from haltline.protocol.errors import Refused, nearest
from haltline.protocol.ids import UnitId
from haltline.protocol.paths import is_glob
from haltline.protocol.wording import many, some
from haltline.runs import tickets

_REASONS_TOLD = 4

Objection = Callable[[Unit], str | None]  # why the command cannot be about this unit, worded to follow its id
Seen = str | dict[str, str] | None  # the version of one unit as a person saw it, or that of each unit by its id


@dataclass(frozen=True)
class Selection:
    """The pattern, the kind and the cause narrow each other."""

    pattern: str | None
    kind: str | None = None
    cause: str | None = None
    ids: Sequence[str] = ()  # in place of a pattern
    seen: Seen = None
    objection: Any = None  # an Objection that comes before the command's own. It has no form in JSON.

    def names_just(self, units: Sequence[Unit]) -> bool:
        """A single unit that the person named by its id needs no confirmation."""
        return [unit.id for unit in units] == [self.pattern]


def why_moved_on(inputs: Inputs, unit: Unit, seen: Seen) -> str | None:
    if isinstance(seen, dict):
        if unit.id not in seen:
            return "was not among those that you saw"
        seen = seen[unit.id]
    if seen is not None and seen != inputs.versions.of(unit):
        return "has moved on since you saw it. Look at it again"
    return None


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Only * and ? are special. A brief's id stands for all of its units."""
    exact = set(patterns)
    globs = [re.compile(fnmatch.translate(each.replace("[", "[[]"))) for each in exact if is_glob(each)]

    def is_named(name: str) -> bool:
        return name in exact or any(glob.match(name) for glob in globs)

    return lambda unit_id: is_named(unit_id) or is_named(UnitId.parse(unit_id).brief)


@dataclass(frozen=True)
class Chosen:
    units: list[Unit]
    left_out: list[str]  # in sentences, the units that were named too, and why they are not among these
    still_waiting: list[str]  # the same, for those of them that wait for a person


def choose(catalog: Catalog, selection: Selection, objection: Objection) -> Chosen:
    if not (selection.pattern or selection.ids or selection.kind or selection.cause):
        raise Refused("name a unit, or choose some with a glob, --kind or --cause")
    units = _with_ticket(catalog, selection) if selection.kind or selection.cause else named_units(catalog, selection)
    chosen, waiting, others = [], [], []
    for unit in units:
        if (why := (selection.objection and selection.objection(unit)) or objection(unit)) is None:
            chosen.append(unit)
        elif tickets.labels(catalog.state.of(unit.id)):
            waiting.append((unit, why))
        else:
            others.append((unit, why))
    if chosen:
        still_waiting = _by_reason(waiting)
        return Chosen(chosen, [*still_waiting, *_by_reason(others)], still_waiting)
    # The objection to a unit that waits for a person is the one that they most likely want to hear.
    unit, why = (waiting or others)[0]
    message = f"{unit.id} {why}"
    if len(units) > 1:
        message += f", and none of the other {len(units) - 1:,} fits either"
    raise Refused(message)


def _by_reason(objections: list[tuple[Unit, str]]) -> list[str]:
    groups: dict[str, list[tuple[Unit, str]]] = {}
    for unit, why in objections:
        groups.setdefault(why.removesuffix(unit.id), []).append((unit, why))  # some end with a command for the unit
    lines = []
    for (unit, why), *rest in list(groups.values())[:_REASONS_TOLD]:
        others = some([other.id for other, _ in rest], 3)
        lines.append(f"Left out: {unit.id} {why}" + (f". So too {others}." if rest else "."))
    if untold := sum(len(group) for group in list(groups.values())[_REASONS_TOLD:]):
        lines.append(f"Left out for other reasons: {many(untold, 'unit')}.")
    return lines


def named_units(catalog: Catalog, selection: Selection) -> list[Unit]:
    """An exact id wins over a glob, since an id may hold * or ?."""
    named = _named_exactly(catalog, selection)
    if not named and not selection.ids:
        named = list(_matching(catalog, selection))
    if not named:
        raise _no_match(catalog, selection)
    return named


def _named_exactly(catalog: Catalog, selection: Selection) -> list[Unit]:
    return catalog.in_order([selection.pattern] if selection.pattern else selection.ids)


def _matching(catalog: Catalog, selection: Selection) -> Iterator[Unit]:
    pattern = selection.pattern or "*"
    matches = matcher([pattern])
    for brief in catalog.plan.briefs.values():
        if is_glob(pattern) or pattern == brief.id:
            yield from (unit for unit in catalog.listing(brief).units if matches(unit.id))


def _no_match(catalog: Catalog, selection: Selection) -> Refused:
    hint = nearest(selection.pattern or "", [unit.id for unit in islice(catalog.units(), 5000)])
    return Refused(f'no unit matches "{selection.pattern}"; {hint or "see them with: haltline status"}')


def _with_ticket(catalog: Catalog, selection: Selection) -> list[Unit]:
    """A glob is tried only on the units that have a ticket, which are few."""
    state, units = catalog.state, _named_exactly(catalog, selection)
    if not units:
        if selection.ids or next(_matching(catalog, selection), None) is None:
            raise _no_match(catalog, selection)
        waiting = [unit_id for unit_id, _ in state.units_where(lambda standing: bool(standing.ticket))]
        units = catalog.in_order(filter(matcher([selection.pattern or "*"]), waiting))
    chosen, seen = [], set()
    for unit in units:
        if labels := tickets.labels(state.of(unit.id)):
            kind, cause = labels
            seen.add(f"{kind} ({cause})")
            if selection.kind in (None, kind) and selection.cause in (None, cause):
                chosen.append(unit)
    if not chosen:
        still_open = ", ".join(sorted(seen)) or "none"
        raise Refused(f"no open ticket there has that kind and cause. Those that are open: {still_open}")
    return chosen
