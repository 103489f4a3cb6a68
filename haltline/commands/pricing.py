"""What a decision could cost is worked out without writing anything, so a screen can show it beside the key."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.commands import agent_limits
from haltline.planner.attempts import subagent_for
from haltline.planner.engine.sending.prices import Prices, total_cost
from haltline.planner.inputs.assignments import Assignments
from haltline.planner.inputs.facts import Inputs, UnitInputs
from haltline.planner.rules.seconds import second_answer, second_answer_to
from haltline.planner.rules.step import Apply, ApprovedAttempt, Mode, Send, approved_send, next_step, with_overrides
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Proposal
from haltline.protocol.wording import many
from haltline.runs import conversation

TOOLS_NOTE = "With tools, each further turn is another request."
_REWORK_NOTE = "Each round is a further attempt by each author, and another verdict."
_FEEDBACK_WORDING = 1000  # bytes that a revision is told, beside the earlier reply and the output of verify


class Pricing:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._catalog = inputs, inputs.catalog
        self._assignments, self._prices = Assignments(inputs.catalog), Prices(inputs.catalog.plan)

    def attempts(self, action: str, units: Sequence[Unit], approved: ApprovedAttempt) -> Proposal:
        state, each_inputs = self._catalog.state, map(self._inputs.of, units)
        steps = ((each, approved_send(state.of(each.unit.id), each.facts, approved)) for each in each_inputs)
        return _noting_tools(self.proposal(action, [unit.id for unit in units], steps), units)

    def going_again(self, units: Sequence[Unit], mode: Mode, notes: Sequence[str] = ()) -> Proposal:
        ready = (self._inputs.of(unit) for unit in units if not self._catalog.upstream_of(unit).waits_for)
        steps = ((each, step) for each in ready if (step := self._first_send(each, mode)))
        action = "Send again, perhaps paying twice" if mode.resend else "Go again"
        found = _noting_tools(self.proposal(action, [unit.id for unit in units], steps), units)
        if rounds := max(unit.brief.keys.rework for unit in units):  # What a verdict will call for is not known yet.
            own = f"{many(found.requests, 'request')} at first" if found.requests else "No request at first"
            left = agent_limits.budget_left(self._catalog.plan, self._catalog.state)
            rework = f"Then rework may send the judged work back, in up to {many(rounds, 'round')}."
            limits = f"{found.limits} {rework}" if found.limits else f"{own}. {rework} {left}"
            found = structs.replace(found, cost_usd=None, limits=limits, notes=[*found.notes, _REWORK_NOTE])
        return structs.replace(found, notes=[*notes, *found.notes])

    def proposal(self, action: str, unit_ids: list[str], steps: Iterable[tuple[UnitInputs, Send]]) -> Proposal:
        """An agent counts with all the turns that it may take, and another unit with a request and its cross-check."""
        state, costs, of_agents = self._catalog.state, [], []
        for inputs, step in steps:
            costs.append(self.worst_cost(inputs, step))
            if second := self._cross_check_of(inputs, step):
                costs.append(self.worst_cost(inputs, second))
            if inputs.unit.brief.agent:
                of_agents.append((inputs.unit, step))
        others = len(costs) - len(of_agents)
        requests = others + sum(agent_limits.turns_of(state, unit, step) for unit, step in of_agents)
        limits = agent_limits.limits_of(self._catalog.plan, state, of_agents)
        if limits and others:
            limits += f" In all, that is up to {requests:,} requests."
        notes = agent_limits.starting_over(state, of_agents)
        return Proposal(action, unit_ids, requests, total_cost(costs), notes, limits)

    def worst_cost(self, inputs: UnitInputs, step: Send) -> float | None:
        """The cost is that of the step's first request. A coding agent writes its own, so there it is not known."""
        if not subagent_for(inputs.unit.brief).expected(inputs.unit.brief).is_first_request_known:
            return None
        contents = self._catalog.contents
        note = ""
        if step.about:
            told = [step.about.reply, *(verified.output for verified in step.about.verifies[-1:])]
            note = "".join(contents.sealed_text(name) for name in told if name) + " " * _FEEDBACK_WORDING
        lineage = self._catalog.state.of(inputs.unit.id).lineage(step.continues)
        rounds = conversation.rounds_after(lineage, contents, note, waives=True)
        try:
            request = self._assignments.make(inputs.material, step.request, rounds).request
        except Faulted as error:
            raise Refused(f"{inputs.unit.id} cannot be sent to {step.request.model}: {error}") from None
        return self._prices.worst_case(request).usd

    def _first_send(self, inputs: UnitInputs, mode: Mode) -> Send | None:
        """A kept reply that is judged again may then need a second answer."""
        facts, history = inputs.facts, self._catalog.state.of(inputs.unit.id)
        step = next_step(history, facts, mode)
        if isinstance(step, Apply) and facts.second_model and not facts.second_fault:
            has_second = second_answer(history, step.attempt, facts.request.manifest)
            return None if has_second else Send("cross_check", with_overrides(facts.request, facts.second_model, None))
        return step if isinstance(step, Send) else None

    def _cross_check_of(self, inputs: UnitInputs, step: Send) -> Send | None:
        """An approved attempt is compared with the second answer that the unit has, if it has one."""
        facts, history = inputs.facts, self._catalog.state.of(inputs.unit.id)
        if not facts.second_model or facts.second_fault or step.origin in ("trial", "cross_check"):
            return None
        if step.approved and second_answer_to(history, step.request, facts.request.manifest):
            return None
        return Send("cross_check", with_overrides(facts.request, facts.second_model, None))


def _noting_tools(proposal: Proposal, units: Sequence[Unit]) -> Proposal:
    has_tools = proposal.requests and any(unit.brief.has_tools and not unit.brief.agent for unit in units)
    return structs.replace(proposal, notes=[*proposal.notes, TOOLS_NOTE]) if has_tools else proposal
