"""The judges of a unit's work are its reviewers, and every check that needs it, also by way of other briefs."""

import math
from collections.abc import Iterator

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.inputs.facts import Inputs
from haltline.protocol.ids import UnitId

_ALL = None  # stands for every unit of a brief


class Judges:
    """Answers about whole briefs are kept, so this is good only while nothing is recorded."""

    def __init__(self, inputs: Inputs) -> None:
        self._catalog, self._freshness = inputs.catalog, inputs.freshness
        self._strictest_of: dict[str, tuple[float, str]] = {}

    def of(self, unit: Unit) -> Iterator[Unit]:
        for brief, ids in self._reached(unit):
            yield from self._units(brief, ids)

    def awaited_by(self, unit: Unit) -> str | None:
        """The answer names a judge that has neither passed the work as it is now, nor been overruled."""
        done_row = self._catalog.state.of(unit.id).done_row
        for brief, ids in self._reached(unit):
            if ids is _ALL and brief.id not in self._strictest_of:
                self._strictest_of[brief.id] = self._strictest(brief, ids)
            row, judge = self._strictest_of[brief.id] if ids is _ALL else self._strictest(brief, ids)
            if done_row < row:
                return judge
        return None

    def _strictest(self, brief: Brief, ids: set[str] | None) -> tuple[float, str]:
        """The answer is a judge, after the row of the ledger before which it holds back all work."""
        found: tuple[float, str] = (0, "")
        for judge in self._units(brief, ids):
            history = self._catalog.state.of(judge.id)
            if not history.is_settled or history.is_under_way or any(self._freshness.of(judge)):
                return math.inf, judge.id
            # A judge is skipped along with another of its needs, and that overrules no verdict on the rest.
            if history.skip and not history.skip.by_person and history.attempts and history.attempts[-1].latest_fault:
                found = max(found, (history.halted_row, judge.id))
        return found

    def _units(self, brief: Brief, ids: set[str] | None) -> Iterator[Unit]:
        return iter(self._catalog.listing(brief).units if ids is None else self._catalog.in_order(ids))

    def _reached(self, unit: Unit) -> Iterator[tuple[Brief, set[str] | None]]:
        """Each judging brief comes with those of its units that rest on this one."""
        reached: dict[str, set[str] | None] = {unit.brief.id: {unit.id}}
        for brief in self._catalog.plan.briefs.values():
            through = [self._resting_on(brief, name, reached[name]) for name in brief.needs if name in reached]
            if not through:
                continue
            reached[brief.id] = _ALL if _ALL in through else {each for ids in through for each in ids or ()}
            if brief.is_check or unit.brief.id in brief.keys.reviews:
                yield brief, reached[brief.id]

    def _resting_on(self, brief: Brief, name: str, ids: set[str] | None) -> set[str] | None:
        listing = self._catalog.listing(brief)
        if ids is None or name not in brief.row_needs or not listing.known:
            return _ALL
        keys = {UnitId.parse(unit_id).key for unit_id in ids}
        if brief.by:
            groups = listing.groups.items()
            return {group for group, members in groups if any(UnitId.parse(each).key in keys for each in members)}
        return {f"{brief.id}:{key}" for key in keys}


def is_judged(inputs: Inputs, brief_id: str) -> bool:
    plan = inputs.catalog.plan
    later = (plan.briefs[name] for name in plan.descendants[brief_id])
    return any(brief.is_check or brief_id in brief.keys.reviews for brief in later)
