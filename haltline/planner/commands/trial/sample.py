"""Which items a trial sends."""

from collections.abc import Sequence
from dataclasses import dataclass

from haltline.briefs.expand import Unit
from haltline.planner.commands.approve import why_unsendable
from haltline.planner.commands.select import Selection, named_units
from haltline.planner.commands.trial import labels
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


def draw(engine: Engine, pattern: str, size: int | None, expect: Sequence[str]) -> Sample:
    """With no `size`, every item that has a label."""
    units = _items(engine, pattern)
    expected = labels.expectations(expect, units)
    notes = []
    if expected:
        labelled = [unit for unit in units if labels.labels_of(unit, expected)]
        columns = " or ".join(f'"{each.column}"' for each in expected)
        if not labelled:
            raise Refused(f"no item has a label in {columns}. Fill in the right answer for some of them")
        if unlabelled := len(units) - len(labelled):
            notes.append(f"Left out: {many(unlabelled, 'item')} with no label in {columns}.")
        units = labelled

    chosen: list[Unit] = []
    objections = []
    for unit in sorted(units, key=_lot):
        if len(chosen) == size:
            break
        if why := why_unsendable(engine.inputs, unit):
            objections.append(f"{unit.id} {why}")
        else:
            chosen.append(unit)
    if not chosen:
        raise Refused(f"no item can be sent. For example, {objections[0]}")
    if objections:
        notes.append(f"Passed over: {many(len(objections), 'item')}. For example, {objections[0]}.")
    if size and len(chosen) < size:
        notes.append(f"The sample has only {many(len(chosen), 'item')}, since there are no more to try.")
    notes += labels.warnings(chosen, expected)
    return Sample(chosen, expected, [engine.recorder.redacted(note) for note in notes])


def _items(engine: Engine, pattern: str) -> list[Unit]:
    units = named_units(engine.catalog, Selection(pattern))
    brief = units[0].brief
    if any(unit.brief is not brief for unit in units):
        raise Refused(f"a trial is of one brief, such as {brief.id}")
    if brief.for_each is None:
        raise Refused(f'"{brief.id}" has no for_each, so it has no items for --sample or --expect')
    if not engine.catalog.listing(brief).known:
        why = why_unsendable(engine.inputs, units[0]) or "waits for an earlier brief"
        raise Refused(f"the items are not known: {brief.id} {why}")
    return units


def _lot(unit: Unit) -> str:
    """An item's place in the draw depends on its key alone, so other rows, and their order, do not move it."""
    return digest_of("trial", UnitId.parse(unit.id).key)
