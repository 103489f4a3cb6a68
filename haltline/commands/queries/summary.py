"""A brief is summed up from the index's totals, with a look at only the units of which the index is not sure."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.commands.queries.roster import Roster
from haltline.commands.queries.tickets import line_up
from haltline.planner.inputs.facts import Inputs
from haltline.planner.inputs.freshness import DECISION, FRESH, WORK_REPLACED, Condition
from haltline.protocol import results
from haltline.protocol.summary import NAMED_UNITS, Summary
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
        summary = Summary()
        for unit_id, unit in units:
            self._add(summary, unit_id, unit)
        return summary

    def view(self, unit_id: str, unit: Unit | None) -> results.Unit:
        return self._view(unit_id, unit, self.condition(unit))

    def condition(self, unit: Unit | None) -> Condition:
        return self.inputs.freshness.of(unit) if self.inputs and unit else FRESH

    def _from_totals(self, brief_id: str, roster: Roster) -> Summary:
        summary, totals = Summary(), Counter(self.state.listed_standings(brief_id))
        untouched = len(roster) - totals.total()
        self._add_halted(summary, brief_id, roster)
        for unit_id, standing in self._unsure(brief_id, {each for each in totals if not (each.halt or each.batch)}):
            totals[standing] -= 1
            self._add(summary, unit_id, roster.unit(unit_id))
        for standing, count in totals.items():
            if standing.batch:
                summary.add(results.Unit("", "running"), count)
            elif not standing.halt:
                by_fallback = standing.state == "done" and standing.origin == "fallback"
                alike = results.Unit("", standing.state, via=standing.via, used_fallback=by_fallback)
                summary.add(alike, count, has_ticket=standing.ticket is not None)
        summary.add(results.Unit("", "pending"), untouched)
        return summary

    def _unsure(self, brief_id: str, standings: set[Standing]) -> Iterator[tuple[str, Standing]]:
        brief = self.inputs.catalog.plan.briefs[brief_id] if self.inputs else None
        if self.inputs and brief and self.inputs.catalog.listing(brief).known:
            yield from self.inputs.freshness.unsure(brief)
            unsure = {each for each in standings if each.is_unfinished and not each.has_ended}
        else:  # Without the plan, a pending unit whose halt was once retired shows as skipped.
            unsure = {each for each in standings if each.is_unfinished or each.rests_on is None}
        yield from self.state.units_where(unsure.__contains__)

    def _add_halted(self, summary: Summary, brief_id: str, roster: Roster) -> None:
        """They go in the plan's order, and those after the first few of each cause are only counted."""
        by_cause = line_up(self.state, brief_id, roster, lambda standing: standing.halt)
        named = {pair: cause for cause, lineup in by_cause.items() for pair in islice(lineup.after(), NAMED_UNITS)}
        unfinished = line_up(self.state, brief_id, roster, lambda each: each.halt if each.is_unfinished else None)
        at_work = {pair: cause for cause, lineup in unfinished.items() for pair in lineup.after()}
        for pair, cause in sorted((named | at_work).items()):
            _, unit_id = pair
            if cause in summary.halts and pair not in at_work:
                summary.add(results.Unit(unit_id, "halted", fault=summary.halts[cause].fault))
            else:
                self._add(summary, unit_id, roster.unit(unit_id))
        for cause, lineup in by_cause.items():
            alike = summary.halts[cause]
            summary.add(results.Unit("", "halted", fault=alike.fault), lineup.count - alike.count)

    def _add(self, summary: Summary, unit_id: str, unit: Unit | None) -> None:
        condition, history = self.condition(unit), self.state.of(unit_id)
        has_ticket = tickets.labels(history) is not None and not history.is_deferred
        summary.add(self._view(unit_id, unit, condition), has_ticket=has_ticket)
        is_judge = unit is not None and (unit.brief.is_check or bool(unit.brief.keys.reviews))
        summary.owing += bool(condition.owed)
        summary.outdated_verdicts += is_judge and condition.stale == WORK_REPLACED and not condition.owed

    def _view(self, unit_id: str, unit: Unit | None, condition: Condition) -> results.Unit:
        history = self.state.of(unit_id)
        view = evidence.unit_view(unit_id, history, self.contents, stale=condition.stale, running=self.running)
        if unit is None and history.is_retired:
            return structs.replace(view, state="skipped", reason="it left the plan, which closed its halt")
        if condition.is_skip_over:
            return structs.replace(view, state="pending", reason=None)
        if condition.owed and not condition.stale:
            return structs.replace(view, reason=_why_owed(condition.owed))
        return view


def _why_owed(parts: frozenset[str]) -> str:
    if DECISION in parts:
        return "a person's word on it is on record, and has yet to be carried out"
    if keys := sorted({part.removesuffix(".fields") for part in parts} - {"item.verified"}):
        return f"it has not been judged since {' and '.join(keys)} changed"
    return "its row has changed since it was judged"
