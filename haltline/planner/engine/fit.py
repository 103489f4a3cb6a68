"""A plan may ask for what its provider is known to refuse, and what cannot be fitted before it is sent."""

from collections.abc import Iterator

from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs import prompt
from haltline.protocol.config import Provider
from haltline.protocol.dialects.batches import why_no_batches
from haltline.protocol.dialects.table import DIALECTS, dialect_of, refusals
from haltline.protocol.ids import ModelId
from haltline.protocol.results import Problem


def fit_problems(plan: Plan) -> list[Problem]:
    """With no dialect named, nobody knows what the server takes, so each is only a warning."""
    found: list[Problem] = []
    for brief in plan.briefs.values():
        if brief.keys.batch and not brief.is_check:
            found += _batch_problems(plan, brief)
        for model in dict.fromkeys(brief.models):
            provider_name, name = ModelId.parse(model)
            provider = plan.providers.get(provider_name)
            if not name or provider is None or provider.dialect not in (None, *DIALECTS):
                continue  # loading has reported it
            found += _param_problems(brief, model, provider)
            if brief.keys.structured == "native" and not plan.is_broken:  # a broken plan's schema may be no schema
                found += _schema_problems(brief, model, provider)
    return list(dict.fromkeys(found))


def _batch_problems(plan: Plan, brief: Brief) -> Iterator[Problem]:
    def refused(why: str, hint: str) -> Problem:
        return brief.at("batch").problem(f'brief "{brief.id}" cannot go in a batch: {why}', hint)

    keys = brief.keys
    with_turns = {"agent": keys.agent, "tools": keys.tools, "browse": keys.browse, "inline: false": not keys.inline}
    for key, is_set in with_turns.items():
        if is_set:
            why_not = f"with {key}, a unit takes several turns, and a batch gives it one"
            yield refused(why_not, f"take out batch or {key}")
    if plan.temporal:
        yield refused("the plan's requests go through Temporal workers", "take out batch or executor")
        return
    for key, model in (("model", keys.model), ("model for cross_check", brief.second_model)):
        provider = plan.providers.get(ModelId.parse(model or "").provider)
        if provider and provider.dialect in (None, *DIALECTS) and (why := why_no_batches(provider)):
            yield refused(why, f"take out batch, or choose another {key}")


def _param_problems(brief: Brief, model: str, provider: Provider) -> Iterator[Problem]:
    is_guess = provider.dialect is None
    verb = "may refuse" if is_guess else "refuses"
    name = ModelId.parse(model).name
    for param, reason in refusals(dialect_of(provider), brief.keys.params, has_tools=brief.has_tools, model=name):
        hint = "take it out, or choose another model"
        place = brief.at("params", *param.split("."))
        yield place.problem(f"{model} {verb} params.{param}: {reason}", hint, warning=is_guess)


def _schema_problems(brief: Brief, model: str, provider: Provider) -> Iterator[Problem]:
    why = prompt.why_not_enforceable(brief, provider)
    if why is None:
        return
    message = f"structured: native does not suit {model}: {why}"
    hint = "use structured: auto, which then shows the schema in the prompt, and still judges the reply against it"
    yield brief.at("structured").problem(message, hint, warning=not _refuses_native(brief, provider))


def _refuses_native(brief: Brief, provider: Provider) -> bool:
    if provider.dialect is None:
        return False
    limits = dialect_of(provider).schemas
    if limits is None:
        return True
    constraint = prompt.constraint(brief, provider)
    return constraint.obstacle is not None and constraint.rule in limits.refuses
