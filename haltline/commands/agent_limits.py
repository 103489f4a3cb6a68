"""An agent writes its own requests, so a person who sets one going is told its limits in place of a price."""

import time
from collections.abc import Iterable, Sequence

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Plan
from haltline.planner.attempts import subagent_for
from haltline.planner.engine.sending.prices import Prices
from haltline.planner.inputs.facts import Inputs
from haltline.planner.rules.step import Mode, Send, next_step
from haltline.protocol.ids import ModelId
from haltline.protocol.wording import many, some
from haltline.runs.state import State


def limits_of(plan: Plan, state: State, steps: Sequence[tuple[Unit, Send]]) -> str:
    """The steps are those of units with an agent."""
    if not steps:
        return ""
    turns = [turns_of(state, unit, step) for unit, step in steps]
    who = "The agent" if len(steps) == 1 else f"Each of {len(steps):,} agents"
    models = [step.request.model or "" for _, step in steps]
    return f"{who} may take up to {many(max(turns), 'turn')}, each a request. {budget_left(plan, state, models)}"


def turns_of(state: State, unit: Unit, step: Send) -> int:
    return subagent_for(unit.brief).turn_limit(unit.brief, state.of(unit.id), step)


def starting_over(state: State, steps: Iterable[tuple[Unit, Send]]) -> list[str]:
    reasons = (subagent_for(unit.brief).why_starts_over(unit.brief, state.of(unit.id), step) for unit, step in steps)
    return list(dict.fromkeys(filter(None, reasons)))


def of_going_again(inputs: Inputs, unit_ids: Iterable[str], mode: Mode) -> list[str]:
    """These sentences are about those of the halted units whose agents a resume would set going."""
    catalog, steps = inputs.catalog, []
    if not any(brief.agent for brief in catalog.plan.briefs.values()):
        return []
    for unit in catalog.in_order(unit_ids):
        if unit.brief.agent and not catalog.upstream_of(unit).waits_for:
            step = next_step(catalog.state.of(unit.id), inputs.of(unit).facts, mode)
            if isinstance(step, Send):
                steps.append((unit, step))
    return [limits_of(catalog.plan, catalog.state, steps), *starting_over(catalog.state, steps)] if steps else []


def budget_left(plan: Plan, state: State, models: Iterable[str] = ()) -> str:
    budget, parts = plan.budget, []
    charged = state.recent.total(time.time()) if budget.per else state.charged
    if budget.usd is not None:
        parts.append(f"${max(0.0, budget.usd - charged.usd):,.2f} of ${budget.usd:,.2f}")
    if budget.tokens is not None:
        parts.append(f"{max(0, budget.tokens - charged.tokens):,} of {budget.tokens:,} tokens")
    if budget.requests is not None:
        parts.append(f"{max(0, budget.requests - charged.requests):,} of {budget.requests:,} requests")
    if not parts:
        return "The plan has no budget."
    said = f"The {'daily ' if budget.per else ''}budget has {' and '.join(parts)} left"
    prices = Prices(plan)
    unpriced = sorted({model for model in models if prices.tariff(*ModelId.parse(model)) is None})
    if unpriced and budget.usd is not None:
        said += f", but its dollars do not count {some(unpriced, 3)}, whose price is not known"
    return f"{said}."
