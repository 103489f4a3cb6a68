"""How one unit stands, and how all the units of one brief do."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.commands.queries.roster import Roster
from haltline.planner.inputs.facts import Inputs
from haltline.planner.rules.quoting.quotes import owes_check
from haltline.protocol import results
from haltline.protocol.glance import NAMED_UNITS, Summary
from haltline.protocol.ids import UnitId
from haltline.runs import evidence, tickets
from haltline.runs.contents import Contents
from haltline.runs.index.paged import PagedState
from haltline.runs.index.standing import Standing


@dataclass(frozen=True)
class Viewer:
    """A unit is given by its id together with its `Unit`, which is None if only the ledger knows of it."""

    state: PagedState
    contents: Contents
    inputs: Inputs | None  # None while the plan cannot be read
    running: bool

    def summary(self, brief_id: str, roster: Roster) -> Summary:
        return self._from_totals(brief_id, roster) if roster.is_indexed else self.walk(roster)

    def walk(self, units: Iterable[tuple[str, Unit | None]]) -> Summary:
        """The summary of these units, each looked at by itself."""
        summary = Summary()
        for unit_id, unit in units:
            self._add(summary, unit_id, unit)
        return summary

    def view(self, unit_id: str, unit: Unit | None) -> results.Unit:
        return self._view(unit_id, unit, self.owes_verify(unit))

    def owes_verify(self, unit: Unit | None) -> bool:
        return bool(self.inputs and unit and self.inputs.owes_verify(unit))

    def _from_totals(self, brief_id: str, roster: Roster) -> Summary:
        """The same as a walk gives. Only the units of which the index is not sure are looked at."""
        state, summary = self.state, Summary()
        totals = Counter(state.listed_standings(brief_id))
        untouched = len(roster) - totals.total()
        unsure = self._unsure(brief_id, totals)
        self._add_halted(summary, roster, {each for each in totals if each.halt and not each.batch})
        for unit_id, _ in state.units_where(unsure.__contains__):
            self._add(summary, unit_id, roster.unit(unit_id))
        for unit_id in self._after_reopened(brief_id):
            standing = state.standing_of(unit_id)
            if standing and standing in totals and standing not in unsure and _has_passed(standing):
                totals[standing] -= 1
                self._add(summary, unit_id, roster.unit(unit_id))
        for standing, count in totals.items():
            if standing.batch:
                summary.add(results.Unit("", "running"), count)
            elif standing not in unsure and not standing.halt:
                alike = results.Unit("", standing.state, used_fallback=standing.by_fallback)
                summary.add(alike, count, has_ticket=standing.has_ticket)
        summary.add(results.Unit("", "pending"), untouched)
        return summary

    def _unsure(self, brief_id: str, standings: Collection[Standing]) -> set[Standing]:
        """Of those that are not halted or in a batch."""
        unsure = set()
        brief = self.inputs.catalog.plan.briefs[brief_id] if self.inputs else None
        is_in_the_plan = bool(self.inputs and brief and self.inputs.catalog.listing(brief).known)
        any_have_passed = any(standing.rests_on for standing in standings)
        common = self.inputs.common_today(brief) if self.inputs and brief and any_have_passed else None
        for standing in standings:
            if standing.halt or standing.batch:
                continue
            if standing.is_unfinished:
                is_sure = False
            elif standing.state == "pending":  # without the plan, one whose halt was once retired shows as skipped
                is_sure = is_in_the_plan
            elif not _has_passed(standing):
                is_sure = True
            elif is_in_the_plan:
                is_sure = standing.is_made_from(common)
            else:
                is_sure = standing.rests_on is not None
            if not is_sure:
                unsure.add(standing)
        return unsure

    def _after_reopened(self, brief_id: str) -> set[str]:
        """The units of a later stage whose earlier work may have changed."""
        earlier = self.inputs.catalog.plan.briefs[brief_id].row_needs if self.inputs else ()
        reopened = self.state.units_where(lambda standing: standing.brief in earlier and standing.was_reopened)
        return {f"{brief_id}:{UnitId.parse(unit_id).key}" for unit_id, _ in reopened}

    def _add_halted(self, summary: Summary, roster: Roster, standings: set[Standing]) -> None:
        """In the plan's order. Those after the first few of each cause are only counted."""
        halted = sorted(self.state.units_where(standings.__contains__), key=lambda pair: roster.number(pair[0]) or 0)
        for unit_id, standing in halted:
            alike = summary.halts.get(standing.halt) if standing.halt else None
            if alike and len(alike.first) == NAMED_UNITS and not standing.is_unfinished:
                summary.add(results.Unit(unit_id, "halted", fault=alike.fault))
            else:
                self._add(summary, unit_id, roster.unit(unit_id))

    def _add(self, summary: Summary, unit_id: str, unit: Unit | None) -> None:
        history, owes_verify = self.state.of(unit_id), self.owes_verify(unit)
        has_ticket = tickets.labels(history) is not None and not history.is_in_a_batch
        summary.add(self._view(unit_id, unit, owes_verify), owes_verify=owes_verify, has_ticket=has_ticket)

    def _view(self, unit_id: str, unit: Unit | None, owes_verify: bool) -> results.Unit:
        history = self.state.of(unit_id)
        stale = self.inputs.why_stale(unit) if self.inputs and unit else None
        view = evidence.unit_view(unit_id, history, self.contents, stale=stale, running=self.running)
        if unit is None and history.is_retired:
            return structs.replace(view, state="skipped", reason="it left the plan, which closed its halt")
        if unit and owes_verify:
            if owes_check(unit.brief, history, self.contents.sealed_reply):
                return structs.replace(view, reason="its quotes have not been looked for yet")
            return structs.replace(view, reason=stale or "its row has changed since verify ran")
        return view


def _has_passed(standing: Standing) -> bool:
    return standing.state in ("done", "held") and not standing.batch
