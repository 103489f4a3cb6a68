"""`check` says what a run would send, and what it would cost. Nothing is sent or written."""

import os
from collections.abc import Iterator

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.commands.agent_limits import budget_left
from haltline.commands.checking import prompts, rules, turns
from haltline.commands.checking.likely import Forecast
from haltline.commands.checking.measure import Measurer
from haltline.commands.checking.rework import most_redone
from haltline.commands.checking.totals import Past, Requests
from haltline.commands.queries.daily_budget import daily_notes
from haltline.planner.engine import confinement, preflight
from haltline.planner.engine.sending.prices import Prices, total_cost
from haltline.planner.inputs import prompt
from haltline.planner.inputs.borrowed import refresh_branch
from haltline.planner.inputs.facts import Inputs, reading_inputs
from haltline.planner.rules.seconds import second_answer
from haltline.planner.rules.step import awaiting_second
from haltline.protocol.ids import ModelId
from haltline.protocol.results import BriefCheck, Check, Problem
from haltline.protocol.wording import many, some
from haltline.runs.storage.ledger import for_reading


def check(plan: Plan) -> Check:
    refresh_branch(plan)
    with for_reading(plan.root) as ledger, reading_inputs(plan, ledger) as inputs:
        inputs.catalog.files.freeze()
        problems = preflight.find_problems(inputs.catalog, os.environ, sends=False, every_file=True)
        preflight.require_sound(problems)
        prices = Prices(plan)
        forecast = Forecast(inputs, prices)
        briefs = [_check_brief(each, inputs, prices, forecast, problems) for each in plan.briefs.values()]
        briefs = [_with_cross_check(each, inputs, prices, forecast) for each in _with_rework(briefs, inputs, prices)]
        problems += turns.serial_warnings(inputs.catalog, {brief.id: brief.to_do or 0 for brief in briefs})
        notes = [*filter(None, [confinement.description(plan)]), *_default_budget(plan, prices)]
        notes += daily_notes(plan.budget, inputs.catalog.state.recent)
        return Check(
            plan.name,
            units=sum(brief.units or 0 for brief in briefs),
            requests=sum(brief.requests for brief in briefs),
            cost_usd=total_cost(brief.cost_usd for brief in briefs),
            briefs=briefs,
            warnings=list(dict.fromkeys(problems)),
            likely_usd=total_cost(brief.likely_usd for brief in briefs),
            notes=notes,
        )


def _with_rework(briefs: list[BriefCheck], inputs: Inputs, prices: Prices) -> Iterator[BriefCheck]:
    """The worst case takes each request of rework to be as long as the brief's longest."""
    plan = inputs.catalog.plan
    units = {each.id: 1 if each.units is None else each.units for each in briefs}
    redone = most_redone(plan, units, {each.id: 1 if each.to_do is None else each.to_do for each in briefs})
    for each in briefs:
        brief, count, cost = plan.briefs[each.id], redone[each.id], None
        if not (count and each.model):
            yield each
            continue
        if brief.has_tools:
            count *= brief.keys.max_turns
        elif tariff := prices.tariff(*ModelId.parse(each.model)):
            measures = map(Measurer(inputs, prices).measure, inputs.catalog.listing(brief).units)
            # It is also shown its earlier reply, and what was found.
            most_input = max((one.most_input for one in measures if one), default=0) + 2 * brief.keys.max_tokens
            cost = count * tariff.worst(most_input, brief.keys.max_tokens, brief.keys.params)
        cost = total_cost([each.cost_usd, cost])
        yield structs.replace(each, requests=each.requests + count, rework=count, cost_usd=cost)


def _with_cross_check(first: BriefCheck, inputs: Inputs, prices: Prices, forecast: Forecast) -> BriefCheck:
    catalog, brief = inputs.catalog, inputs.catalog.plan.briefs[first.id]
    model, listing = brief.second_model, catalog.listing(brief)
    if model is None or not listing.known:
        return structs.replace(first, cross_check=model)
    past, requests, measurer = Past(brief, model), Requests(brief, model), Measurer(inputs, prices, model)
    for unit in listing.units:
        is_to_do = _may_need_second(inputs, unit)
        past.add(unit, catalog.state.of(unit.id), is_to_do=is_to_do)
        if is_to_do and (measure := measurer.measure(unit)):
            requests.add(unit, measure)
    requests.close(past.canaries)
    worst = requests.worst_usd(prices)
    likely = forecast.of(brief, past, requests, worst)
    return structs.replace(
        first,
        cross_check=model,
        cross_checks=requests.count,
        requests=first.requests + requests.count,
        batched=first.batched + requests.batched.count,
        prompt_bytes=max(first.prompt_bytes, requests.largest_bytes),
        cost_usd=total_cost([first.cost_usd, worst]),
        likely_usd=total_cost([first.likely_usd, likely.usd]),
        likely_basis=first.likely_basis if first.requests else likely.basis,
    )


def _awaits_second(inputs: Inputs, unit: Unit) -> bool:
    history = inputs.catalog.state.of(unit.id)
    return bool(history.attempts) and awaiting_second(history, inputs.of(unit).facts) is not None


def _may_need_second(inputs: Inputs, unit: Unit) -> bool:
    history, condition = inputs.catalog.state.of(unit.id), inputs.freshness.of(unit)
    if not history.is_settled or condition.stale or condition.is_skip_over:
        return True
    first, done = history.current, history.done
    if not ("cross_check" in condition.owed and first and first.requests and done and done.via != "human"):
        return False
    return second_answer(history, first, inputs.of(unit).facts.request.manifest) is None


def _default_budget(plan: Plan, prices: Prices) -> Iterator[str]:
    if not plan.has_default_budget:
        return
    has = "has an agent and" if any(brief.agent for brief in plan.briefs.values()) else "is a task, and has"
    yield f"The plan {has} no budget, so it stops at ${plan.budget.usd:g}."
    if unpriced := sorted(str(model) for model in plan.models if prices.tariff(*model) is None):
        yield f"That does not count {some(unpriced, 3)}, whose price is not known. To limit it too, set a budget."


def _check_brief(
    brief: Brief, inputs: Inputs, prices: Prices, forecast: Forecast, warnings: list[Problem]
) -> BriefCheck:
    """The worst case has one request for each unit and turn, at its longest, with no retry or fallback.

    What a person should know is added to `warnings`.
    """
    catalog, model = inputs.catalog, brief.keys.model
    listing = catalog.listing(brief)
    past, requests, measurer = Past(brief, model), Requests(brief, model), Measurer(inputs, prices)
    for unit in listing.units:
        history = catalog.state.of(unit.id)
        condition = inputs.freshness.of(unit)
        is_to_do = not history.is_settled or condition.stale is not None or condition.is_skip_over
        past.add(unit, history, is_to_do=is_to_do)
        has_its_answer = brief.second_model and not history.is_settled and _awaits_second(inputs, unit)
        if is_to_do and model and listing.known and not has_its_answer and (measure := measurer.measure(unit)):
            requests.add(unit, measure)
    requests.close(past.canaries)
    warnings += measurer.warnings
    warnings += rules.fields_of_no_item(brief, listing)
    warnings += prompts.too_long(catalog.plan, brief, requests)
    warnings += prompts.files_not_shown(catalog, brief, requests.first_units)
    warnings += prompts.gathered_into_rows(catalog, brief, requests.count)
    # What tools return, and items that are not yet known, have no bound until they come.
    is_unbounded = (brief.has_tools and requests.count) or not listing.known
    worst = None if is_unbounded else requests.worst_usd(prices)
    likely = forecast.of(brief, past, requests, worst)
    budget = budget_left(catalog.plan, catalog.state) if brief.agent else ""
    output = why_not_native = None
    if model:
        why_not_native = prompt.why_not_native(brief, catalog.plan.provider_of(model)[0])
        output = "prompt" if why_not_native else "native"
    return BriefCheck(
        brief.id,
        model,
        list(brief.needs),
        units=len(listing.units) if listing.known else None,
        to_do=past.to_do if listing.known else None,
        output=output,
        output_reason=why_not_native,
        files=measurer.first_files,
        prompt_bytes=requests.largest_bytes,
        requests=requests.count * (brief.keys.max_turns if brief.has_tools else 1),
        cost_usd=worst,
        prompt=measurer.first_prompt,
        likely_usd=likely.usd,
        likely_basis=likely.basis,
        batched=requests.batched.count,
        limits=f"Up to {many(brief.keys.max_turns, 'turn')} for each unit. {budget}" if brief.agent else "",
    )
