import os
from collections import Counter
from collections.abc import Iterator

from haltline.briefs.connections.providers import model_mistake
from haltline.briefs.plan import Brief, Plan
from haltline.planner.rules.advising.advice import Tally
from haltline.planner.rules.advising.cures import longest_reply
from haltline.protocol.dialects.table import dialect_of, refusals
from haltline.runs import tickets
from haltline.runs.index.paged import PagedState
from haltline.runs.storage.ledger import Ledger

_CURES_TOLD = 3


def tally(state: PagedState, brief: Brief) -> Tally:
    if brief.for_each is None:
        return Tally()
    found = Tally(longest_passed=state.longest_passed.get(brief.id, 0))
    for standing, count in state.standings().items():
        if standing.brief != brief.id or standing.batch:
            continue
        if standing.halt:
            found.halted[standing.halt] += count
        elif standing.state in ("done", "held"):
            found.passed += count
            found.done += count if standing.state == "done" else 0
    return found


def cures(ledger: Ledger, plan: str, state: PagedState, kind: str, cause: str) -> dict[str, int]:
    """These got units past such a halt most often, in any plan of this workspace."""
    found = Counter(tickets.cured_elsewhere(ledger, plan, kind, cause))
    for standing, count in state.standings().items():
        for cured in standing.cures:
            found[cured] += count
    alike = [(cured.by, count) for cured, count in found.items() if (cured.kind, cured.cause) == (kind, cause)]
    return dict(sorted(alike, key=lambda pair: (-pair[1], pair[0]))[:_CURES_TOLD])


def other_models(plan: Plan, brief: Brief) -> list[str]:
    """These are the models with which an experiment on the brief would be accepted. Its own fallbacks come first."""
    named = [*brief.models, *sorted(f"{model.provider}/{model.name}" for model in plan.models)]
    others = [model for model in dict.fromkeys(named) if model not in (brief.keys.model, brief.second_model)]
    if not (others and brief.keys.model):
        return []
    # A key that the brief's own model lacks too is only missing from this shell.
    shared = set(_objections(plan, brief, brief.keys.model))
    return [model for model in others if shared.issuperset(_objections(plan, brief, model))]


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
