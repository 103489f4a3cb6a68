"""How one unit stands, and how all the units of one brief do."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.planner.inputs.facts import Inputs
from haltline.planner.rules.quoting.quotes import owes_check
from haltline.protocol import results
from haltline.protocol.glance import Summary
from haltline.runs import evidence, tickets
from haltline.runs.contents import Contents
from haltline.runs.state import State


@dataclass(frozen=True)
class Viewer:
    """A unit is given by its id together with its `Unit`, which is None if only the ledger knows of it."""

    state: State
    contents: Contents
    inputs: Inputs | None  # None while the plan cannot be read
    running: bool

    def summary(self, units: Iterable[tuple[str, Unit | None]]) -> Summary:
        """Of one brief, given its units in the plan's order."""
        summary = Summary()
        for unit_id, unit in units:
            history, owes_verify = self.state.of(unit_id), self.owes_verify(unit)
            has_ticket = tickets.labels(history) is not None and not history.is_in_a_batch
            summary.add(self._view(unit_id, unit, owes_verify), owes_verify=owes_verify, has_ticket=has_ticket)
        return summary

    def view(self, unit_id: str, unit: Unit | None) -> results.Unit:
        return self._view(unit_id, unit, self.owes_verify(unit))

    def owes_verify(self, unit: Unit | None) -> bool:
        return bool(self.inputs and unit and self.inputs.owes_verify(unit))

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
