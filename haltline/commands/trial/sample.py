"""The items that a trial sends are drawn by lot."""

from collections.abc import Sequence
from dataclasses import dataclass

from haltline.briefs.expand import Unit
from haltline.commands.approve import why_unsendable
from haltline.commands.lots import Lots
from haltline.commands.select import Selection, named_units
from haltline.commands.trial import labels
from haltline.commands.trial.comparison import has_kept_result
from haltline.planner.engine.parts import Engine
from haltline.protocol.digest import digest_of
from haltline.protocol.errors import Refused
from haltline.protocol.ids import UnitId
from haltline.protocol.wording import many


@dataclass(frozen=True)
class Sample:
    units: list[Unit]
    expected: list[labels.Expectation]
    notes: list[str]  # on what was left out, and on what makes the scores doubtful


def draw(engine: Engine, pattern: str, size: int | None, expect: Sequence[str], *, only_kept: bool) -> Sample:
    """With no `size`, every item is drawn that has a label and, with `only_kept`, a result to compare with."""
    units = _items(engine, pattern, may_be_lone=only_kept)
    expected = labels.expectations(expect, units)
    notes, without_result = [], 0
    lots = Lots(units, _lot)
    for position, unit in enumerate(units):
        if only_kept and not has_kept_result(engine.recorder.state.of(unit.id)):
            without_result += 1
        elif not expected or labels.labels_of(unit, expected):
            lots.add(position, unit)
    if without_result == len(units):
        raise Refused(f'nothing in "{pattern}" has a result to compare with. Get some with: haltline run')
    if without_result:
        notes.append(f"Left out: {many(without_result, 'item')} with no result to compare with.")
    if expected:
        columns = " or ".join(f'"{each.column}"' for each in expected)
        if not lots.count:
            raise Refused(f"no item has a label in {columns}. Fill in the right answer for some of them")
        if unlabelled := len(units) - without_result - lots.count:
            notes.append(f"Left out: {many(unlabelled, 'item')} with no label in {columns}.")

    chosen: list[Unit] = []
    passed_over, example = 0, ""
    for unit in lots.in_order():
        if len(chosen) == size:
            break
        if why := why_unsendable(engine.inputs, unit):
            passed_over += 1
            example = example or f"{unit.id} {why}"
        else:
            chosen.append(unit)
    if not chosen:
        raise Refused(f"no item can be sent. For example, {example}")
    if passed_over:
        notes.append(f"Passed over: {many(passed_over, 'item')}. For example, {example}.")
    if size and len(chosen) < size:
        notes.append(f"The sample has only {many(len(chosen), 'item')}, since there are no more to try.")
    notes += labels.warnings(chosen, expected)
    return Sample(chosen, expected, [engine.recorder.redacted(note) for note in notes])


def _items(engine: Engine, pattern: str, *, may_be_lone: bool) -> Sequence[Unit]:
    brief = engine.plan.briefs.get(pattern)
    units: Sequence[Unit] = engine.catalog.listing(brief).units if brief else ()
    if not brief or not units:
        units = named_units(engine.catalog, Selection(pattern))
        brief = units[0].brief
        if any(unit.brief is not brief for unit in units):
            raise Refused(f"a trial is of one brief, such as {brief.id}")
    if brief.for_each is None and not may_be_lone:
        raise Refused(f'"{brief.id}" has no for_each, so it has no items for --sample or --expect')
    if not engine.catalog.listing(brief).known:
        why = why_unsendable(engine.inputs, units[0]) or "waits for an earlier brief"
        raise Refused(f"the items are not known: {brief.id} {why}")
    return units


def _lot(unit: Unit) -> str:
    """An item's place in the draw depends on its key alone, so other rows, and their order, do not move it."""
    return digest_of("trial", UnitId.parse(unit.id).key)
