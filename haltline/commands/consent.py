import getpass
import os
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar

from haltline.commands import agent_limits
from haltline.planner.attempts import subagent_for
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending.prices import total_cost
from haltline.planner.inputs.facts import UnitInputs
from haltline.planner.rules.seconds import second_answer_to
from haltline.planner.rules.step import Send, with_overrides
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Proposal
from haltline.protocol.routes import Route, route_in
from haltline.runs import conversation
from haltline.runs.evidence import moment

Confirm = bool | Callable[[Proposal], bool]

# A planner that carries out the decision of another process sets this meanwhile.
callers_route: ContextVar[Route | None] = ContextVar("callers_route", default=None)

TOOLS_NOTE = "With tools, each further turn is another request."
_FEEDBACK_WORDING = 1000  # bytes that a revision is told, beside the earlier reply and the output of verify


def require_consent(confirm: Confirm, proposal: Proposal) -> None:
    if confirm is False:
        raise Refused(f"{proposal.action}: {len(proposal.units):,} units. That needs confirm=True. Nothing was sent.")
    if confirm is not True and not confirm(proposal):
        raise Refused("not confirmed. Nothing was sent or changed.")


def proposal_for(
    engine: Engine, action: str, unit_ids: list[str], steps: Iterable[tuple[UnitInputs, Send]]
) -> Proposal:
    """An agent counts with all the turns that it may take, and another unit with one request and its cross-check."""
    state, costs, of_agents = engine.recorder.state, [], []
    for inputs, step in steps:
        costs.append(worst_cost(engine, inputs, step))
        if second := _cross_check_of(engine, inputs, step):
            costs.append(worst_cost(engine, inputs, second))
        if inputs.unit.brief.agent:
            of_agents.append((inputs.unit, step))
    others = len(costs) - len(of_agents)
    requests = others + sum(agent_limits.turns_of(state, unit, step) for unit, step in of_agents)
    limits = agent_limits.limits_of(engine.plan, state, of_agents)
    if limits and others:
        limits += f" In all, that is up to {requests:,} requests."
    notes = agent_limits.starting_over(state, of_agents)
    return Proposal(action, unit_ids, requests, total_cost(costs), notes, limits)


def _cross_check_of(engine: Engine, inputs: UnitInputs, step: Send) -> Send | None:
    """An approved attempt is compared with the second answer that the unit has, if it has one."""
    facts, history = inputs.facts, engine.recorder.state.of(inputs.unit.id)
    if not facts.second_model or facts.second_fault or step.origin in ("trial", "cross_check"):
        return None
    if step.approved and second_answer_to(history, step.request, facts.request.manifest):
        return None
    return Send("cross_check", with_overrides(facts.request, facts.second_model, None))


def worst_cost(engine: Engine, inputs: UnitInputs, step: Send) -> float | None:
    """The cost is that of the step's first request. A coding agent writes its own, so there it is not known."""
    if not subagent_for(inputs.unit.brief).expected(inputs.unit.brief).is_first_request_known:
        return None
    contents = engine.recorder.contents
    note = ""
    if step.about:
        told = [step.about.reply, *(verified.output for verified in step.about.verifies[-1:])]
        note = "".join(contents.sealed_text(name) for name in told if name) + " " * _FEEDBACK_WORDING
    lineage = engine.recorder.state.of(inputs.unit.id).lineage(step.continues)
    rounds = conversation.rounds_after(lineage, contents, note, waives=True)
    try:
        request = engine.assignments.make(inputs.material, step.request, rounds).request
    except Faulted as error:
        raise Refused(f"{inputs.unit.id} cannot be sent to {step.request.model}: {error}") from None
    return engine.budget.prices.worst_case(request).usd


def person() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "unknown"


def route() -> Route:
    return callers_route.get() or route_in(os.environ)


def approval(reason: str | None, changed: dict[str, str | int], caveat: str | None = None) -> ev.Approval:
    return ev.Approval(person(), moment(time.time()), reason, changed, caveat, route())
