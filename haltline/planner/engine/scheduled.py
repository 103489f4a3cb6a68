"""The answers to the schedule's questions about the plan's units."""

from collections.abc import Sequence

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.listing import has_dynamic_items
from haltline.planner.inputs.outline import record_items
from haltline.planner.rules.schedule import Scope
from haltline.protocol.ids import UnitId


class ScheduledUnits:
    """A decision about some rows of a data file bears only on those rows, in each stage, so the rest go unread."""

    def __init__(self, engine: Engine, scope: Scope) -> None:
        self._engine, self._catalog = engine, engine.catalog
        self._only: dict[str, list[Unit]] = {}  # by brief
        if scope.targets is not None:
            self._narrow_to([*scope.targets, *scope.skipped])

    def of(self, brief: Brief) -> Sequence[Unit]:
        return self._only.get(brief.id, self._catalog.listing(brief).units)

    def unsettled_beside(self, brief: Brief) -> int:
        if brief.id not in self._only:
            return 0
        counts, state = self._catalog.count_states(brief), self._catalog.state
        unsettled = counts.total() - counts["done"] - counts["skipped"]
        return unsettled - sum(not state.of(unit.id).is_settled for unit in self._only[brief.id])

    def begin(self, brief: Brief) -> None:
        if has_dynamic_items(brief):
            self._catalog.list_again(brief)
            record_items(self._catalog, self._engine.recorder, brief)
        if brief.id in self._only and self._is_yet_to_be_skipped(brief):
            self._widen(brief)

    def is_skipped(self, brief: Brief) -> bool:
        return self._catalog.upstream(brief).skip is not None

    def is_row_skipped(self, unit: Unit) -> bool:
        return self._catalog.upstream_of(unit).skip is not None

    def awaited_by(self, unit: Unit) -> Sequence[str]:
        assert unit.brief.after
        return self._catalog.own_units(unit, unit.brief.after)

    def is_surely_finished(self, unit: Unit) -> bool:
        return False

    def is_stale(self, unit: Unit) -> bool:
        return self._engine.inputs.freshness.of(unit).stale is not None

    def owes_verify(self, unit: Unit) -> bool:
        return bool(self._engine.inputs.freshness.of(unit).owed)

    def _narrow_to(self, unit_ids: list[str]) -> None:
        briefs = self._engine.plan.briefs
        pipelines: dict[str, list[Brief]] = {}  # by their first stage
        for brief in briefs.values():
            pipelines.setdefault(brief.first_stage.id, []).append(brief)
        named = [UnitId.parse(unit_id) for unit_id in unit_ids]
        for first, stages in pipelines.items():
            if all(self._catalog.listing(stage).is_recorded for stage in stages):  # so none of them groups its rows
                keys = {key for brief_id, key in named if briefs[brief_id].first_stage.id == first}
                for stage in stages:
                    self._only[stage.id] = self._catalog.in_order(f"{stage.id}:{key}" for key in keys)

    def _is_yet_to_be_skipped(self, brief: Brief) -> bool:
        counts = self._catalog.count_states(brief)
        return self.is_skipped(brief) and counts["done"] + counts["skipped"] < counts.total()

    def _widen(self, brief: Brief) -> None:
        self._only.pop(brief.id, None)
        for later in self._engine.plan.briefs.values():
            if later.follows is brief:
                self._widen(later)
