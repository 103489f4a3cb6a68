"""Some briefs work on the same items, and each then has one unit for an item.

Nothing is kept in memory for every unit. Stages are walked side by side, and what must be looked up is in a `Spill`.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import msgspec

from haltline.briefs.expand import Unit
from haltline.commands.queries.query import PlanReader
from haltline.protocol.ids import UnitId
from haltline.protocol.texts import text_of
from haltline.system.spill import Spill

NO_KEY = ""  # of a brief's only unit: it has no for_each, or its items are not known yet


class Member(NamedTuple):
    id: str
    key: str
    unit: Unit | None  # None if only the ledger knows of it


class Stage:
    def __init__(self, reader: PlanReader, brief_id: str, *, had_items: bool) -> None:
        self._roster = reader.roster(brief_id)
        self.id = brief_id
        self.brief = reader.inputs.catalog.plan.briefs[brief_id] if reader.inputs else None
        self.has_items = self.brief.for_each is not None if self.brief else had_items
        listed = reader.state.listed.get(brief_id)
        self._recorded_rows = listed.rows if listed and self._roster.is_indexed else None
        self.head = next(self.members(), None)
        self.follows: Stage | None = None
        self.groups: Mapping[str, str] | None = None  # with `by`: for each key of the stage that it follows, its own

    @property
    def first(self) -> Stage:
        return self.follows.first if self.follows else self

    @property
    def lineage(self) -> list[Stage]:
        """It begins with this stage, and goes back to the first."""
        return [self, *self.follows.lineage] if self.follows else [self]

    @property
    def is_lone(self) -> bool:
        return self.head is not None and self.head.key == NO_KEY

    @property
    def is_grouped(self) -> bool:
        return self.groups is not None or (self.follows is not None and self.follows.is_grouped)

    @property
    def is_as_recorded(self) -> bool:
        return self.head is not None and self.head.unit is None

    @property
    def schema(self) -> dict[str, Any]:
        return self.brief.schema if self.brief and isinstance(self.brief.schema, dict) else {}

    @property
    def size(self) -> int:
        return len(self._roster)

    def members(self, start: int = 0) -> Iterator[Member]:
        return (Member(unit_id, _key(unit_id), unit) for unit_id, unit in self._roster.starting_at(start))

    def find(self, key: str) -> Member | None:
        unit_id = str(UnitId(self.id, key))
        if self._roster.number(unit_id) is None:
            return None
        return Member(unit_id, key, self._roster.unit(unit_id))

    def item(self, member: Member) -> Any:
        return msgspec.json.decode(self._packed(member))

    def has_the_items_of(self, other: Stage) -> bool:
        """Mostly that can be told without reading them all."""
        if self.size != other.size:
            return False
        if self._recorded_rows and self._recorded_rows == other._recorded_rows:
            return True
        if self.head and not ((twin := other.find(self.head.key)) and other._packed(twin) == self._packed(self.head)):
            return False
        return self._fingerprint == other._fingerprint

    @cached_property
    def _fingerprint(self) -> int:
        """Stages with the same keys and items have the same one, in whatever order those stand."""
        pairs = (b"%a%b" % (member.key, self._packed(member)) for member in self.members())
        return sum(int.from_bytes(hashlib.sha256(pair).digest()) for pair in pairs)

    def _packed(self, member: Member) -> bytes:
        return member.unit.packed if member.unit else self._roster.packed(member.id)


def stages(reader: PlanReader) -> list[Stage]:
    had_items = {brief.id for brief in reader.state.outline if brief.many}
    found = {brief_id: Stage(reader, brief_id, had_items=brief_id in had_items) for brief_id in reader.briefs()}
    for stage in found.values():
        if reader.inputs and stage.brief and stage.brief.after:
            stage.follows = found[stage.brief.after]
            if stage.brief.by:
                stage.groups = _by_member(reader.inputs.catalog.listing(stage.brief).groups)

    firsts: list[Stage] = []
    for stage in found.values():
        if stage.has_items and not stage.follows and not stage.is_lone:
            stage.follows = next((first for first in firsts if stage.has_the_items_of(first)), None)
            if not stage.follows:
                firsts.append(stage)

    if reader.inputs is None:
        for brief_id, needs in reader.briefs().items():
            for needed in needs:
                _link_if_grouped(found[brief_id], found[needed])
    return list(found.values())


def side_by_side(first: Stage, wanted: Sequence[Stage]) -> Iterator[tuple[Member, dict[Stage, Member]]]:
    """Each unit of the first stage comes with the unit that each wanted stage has for its item, if any."""
    cursor = cache(_Cursor)

    def own(stage: Stage, row: Member) -> Member | None:
        if stage is first:
            return row
        if stage.is_lone:
            return stage.head
        earlier = own(stage.follows, row) if stage.follows else row
        if earlier is None:
            return None
        key = earlier.key if stage.groups is None else stage.groups.get(earlier.key)
        return None if key is None else cursor(stage).at(key)

    for row in first.members():
        yield row, {stage: member for stage in wanted if (member := own(stage, row))}


class _Cursor:
    """A stage's units are mostly asked for in their own order, and then none has to be looked up."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._rest = stage, stage.members()
        self._last: Member | None = None
        self._next = next(self._rest, None)

    def at(self, key: str) -> Member | None:
        if self._next and self._next.key == key:
            self._last, self._next = self._next, next(self._rest, None)
        elif not (self._last and self._last.key == key):
            self._last = self._stage.find(key)
        return self._last


def _by_member(groups: Mapping[str, Sequence[str]]) -> Mapping[str, str]:
    found: Spill[str] = Spill()
    for group, members in groups.items():
        for member in members:
            found[_key(member)] = _key(group)
    return found


def _link_if_grouped(stage: Stage, needed: Stage) -> None:
    """The ledger does not record `by`, but it shows: each item is one field, with a value from the needed items."""
    if stage.follows or not stage.head or needed.first is stage:
        return
    item = stage.item(stage.head)
    if not isinstance(item, dict) or len(item) != 1:
        return
    (name,) = item
    own: Spill[str] = Spill()
    for key, value in _values(stage, name):
        own[value] = key
    groups: Spill[str] = Spill()
    seen: Spill[None] = Spill()
    for key, value in _values(needed, name):
        if (group := own.get(value)) is None:
            return
        groups[key], seen[value] = group, None
    if len(seen) == len(own):
        stage.follows, stage.groups = needed, groups


def _values(stage: Stage, name: str) -> Iterator[tuple[str, str]]:
    """A plain item is taken for a file's `path`."""
    for member in stage.members():
        item = stage.item(member)
        fields = item if isinstance(item, dict) else {"path": item}
        yield member.key, json.dumps(text_of(fields[name]).strip() if name in fields else None)


def _key(unit_id: str) -> str:
    return UnitId.parse(unit_id).key
