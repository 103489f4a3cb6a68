"""The schedule's questions about the plan's units are answered from the catalog and the index."""

from collections.abc import Collection, Iterable, Sequence

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.feedback import rework_loop
from haltline.planner.inputs.listing import has_dynamic_items
from haltline.planner.inputs.outline import record_items
from haltline.planner.rules import canary
from haltline.planner.rules.rework import Loop
from haltline.planner.rules.scope import LeftOut, Scope
from haltline.planner.rules.step import Facts
from haltline.protocol.ids import UnitId


class ScheduledUnits:
    """Of a data file's rows, it gives only those that a pass can bear on, so the rest go unread."""

    def __init__(self, engine: Engine, scope: Scope) -> None:
        self._engine, self._catalog, self._state, self._scope = engine, engine.catalog, engine.recorder.state, scope
        self._named: dict[str, set[str]] = {}  # the keys that the pass is about, by the first stage of their pipeline
        self._keys: dict[str, set[str] | None] = {}  # by brief. None stands for all of its rows

    def begin_pass(self, named: Collection[str]) -> None:
        self._named, self._keys = {}, {}
        for brief_id, key in map(UnitId.parse, named):
            self._named.setdefault(self._engine.plan.briefs[brief_id].first_stage.id, set()).add(key)

    def of(self, brief: Brief) -> Iterable[tuple[int, Unit]]:
        listing, keys = self._catalog.listing(brief), self._keys_of(brief)
        if keys is None:
            return enumerate(listing.units)
        units = self._catalog.in_order(f"{brief.id}:{key}" for key in keys)
        return [(listing.number(unit.id) or 0, unit) for unit in units]

    def left_out(self, brief: Brief) -> LeftOut:
        keys = self._keys_of(brief)
        if keys is None:
            return LeftOut()
        standings = self._state.listed_standings(brief.id)
        untouched = len(self._catalog.listing(brief).units) - sum(standings.values())
        for _, unit in self.of(brief):
            if standing := self._state.standing_of(unit.id):
                standings[standing] -= 1
            else:
                untouched -= 1
        return LeftOut(
            unsettled=untouched + sum(count for each, count in standings.items() if not each.is_settled),
            canaries=sum(count for each, count in standings.items() if each.origin in canary.UNAIDED),
        )

    def begin(self, brief: Brief) -> None:
        # A guest must not shift the items under the run that it has joined.
        if has_dynamic_items(brief) and not (self._engine.is_guest and self._catalog.listing(brief).known):
            self._catalog.list_again(brief)
            record_items(self._catalog, self._engine.recorder, brief)
        if brief.needs:  # What it needs may have changed since the pass began.
            self._keys.pop(brief.id, None)

    def find(self, unit_id: str) -> Unit | None:
        return self._catalog.find(unit_id)

    def is_skipped(self, unit: Unit) -> bool:
        return self._catalog.upstream_of(unit).skip is not None

    def is_wholly_skipped(self, brief: Brief) -> bool:
        return self._catalog.upstream(brief).skip is not None

    def own_units(self, unit: Unit, name: str) -> Sequence[str]:
        return self._catalog.own_units(unit, name)

    def is_stale(self, unit: Unit) -> bool:
        return self._engine.inputs.freshness.of(unit).stale is not None

    def owes_judging(self, unit: Unit) -> bool:
        return bool(self._engine.inputs.freshness.of(unit).owed)

    def facts(self, unit: Unit) -> Facts:
        return self._engine.inputs.of(unit).facts

    def rework(self, judge: Unit) -> Loop | None:
        return rework_loop(self._engine.inputs, judge, resend=self._scope.mode.resend)

    def _keys_of(self, brief: Brief) -> set[str] | None:
        if brief.id not in self._keys:
            self._keys[brief.id] = self._choose_keys(brief)
        return self._keys[brief.id]

    def _choose_keys(self, brief: Brief) -> set[str] | None:
        earlier = self._keys_of(brief.follows) if brief.follows else set()
        if earlier is None or not self._catalog.listing(brief).is_recorded:
            return None
        keys = self._open_rows(brief) if self._scope.targets is None else self._decided_rows(brief)
        return None if keys is None else keys | earlier | self._named.get(brief.first_stage.id, set())

    def _decided_rows(self, brief: Brief) -> set[str] | None:
        """A decision bears only on the rows that it names, unless a stage groups them or it skips a whole brief."""
        stages = (each for each in self._engine.plan.briefs.values() if each.first_stage is brief.first_stage)
        if any(stage.by for stage in stages):
            return None
        counts = self._catalog.count_states(brief)
        is_yet_to_be_skipped = self.is_wholly_skipped(brief) and counts["done"] + counts["skipped"] < counts.total()
        return None if is_yet_to_be_skipped else set()

    def _open_rows(self, brief: Brief) -> set[str] | None:
        """These are the rows that have not surely settled. If most are, it is cheaper to go through all."""
        if brief.whole_needs and any(each.keys.allowed_files for each in self._engine.plan.briefs.values()):
            return None  # Any row may become stale, and must keep its place among the units that share its files.
        freshness, listing = self._engine.inputs.freshness, self._catalog.listing(brief)
        standings = self._state.listed_standings(brief.id)
        if 2 * sum(standings[each] for each in freshness.vouched(brief)) <= len(listing.units):
            return None
        unsettled = {each for each in standings if not each.is_settled or each.batch}
        ids = [unit_id for unit_id, _ in (*freshness.unsure(brief), *self._state.units_where(unsettled.__contains__))]
        if sum(standings.values()) < len(listing.units):
            ids += (unit.id for unit in listing.units if self._state.standing_of(unit.id) is None)
        return {UnitId.parse(unit_id).key for unit_id in ids}
