"""Which briefs work on the same items, and which of their units belongs to each item."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from haltline.briefs.expand import Unit, field_of, text_of
from haltline.briefs.models import ForEachKeys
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
    by: str | None = None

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
        if key and self.follows and self.by:
            key = self._groups.get(self.follows.value_of(key, self.by))
        return key if key in self.units else None

    def value_of(self, key: str, name: str) -> str | None:
        """A field of an item, as the text by which items are grouped."""
        item, brief = self.item(key), self.first.brief
        if brief and self.units[key]:
            return text_of(field_of(brief, item, name)).strip()
        if isinstance(item, dict) and name in item:
            return text_of(item[name]).strip()
        return None

    @cached_property
    def _groups(self) -> dict[str | None, str]:
        return {self.value_of(key, self.by or ""): key for key in self.units}


def stages(reader: PlanReader) -> list[Stage]:
    """Every brief, in the plan's order, linked to the one whose items it shares."""
    found = {stage.id: stage for stage in _unlinked(reader)}
    for stage in found.values():
        source = stage.brief.for_each if stage.brief else None
        if isinstance(source, ForEachKeys) and source.after:
            stage.follows, stage.by = found[source.after], source.by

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
            packed = {UnitId.parse(unit_id).key: bytes(item) for unit_id, item in recorded.items()}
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
    values = {stage.value_of(key, name) for key in stage.units}
    if values == {needed.value_of(key, name) for key in needed.units}:
        stage.follows, stage.by = needed, name
