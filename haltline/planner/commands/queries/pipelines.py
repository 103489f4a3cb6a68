"""Which briefs work on the same items, and which of their units belongs to each item."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from haltline.briefs.expand import Unit, text_of
from haltline.briefs.plan import Brief
from haltline.planner.commands.queries.query import PlanReader
from haltline.protocol.ids import UnitId

NO_KEY = ""  # of a brief's only unit: it has no for_each, or its items are not known yet


@dataclass(eq=False)
class Stage:
    id: str
    brief: Brief | None  # None while the plan cannot be read
    has_items: bool
    units: dict[str, Unit | None]  # by key, in the input's order
    packed: dict[str, bytes]  # each key's item, as JSON
    follows: Stage | None = None
    groups: dict[str, str] | None = None  # with `by`: for each key of the stage that it follows, its own

    @property
    def first(self) -> Stage:
        """The stage whose items are the rows of this one's pipeline."""
        return self.follows.first if self.follows else self

    def item(self, key: str) -> Any:
        return msgspec.json.decode(self.packed.get(key, b"null"))

    def key_for(self, row_key: str) -> str | None:
        """The key of its unit for an item of the first stage, if it has one."""
        if NO_KEY in self.units:
            return NO_KEY
        key = self.follows.key_for(row_key) if self.follows else row_key
        if key and self.groups is not None:
            key = self.groups.get(key)
        return key if key in self.units else None


def stages(reader: PlanReader) -> list[Stage]:
    """Every brief, in the plan's order, linked to the one whose items it shares."""
    found = {stage.id: stage for stage in _unlinked(reader)}
    for stage in found.values():
        if reader.inputs and stage.brief and stage.brief.after:
            stage.follows = found[stage.brief.after]
            if stage.brief.by:
                groups = reader.inputs.catalog.listing(stage.brief).groups
                stage.groups = {_key(member): _key(group) for group, members in groups.items() for member in members}

    firsts: list[Stage] = []
    for stage in found.values():
        if stage.has_items and not stage.follows and NO_KEY not in stage.units:
            stage.follows = next((first for first in firsts if first.packed == stage.packed), None)
            if not stage.follows:
                firsts.append(stage)

    if reader.inputs is None:
        for brief_id, needs in reader.briefs().items():
            for needed in needs:
                _link_if_grouped(found[brief_id], found[needed])
    return list(found.values())


def _unlinked(reader: PlanReader) -> Iterator[Stage]:
    briefs = reader.inputs.catalog.plan.briefs if reader.inputs else {}
    had_items = {brief.id for brief in reader.state.outline if brief.many}
    units: dict[str, dict[str, Unit | None]] = {brief_id: {} for brief_id in reader.briefs()}
    for unit_id, unit in reader.units():
        brief_id, key = UnitId.parse(unit_id)
        units[brief_id][key] = unit
    for brief_id, own in units.items():
        brief, listed = briefs.get(brief_id), reader.state.listed.get(brief_id)
        packed = {key: unit.packed for key, unit in own.items() if unit}
        if not packed and own and listed and listed.items:
            recorded = reader.contents.sealed_items(listed.items)
            packed = {_key(unit_id): bytes(item) for unit_id, item in recorded.items()}
        has_items = brief.for_each is not None if brief else brief_id in had_items
        yield Stage(brief_id, brief, has_items, own, packed)


def _link_if_grouped(stage: Stage, needed: Stage) -> None:
    """The ledger does not record `by`, but it shows: each item is one field, with a value from the needed items."""
    if stage.follows or not stage.units or needed.first is stage:
        return
    item = stage.item(next(iter(stage.units)))
    if not isinstance(item, dict) or len(item) != 1:
        return
    (name,) = item
    own = {value: key for key, value in _values(stage, name).items()}
    earlier = _values(needed, name)
    if own.keys() == set(earlier.values()):
        stage.follows, stage.groups = needed, {key: own[value] for key, value in earlier.items()}


def _values(stage: Stage, name: str) -> dict[str, str | None]:
    """Each key, with one field of its item as text. A plain item is taken for a file, whose field is `path`."""
    values: dict[str, str | None] = {}
    for key in stage.units:
        item = stage.item(key)
        fields = item if isinstance(item, dict) else {"path": item}
        values[key] = text_of(fields[name]).strip() if name in fields else None
    return values


def _key(unit_id: str) -> str:
    return UnitId.parse(unit_id).key
