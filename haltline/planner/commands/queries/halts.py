"""What advice needs to know beyond the halted unit: how its brief has fared, and which other models could take it."""

import os
import random
from collections.abc import Iterator, Sequence

from haltline.briefs.connections.providers import model_mistake
from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs.facts import UnitInputs
from haltline.planner.rules.advising.advice import Tally
from haltline.planner.rules.advising.cures import longest_reply
from haltline.protocol.dialects.table import dialect_of, refusals
from haltline.protocol.faults import Fault, Faulted
from haltline.protocol.ids import UnitId
from haltline.runs.state import State
from haltline.runs.storage.ledger import Ledger

# So that a question about one unit stays quick, a brief with more units than the first is judged by a sample.
_READ_WHOLE, _SAMPLE = 10_000, 1000


def tallies(state: State) -> dict[str, Tally]:
    """For each brief that has a halted unit, in one pass over the record."""
    found = {brief_id: Tally() for brief_id in state.halted}
    if not found:
        return found
    for unit_id, history in state.units.items():
        tally = found.get(UnitId.parse(unit_id).brief)
        if tally is None or history.is_in_a_batch:
            continue
        if history.fault:
            tally.halted[history.fault.kind, history.fault.cause] += 1
        elif history.state in ("done", "held") and history.current:
            tally.passed += 1
            tally.done += history.state == "done"
            answer = history.current.last_received
            if answer and answer.usage:
                tally.longest_passed = max(tally.longest_passed, answer.usage.output_tokens or 0)
    return found


def read_tally(
    ledger: Ledger, plan: str, known: State, brief_id: str, unit_ids: Sequence[str], failure: Fault
) -> Tally:
    """For when `known` may lack the brief's other units. What it has counts, since it knows what a crash left open."""

    def read(units: Sequence[str], briefs: Sequence[str] = ()) -> State:
        with ledger.folding():
            return State(ledger.read_some(plan, units, briefs))

    def count(state: State) -> Tally:
        state.halted.setdefault(brief_id, set())
        return tallies(state)[brief_id]

    def with_known(state: State) -> State:
        state.units.update(known.units)
        return state

    if len(unit_ids) <= _READ_WHOLE:
        return count(with_known(read([], [brief_id])))
    halted = ledger.halted_on(failure.kind, failure.cause, len(unit_ids))
    alike = {unit_id for name, unit_id in halted if name == plan} | known.units.keys()
    others = [unit_id for unit_id in unit_ids if unit_id not in alike]
    sample = random.Random(0).sample(others, min(_SAMPLE, len(others)))
    found, sampled = count(with_known(read(list(alike)))), count(read(sample))
    scale = len(others) / max(len(sample), 1)
    found.passed += round(sampled.passed * scale)
    found.done += round(sampled.done * scale)
    found.longest_passed = max(found.longest_passed, sampled.longest_passed)
    found.halted.update({key: round(number * scale) for key, number in sampled.halted.items()})
    found.is_estimate = True
    return found


def other_models(plan: Plan, brief: Brief) -> list[str]:
    """The plan's models with which an experiment on this brief would be accepted. Its own fallbacks come first."""
    named = [*brief.models, *sorted(f"{model.provider}/{model.name}" for model in plan.models)]
    others = [model for model in dict.fromkeys(named) if model != brief.keys.model]
    if not (others and brief.keys.model):
        return []
    # A key that the brief's own model lacks too is only missing from this shell.
    shared = set(_objections(plan, brief, brief.keys.model))
    return [model for model in others if shared.issuperset(_objections(plan, brief, model))]


def takes_documents(inputs: UnitInputs, model: str) -> bool:
    try:
        inputs.form(model)
    except Faulted:
        return False
    return True


def _objections(plan: Plan, brief: Brief, model: str) -> Iterator[str]:
    from haltline.planner.engine import preflight  # slow to import, and only a halt needs it

    if mistake := model_mistake(model, plan.providers) or preflight.agent_mistake(plan, brief, model):
        yield mistake[0]
        return
    for problem in preflight.model_problems(plan, {model: plan.at()}, plan.environment(os.environ), sends=True):
        yield problem.message
    provider, name = plan.provider_of(model)
    if provider.dialect:
        for param, _ in refusals(dialect_of(provider), brief.keys.params, has_tools=brief.has_tools, model=name):
            yield f"{model} refuses {param}"
    if brief.keys.max_tokens > (longest_reply(model) or brief.keys.max_tokens):
        yield f"{model} takes no such max_tokens"
